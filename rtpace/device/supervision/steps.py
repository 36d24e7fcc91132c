"""A device's steps and episodes: when each may begin, and what ends it. Here the user's code is called."""

import functools
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from rtpace.config.rig import Rig
from rtpace.core.actions import Action
from rtpace.core.arrays import Floats
from rtpace.core.controller import Controller, Decision
from rtpace.core.safety import Judgement
from rtpace.core.samples import Chooser
from rtpace.core.states import State
from rtpace.device.adapter import BadReportError, Report
from rtpace.device.supervision.backlog import Call
from rtpace.device.supervision.monitor import Monitor
from rtpace.device.supervision.pairing import Drop, Paired, Situation, Transition, reward_of

MAX_MISSED = 2**31 - 1
"""What a sample can hold."""

_Result = TypeVar("_Result")


@dataclass(slots=True)  # quicker to make than a named tuple
class OpenStep:
    decision: Decision
    commanded: Action
    """For continuous outputs, the decision's values within the slew limits."""
    time_ns: int
    decide_ns: int
    missed: int


class Steps:
    def __init__(
        self,
        rig: Rig,
        controller: Controller,
        monitor: Monitor,
        clock_ns: Callable[[], int],
        local_time_s: Callable[[], float],
    ) -> None:
        self.open: OpenStep | None = None
        self.needs_reset = self._resets = rig.resets and not rig.shadow
        self._rig = rig
        self._controller = controller
        self._monitor = monitor
        self._clock_ns, self._local_time_s = clock_ns, local_time_s
        self._state_code = " or ".join(controller.reader.code_names)
        self._reward_code = "" if rig.reward is None else "device.reward"
        self._fallback_code = "" if (one := controller.reader.fallback) and one.is_constant else "fallback.controller"
        self._last_end: tuple[int | None, int] | None = None
        """Of the last recorded step: its tick, which is None once the device has restarted, and its time."""
        self.is_running = False

    def begin(
        self, report: Report, state: State, judged: Judgement, has_policy: bool
    ) -> Generator[Call, Any, BadReportError | None]:
        """Opens a step with the controller's decision, or returns how the fallback failed."""
        controller, started_ns = self._controller, self._clock_ns()
        missed = self._ticks_missed(report, started_ns)
        decision = controller.decide(state, judged, has_policy, missed)
        if decision.chooser is Chooser.NO_DATA:
            try:
                decision = yield from _run(self._fallback_code, controller.ask_fallback, decision)
            except BadReportError as error:
                self._monitor.note_fault(error)
                return error
        outputs = self._rig.outputs
        commanded = outputs.towards(decision.action, report.action) if outputs else decision.action
        self.open = OpenStep(decision, commanded, started_ns, self._clock_ns() - started_ns, missed)
        return None

    def end(
        self, paired: Paired, needs_state: bool
    ) -> Generator[Call, Any, tuple[State | None, bytes | None, BadReportError | None]]:
        """The state that was reached, the open step's sample, and how the user's code failed."""
        step, self.open, state, fault = self.open, None, None, None
        if paired.dropped and paired.dropped in (Drop.FIRST, Drop.REBOOT) and self._last_end:
            self._last_end = None, self._last_end[1]
        if (seen := paired.transition) and step:
            self._note_what_acted(step, seen, paired.report)
            if seen.action is not step.decision.action:
                seen = seen._replace(action=step.decision.action)
        set_points = self._controller.station.set_points  # a schedule goes on while nothing is learned
        wishes = set_points.observe(self._clock_ns() / 1e9, self._local_time_s()) if set_points else []
        if step or needs_state:
            try:
                if seen:
                    reward = yield from _run(self._reward_code, reward_of, self._rig, seen)
                if now := paired.situation:
                    read, observed = self._controller.reader.read, self._observed(now, wishes)
                    state = yield from _run(self._state_code, read, observed, lambda _: now.allowed, False)
            except BadReportError as error:
                self._monitor.note_fault(fault := error)
        if step and state and seen:
            if goal := self._rig.goal:
                reward = goal.reward(step.decision.state.observation.tolist(), state.observation.tolist())
            return state, self._record(step, seen, reward, state, paired.report), None
        self.miss(step)
        return state, None, fault

    def miss(self, step: OpenStep | None) -> None:
        if step:
            self.open = None
            self._monitor.statistics.totals["missed"] += 1

    def follow_episodes(self, paired: Paired) -> None:
        """Take note of what the device itself has begun or ended."""
        if paired.new_episode or (self.is_running and (paired.report.end or not paired.report.ready)):
            self.leave_episode()
        if paired.new_episode and paired.dropped is not Drop.REBOOT:  # a reboot does not move the rig to its start
            self.needs_reset = False

    def awaited(self, paired: Paired) -> str | None:
        """What keeps the next episode from starting, if none is running."""
        if self.is_running:
            return None
        if self.needs_reset:
            return "a reset"
        if paired.report.end or not paired.report.ready:
            return "the device to be ready"
        for index, (lowest, highest) in self._rig.ready.items():
            if not lowest <= paired.values[index] <= highest:
                return f"{self._rig.observations[index]} to be in [{lowest:g}, {highest:g}]"
        return None

    def enter_episode_if_ready(self, paired: Paired) -> None:
        self.is_running = self.awaited(paired) is None

    def leave_episode(self) -> None:
        if self._controller.step:  # cut short
            self._controller.end_episode()
        self.is_running, self.needs_reset = False, self._resets

    def _observed(self, now: Situation, wishes: list[float]) -> Floats:
        goal = self._rig.goal
        return (
            np.array([*now.observation.tolist(), *wishes, *goal.values_of(now.in_force)]) if goal else now.observation
        )

    def _note_what_acted(self, step: OpenStep, seen: Transition, report: Report) -> None:
        """A box's values are those that the device reports, so `verify` allows for the same rounding as this does."""
        rig, decision = self._rig, step.decision
        if rig.shadow or not rig.is_same_action(step.commanded, report.action):
            decision.action, decision.chooser = seen.action, Chooser.OTHER
        elif isinstance(seen.action, tuple):
            if decision.chooser is Chooser.POLICY and not rig.is_same_action(decision.action, seen.action):
                decision.chooser = Chooser.SLEWED
            decision.action = seen.action

    def _ticks_missed(self, report: Report, now_ns: int) -> int:
        """From the last recorded step's end to this report. Across a device's restart, only our own clock can tell."""
        if self._last_end is None:
            return 0
        tick, time_ns = self._last_end
        if tick is None:
            return min(max(1, round((now_ns - time_ns) / 1e9 / self._rig.period_s)), MAX_MISSED)
        return min(report.tick - tick, MAX_MISSED)

    def _record(self, step: OpenStep, seen: Transition, reward: float, reached: State, report: Report) -> bytes:
        lateness_ns = round(1e3 * max(0, report.interval_us - self._rig.period_s * 1e6))
        timing = step.time_ns, lateness_ns, step.decide_ns, step.missed
        self._last_end = report.tick, self._clock_ns()
        sample = self._controller.record(step.decision, reward, reached, seen.terminated, seen.truncated, timing)
        if not self._controller.step:
            self.leave_episode()
        return sample


def _run(settings: str, function: Callable[..., _Result], *arguments: Any) -> Generator[Call, _Result, _Result]:
    """On the thread for the user's code, if `settings` names any that the function calls."""
    return (yield Call(settings, functools.partial(function, *arguments))) if settings else function(*arguments)
