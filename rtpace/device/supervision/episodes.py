"""A device's episodes: when one may start, when the rig needs a reset, and when the budget is spent."""

from dataclasses import dataclass
from typing import NamedTuple

from rtpace.config.rig import Rig
from rtpace.core.controller import Controller, Decision, Timing
from rtpace.core.states import State
from rtpace.device.adapter import Report
from rtpace.device.supervision.pairing import Drop, Paired, Transition


@dataclass(frozen=True)
class Duty:
    """What a supervisor is asked to do."""

    episode_steps: int | None = None
    steps: int | None = None
    episodes: int | None = None
    shadow: bool = False


class Recorded(NamedTuple):
    sample: bytes
    episode_return: float | None
    """Set if the sample ends an episode."""


class Episodes:
    def __init__(self, rig: Rig, duty: Duty, controller: Controller) -> None:
        self.finished = False
        self.needs_reset = self._resets = rig.resets and not duty.shadow
        self._rig = rig
        self._duty = duty
        self._controller = controller
        self._is_running = False
        self._count = 0
        self._return = 0.0

    def record(self, decision: Decision, step: Transition, reached: State, timing: Timing) -> Recorded:
        controller, duty = self._controller, self._duty
        truncated = not step.terminated and (step.truncated or controller.step + 1 == duty.episode_steps)
        sample = controller.record(decision, step.reward, reached, step.terminated, truncated, timing)
        self._return += step.reward
        episode_return = None
        if step.terminated or truncated:
            episode_return = self._return
            self._count += 1
            self.leave()
        self.finished = controller.sequence == duty.steps or self._count == duty.episodes
        return Recorded(sample, episode_return)

    def follow(self, report: Report, paired: Paired) -> None:
        """Take note of what the device itself has begun or ended."""
        if paired.new_episode or (self._is_running and (report.end or not report.ready)):
            self.leave()
        if paired.new_episode and paired.dropped is not Drop.REBOOT:  # a reboot does not move the rig to its start
            self.needs_reset = False

    def awaited(self, report: Report, values: list[float]) -> str | None:
        """What keeps the next episode from starting, if none is running."""
        if self._is_running:
            return None
        if self.needs_reset:
            return "a reset"
        if report.end or not report.ready:
            return "the device to be ready"
        for index, (lowest, highest) in self._rig.ready.items():
            if not lowest <= values[index] <= highest:
                return f"{self._rig.observations[index]} to be in [{lowest:g}, {highest:g}]"
        return None

    def enter_if_ready(self, report: Report, values: list[float]) -> None:
        self._is_running = self.awaited(report, values) is None

    def leave(self) -> None:
        if self._controller.step:  # cut short with no last step, so it has no return
            self._controller.end_episode()
        self._is_running, self._return, self.needs_reset = False, 0.0, self._resets
