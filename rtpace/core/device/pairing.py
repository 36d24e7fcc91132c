"""From a device's reports, in any order and with any missing, to the transitions that really happened."""

import math
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from rtpace.core.arrays import Floats
from rtpace.core.device.history import Dwell, History
from rtpace.core.device.messages import BadReportError, Report
from rtpace.core.device.rig import Rig

REMEMBERED_BOOTS = 16
COUNTER_RESTART_REPORTS = 32
"""After this many old tick numbers in a row, each one higher, the device has restarted with the same boot number."""


class Drop(StrEnum):
    """Why no transition ends at a report."""

    OLD = "repeated or out of order"
    FIRST = "first observation"
    REBOOT = "device reboot"
    BETWEEN_EPISODES = "between episodes"
    LOST = "lost observation"
    MISTIMED = "mistimed"
    MIXED = "action changed in mid-period"
    UNDATED = "action changed with no lag"
    BEYOND_LIMIT = "beyond a limit"
    NO_HISTORY = "too little history"


class Situation(NamedTuple):
    observation: Floats
    allowed: tuple[bool, ...] | None


class Transition(NamedTuple):
    before: Situation
    action: int
    reward: float
    after: Situation
    terminated: bool
    truncated: bool


class Paired(NamedTuple):
    """What one report adds. It has either a transition or a reason why not."""

    transition: Transition | None
    dropped: Drop | None
    values: list[float]
    """The rig's observations, with NaN where the history is too short."""
    situation: Situation | None = None
    """None unless all values are known."""
    new_episode: bool = False


class _Seen(NamedTuple):
    report: Report
    values: list[float]
    situation: Situation | None


class Pairing:
    """One for each device. Live control and replay share it, so both see the same states and transitions."""

    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self._names = rig.observations
        self._history = History(rig)
        self._dwell = Dwell(rig) if rig.masks_actions else None
        self._previous: _Seen | None = None
        self._newest_ticks: dict[int, int] = {}
        self._old_run = (0, 0, 0)

    def push(self, report: Report, commanded: int | None = None) -> Paired:
        """`commanded` is the action last asked for. It may have come and gone between two reports."""
        self._check(report)
        previous = self._previous
        if not self._is_fresh(report):
            if previous and previous.report[:2] == report[:2] and previous.report != report:
                self._previous = None  # a restart with the same boot number has caught up: the next tick is its own
            return Paired(None, Drop.OLD, [])
        dropped = Drop.FIRST if previous is None else self._break_between(previous.report, report)
        if dropped:
            self._history.clear()
        values = self._history.add(report)
        allowed = None
        if self._dwell:
            if dropped not in (Drop.FIRST, Drop.REBOOT):  # a first tick's interval can be anything
                self._dwell.advance(report.interval_us)
            if (dropped or report.lag_us) and commanded is not None:
                self._dwell.note(commanded)
            self._dwell.note(report.action)
            allowed = self._dwell.allowed()
        situation = None if math.isnan(sum(values)) else Situation(np.array(values), allowed)
        self._previous = seen = _Seen(report, values, situation)
        if previous is None:
            return Paired(None, dropped, values, situation)
        if dropped := dropped or self._unusable(previous, report):
            new_episode = dropped is Drop.REBOOT or report.episode != previous.report.episode
            return Paired(None, dropped, values, situation, new_episode)
        return Paired(self._transition(previous, seen), None, values, situation)

    def _check(self, report: Report) -> None:
        rig = self.rig
        if len(report.signals) != len(rig.signals):
            raise BadReportError("wrong length", f'"obs" has {len(report.signals)} numbers, not {len(rig.signals)}')
        if not 0 <= report.action < len(rig.actions):
            raise BadReportError("unknown action", f'"a" is {report.action}, with {len(rig.actions)} actions')
        for index, (lowest, highest) in rig.ranges.items():
            if not lowest <= (value := report.signals[index]) <= highest:
                detail = f"{rig.signals[index]} is {value:g}, outside device.ranges [{lowest:g}, {highest:g}]"
                raise BadReportError("out of range", detail)
        if report.end == "terminated" and not rig.terminates:
            raise BadReportError("undeclared end", '"end" is "terminated", but device.terminates is false')

    def _is_fresh(self, report: Report) -> bool:
        if report.tick <= self._newest_ticks.get(report.boot, -1):
            boot, tick, length = self._old_run
            length = length + 1 if (boot, tick + 1) == (report.boot, report.tick) else 1
            self._old_run = (report.boot, report.tick, length)
            if length < COUNTER_RESTART_REPORTS:
                return False
        self._old_run = (0, 0, 0)
        self._newest_ticks.pop(report.boot, None)  # so that the boot heard longest ago comes first
        self._newest_ticks[report.boot] = report.tick
        if len(self._newest_ticks) > REMEMBERED_BOOTS:
            del self._newest_ticks[next(iter(self._newest_ticks))]
        return True

    def _break_between(self, before: Report, after: Report) -> Drop | None:
        """What keeps two reports from being neighbours in one time series."""
        if after.boot != before.boot or after.tick <= before.tick:
            return Drop.REBOOT
        if after.episode != before.episode or not before.ready:
            return Drop.BETWEEN_EPISODES
        if after.tick != before.tick + 1:
            return Drop.LOST
        if abs(after.interval_us / (self.rig.period_s * 1e6) - 1) > self.rig.period_tolerance:
            return Drop.MISTIMED
        return None

    def _unusable(self, before: _Seen, after: Report) -> Drop | None:
        rig = self.rig
        if before.report.end or not after.ready:
            return Drop.BETWEEN_EPISODES
        if any(limit.is_hit(before.values) for limit in rig.limits):
            return Drop.BEYOND_LIMIT
        if after.lag_us > (0 if rig.at_next_tick else rig.max_lag * rig.period_s * 1e6):
            return Drop.MIXED
        if not rig.at_next_tick and after.action != before.report.action and not after.lag_us:
            return Drop.UNDATED  # it may have changed at this very tick, and then never acted
        return Drop.NO_HISTORY if before.situation is None else None

    def _transition(self, before: _Seen, after: _Seen) -> Transition:
        assert before.situation is not None and after.situation is not None
        is_hit = any(limit.is_hit(after.values) for limit in self.rig.limits)
        reward = self.rig.limit_reward if is_hit else self._reward(before, after)
        terminated = is_hit or after.report.end == "terminated"
        truncated = not terminated and after.report.end == "truncated"
        return Transition(before.situation, after.report.action, reward, after.situation, terminated, truncated)

    def _reward(self, before: _Seen, after: _Seen) -> float:
        rig, reward = self.rig, after.report.reward
        if rig.reward is not None:
            acting = rig.actions[(before if rig.at_next_tick else after).report.action]
            states = (dict(zip(self._names, seen.values, strict=True)) for seen in (before, after))
            reward = rig.reward(next(states), acting, next(states))
        if reward is None:
            raise BadReportError("no reward", 'there is no "r" in the message, and no device.reward')
        lowest, highest = rig.reward_range
        if not lowest <= reward <= highest:
            raise BadReportError("bad reward", f"{reward:g} is outside plant.reward_range [{lowest:g}, {highest:g}]")
        return reward
