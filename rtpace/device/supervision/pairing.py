"""From a device's reports, in any order and with any missing, to the transitions that really happened."""

import math
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from rtpace.config.rig import Rig
from rtpace.config.schema.device import MAX_MAGNITUDE
from rtpace.core.actions import Action
from rtpace.core.arrays import Floats
from rtpace.core.spec import accepted_rewards
from rtpace.device.adapter import BadReportError, Glimpse, Report
from rtpace.device.supervision.history import Dwell, History
from rtpace.host.user_code import failure

REMEMBERED_POWER_UPS = 16
COUNTER_RESTART_REPORTS = 32
"""After this many old tick numbers in a row, each one higher, the device has restarted with the same `power_up`."""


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
    NO_ACTION = "outputs outside the range or off the grid"
    BEYOND_LIMIT = "beyond a limit"
    NO_HISTORY = "too little history"
    BAD_READING = "after a bad reading"


class Situation(NamedTuple):
    observation: Floats
    """Without a goal's."""
    allowed: tuple[bool, ...] | None
    in_force: Action = 0
    """As it was reported. It is a goal's `last_`: with `at_next_tick` too, the answer to the report before."""


class Transition(NamedTuple):
    before: Situation
    action: Action
    """As the learner knows it."""
    reward: float
    after: Situation
    terminated: bool
    truncated: bool


class Paired(NamedTuple):
    """What one report adds. It has either a transition or a reason why not."""

    report: Report
    transition: Transition | None
    dropped: Drop | None
    values: list[float]
    """The rig's observations, with NaN where the history is too short."""
    situation: Situation | None = None
    """None unless all values are known."""
    new_episode: bool = False
    fault: BadReportError | None = None
    """Set if nothing can be learned from the report. Its other values still count for the limits."""
    is_beyond_limit: bool = False


class Pairing:
    """One for each device. Live control and replay share it, so both see the same states and transitions."""

    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self._history = History(rig)
        self._dwell = Dwell(rig) if rig.masks_actions else None
        self._previous: Paired | None = None
        self._newest_ticks: dict[int, int] = {}
        self._old_run = (0, 0, 0)

    def push(self, report: Report) -> Paired:
        """For a reader in no hurry: it raises any fault, and computes the reward."""
        paired = self.take(report)
        if paired.fault:
            raise paired.fault
        if step := paired.transition:
            return paired._replace(transition=step._replace(reward=reward_of(self.rig, step)))
        return paired

    def take(self, report: Report, commanded: Action | None = None) -> Paired:
        """It runs none of the user's code, so a transition has the device's reward or NaN, and awaits `reward_of`.

        `commanded` is the action last asked for. It may have come and gone between two reports.
        """
        self._check_shape(report)
        rig, previous = self.rig, self._previous
        unusable = list(rig.safety.unusable(report.signals))
        fault = self._fault(report, unusable)
        if not self._is_fresh(report):
            if previous and previous.report[:2] == report[:2] and previous.report != report:
                self._previous = None  # a restart with the same `power_up` has caught up: the next tick is its own
            return Paired(report, None, Drop.OLD, [], fault=fault)
        dropped = Drop.FIRST if previous is None else self._break_between(previous.report, report)
        if dropped:
            self._history.clear()
        values = self._remember_unusable(report, unusable) if unusable else self._history.add(report)
        allowed = self._allowed(self._dwell, report, dropped, commanded) if self._dwell else None
        situation = None if fault or math.isnan(sum(values)) else Situation(np.array(values), allowed, report.action)
        is_beyond_limit, step, new_episode = rig.is_beyond_limit(values), None, False
        if previous and (dropped := dropped or self._unusable(previous, report, situation, fault)):
            new_episode = dropped is Drop.REBOOT or report.episode != previous.report.episode
        elif previous:
            assert previous.situation is not None and situation is not None
            action = rig.outputs.action_of(report.action, previous.report.action) if rig.outputs else report.action
            if action is None:
                dropped = Drop.NO_ACTION
            else:
                terminated = report.end == "terminated" or is_beyond_limit
                truncated = not terminated and report.end == "truncated"
                reward = math.nan if report.reward is None else report.reward
                step = Transition(previous.situation, action, reward, situation, terminated, truncated)
        self._previous = Paired(report, step, dropped, values, situation, new_episode, fault, is_beyond_limit)
        return self._previous

    def _check_shape(self, report: Report) -> None:
        rig = self.rig
        if len(report.signals) != len(rig.signals):
            raise BadReportError("wrong length", f'"obs" has {len(report.signals)} numbers, not {len(rig.signals)}')
        if isinstance(report.action, tuple):
            if len(report.action) != len(rig.actions):  # it would ignore a limit's values, so it is not answered
                detail = f'"u" has {len(report.action)} numbers, and device.outputs {len(rig.actions)}'
                raise BadReportError("wrong length", detail, Glimpse(report.signals, None))
        elif not 0 <= report.action < len(rig.actions):
            detail = f'"a" is {report.action}, with {len(rig.actions)} actions'
            raise BadReportError("unknown action", detail, Glimpse(report.signals, (report.power_up, report.tick)))

    def _fault(self, report: Report, unusable: list[int]) -> BadReportError | None:
        rig = self.rig
        for index in unusable:
            name, value, (lowest, highest) = rig.signals[index], report.signals[index], rig.safety.ranges[index]
            if not abs(value) <= MAX_MAGNITUDE:
                return BadReportError("not a finite number", f'"obs" holds {_spelled(value)} for {name}')
            detail = f"{name} is {value:g}, outside device.ranges [{lowest:g}, {highest:g}]"
            return BadReportError("out of range", detail)
        if rig.sends_reward and report.reward is not None and not abs(report.reward) <= MAX_MAGNITUDE:
            return BadReportError("not a finite number", f'"r" holds {_spelled(report.reward)}')
        if report.end == "terminated" and not rig.terminates:
            return BadReportError("undeclared end", '"end" is "terminated", but device.terminates is false')
        return None

    def _remember_unusable(self, report: Report, unusable: list[int]) -> list[float]:
        """Nothing is derived from a bad reading, but the reading itself is kept as it came."""
        sound = tuple(math.nan if index in unusable else value for index, value in enumerate(report.signals))
        return [*report.signals, *self._history.add(report._replace(signals=sound))[len(sound) :]]

    @staticmethod
    def _allowed(dwell: Dwell, report: Report, dropped: Drop | None, commanded: Action | None) -> tuple[bool, ...]:
        if dropped not in (Drop.FIRST, Drop.REBOOT):  # a first tick's interval can be anything
            dwell.advance(report.interval_us)
        if (dropped or report.lag_us) and commanded is not None:
            dwell.note(commanded)
        dwell.note(report.action)
        return dwell.allowed()

    def _is_fresh(self, report: Report) -> bool:
        if report.tick <= self._newest_ticks.get(report.power_up, -1):
            power_up, tick, length = self._old_run
            length = length + 1 if (power_up, tick + 1) == (report.power_up, report.tick) else 1
            self._old_run = (report.power_up, report.tick, length)
            if length < COUNTER_RESTART_REPORTS:
                return False
        self._old_run = (0, 0, 0)
        self._newest_ticks.pop(report.power_up, None)  # so that the power-up heard longest ago comes first
        self._newest_ticks[report.power_up] = report.tick
        if len(self._newest_ticks) > REMEMBERED_POWER_UPS:
            del self._newest_ticks[next(iter(self._newest_ticks))]
        return True

    def _break_between(self, before: Report, after: Report) -> Drop | None:
        """What keeps two reports from being neighbours in one time series."""
        if after.power_up != before.power_up or after.tick <= before.tick:
            return Drop.REBOOT
        if after.episode != before.episode or not before.ready:
            return Drop.BETWEEN_EPISODES
        if after.tick != before.tick + 1:
            return Drop.LOST
        if abs(after.interval_us / (self.rig.period_s * 1e6) - 1) > self.rig.period_tolerance:
            return Drop.MISTIMED
        return None

    def _unusable(
        self, before: Paired, after: Report, situation: Situation | None, fault: BadReportError | None
    ) -> Drop | None:
        rig = self.rig
        if before.report.end or not after.ready:
            return Drop.BETWEEN_EPISODES
        if before.fault or fault:
            return Drop.BAD_READING
        if before.is_beyond_limit:
            return Drop.BEYOND_LIMIT
        if after.lag_us > (0 if rig.at_next_tick else rig.max_lag * rig.period_s * 1e6):
            return Drop.MIXED
        if not rig.at_next_tick and after.action != before.report.action and not after.lag_us:
            return Drop.UNDATED  # it may have changed at this very tick, and then never acted
        return Drop.NO_HISTORY if before.situation is None or situation is None else None


def reward_of(rig: Rig, step: Transition) -> float:
    """This runs `device.reward`, if there is one. With a goal it is NaN, since that needs the set points."""
    if rig.goal:
        return math.nan
    after, reward = step.after.observation.tolist(), step.reward
    if rig.is_beyond_limit(after):
        return rig.limit_reward
    if rig.reward is not None:
        try:
            reward = rig.ask_reward(step.before.observation.tolist(), step.action, after)
        except (Exception, SystemExit) as error:  # one odd reading must not end a month's run, so it spoils one step
            raise BadReportError("bad reward", str(failure("device.reward", error))) from error
    elif math.isnan(reward):
        raise BadReportError("no reward", 'there is no "r" in the message, and no device.reward or [goal]')
    lowest, highest = accepted_rewards(rig.reward_range)
    if not lowest <= reward <= highest:
        lowest, highest = rig.reward_range
        raise BadReportError("bad reward", f"{reward:g} is outside plant.reward_range [{lowest:g}, {highest:g}]")
    return reward


def _spelled(value: float) -> str:
    return "null, NaN or no number" if math.isnan(value) else f"{value:g}"
