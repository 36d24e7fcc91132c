"""The controller's side of the protocol: each report in, a sample and a command out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from rtpace.core.controller import Controller, Decision
from rtpace.core.device.link_statistics import LinkStatistics
from rtpace.core.device.messages import BadReportError, Command, Report, Stop
from rtpace.core.device.pairing import Drop, Paired, Pairing, Situation, Transition
from rtpace.core.device.rig import Rig
from rtpace.core.device.safety import Guard
from rtpace.core.samples import Chooser
from rtpace.core.states import State

_EXPECTED_DROPS = (Drop.FIRST, Drop.BETWEEN_EPISODES, Drop.BEYOND_LIMIT, Drop.NO_HISTORY)


@dataclass(frozen=True)
class Duty:
    """What a supervisor is asked to do."""

    episode_steps: int | None = None
    steps: int | None = None
    episodes: int | None = None
    shadow: bool = False


class Answer(NamedTuple):
    command: Command | Stop | None = None
    sample: bytes | None = None
    episode_return: float | None = None
    """Set if the sample ends an episode."""


class _OpenStep(NamedTuple):
    decision: Decision
    time_ns: int
    decide_ns: int


class Supervisor:
    """One for each device. `read` makes a state of a situation, and `note` is told of each fault by kind."""

    def __init__(
        self,
        rig: Rig,
        duty: Duty,
        controller: Controller,
        read: Callable[[Situation], State],
        clock_ns: Callable[[], int],
        note: Callable[[str, str], None],
        guard: Guard,
        statistics: LinkStatistics,
    ) -> None:
        self.rig = rig
        self.controller = controller
        self.guard = guard
        self.statistics = statistics
        self.held = False
        self.finished = False
        self.activity = "waiting for the device"
        self._duty = duty
        self._read = read
        self._clock_ns = clock_ns
        self._note = note
        self._pairing = Pairing(rig)
        self._open: _OpenStep | None = None
        self._sent: Command | None = None
        self._in_episode = False
        self._needs_reset = rig.resets and not duty.shadow
        self._episodes = 0
        self._return = 0.0
        self._missed = 0

    @property
    def is_stepping(self) -> bool:
        """Whether the latest report led to a decision."""
        return self._open is not None

    def on_report(self, report: Report) -> Answer:
        try:
            paired = self._pairing.push(report, self._sent.action if self._sent else None)
            state = paired.situation and self._read(paired.situation)
        except BadReportError as error:
            return Answer(self.on_bad_message(error))
        self._count(report, paired)
        if paired.dropped is Drop.OLD:
            return Answer()
        step, self._open = self._open, None
        answer = Answer()
        if step and state and paired.transition:
            answer = self._record(step, paired.transition, state, report)
        elif step:
            self._missed += 1
            self.statistics.totals["missed"] += 1
        command = self._command(report, paired, state)
        if self._duty.shadow:
            return answer
        self._sent = command if isinstance(command, Command) else None
        return answer._replace(command=command)

    def on_bad_message(self, error: BadReportError) -> Stop | None:
        self.statistics.bad_messages[error.kind] += 1
        self._note(error.kind, str(error))
        return self.interrupt(f"safe: {error.kind}")

    def interrupt(self, activity: str) -> Stop | None:
        """Give up the step under way, and ask for the safe action until the next good report."""
        self.activity, self._open = activity, None
        return None if self._duty.shadow else Stop()

    def _count(self, report: Report, paired: Paired) -> None:
        statistics, sent = self.statistics, self._sent
        statistics.totals["observations"] += 1
        if paired.dropped:
            statistics.dropped[paired.dropped.value] += 1
            if paired.dropped not in _EXPECTED_DROPS:
                detail = f"n={report.tick}, dt={report.interval_us:.0f} µs, lag={report.lag_us:.0f} µs"
                self._note(paired.dropped.value, detail)
        if paired.dropped is Drop.OLD or not sent or (sent.boot, sent.tick + 1) != (report.boot, report.tick):
            return
        statistics.totals["commands"] += 1
        if report.round_trip_us is not None:
            statistics.add_round_trip(report.round_trip_us)
        if report.command != sent.tick:
            statistics.totals["late_commands"] += 1
            self._note("late command", f"the answer to n={sent.tick} was not in force at the next tick")

    def _record(self, step: _OpenStep, transition: Transition, reached: State, report: Report) -> Answer:
        controller, duty, decision = self.controller, self._duty, step.decision
        if duty.shadow or transition.action != decision.action:
            decision = decision._replace(action=transition.action, chooser=Chooser.OTHER)
        terminated = transition.terminated
        truncated = not terminated and (transition.truncated or controller.step + 1 == duty.episode_steps)
        lateness_ns = round(1e3 * max(0, report.interval_us - self.rig.period_s * 1e6))
        timing = (step.time_ns, lateness_ns, step.decide_ns, self._missed)
        sample = controller.record(decision, transition.reward, reached, terminated, truncated, timing)
        self._missed = 0
        self._return += transition.reward
        episode_return = None
        if terminated or truncated:
            episode_return = self._return
            self._episodes += 1
            self._leave_episode()
        self.finished = controller.sequence == duty.steps or self._episodes == duty.episodes
        return Answer(None, sample, episode_return)

    def _leave_episode(self) -> None:
        if self.controller.step:  # cut short with no last step, so it has no return
            self.controller.end_episode()
        self._in_episode, self._return = False, 0.0
        self._needs_reset = self.rig.resets and not self._duty.shadow

    def _command(self, report: Report, paired: Paired, state: State | None) -> Command | Stop | None:
        """In order of rank: the operator, the limits, the wait between episodes, and last the policy."""
        rig = self.rig
        answer = Command(report.boot, report.tick, rig.safe_action, rig.expiry_ms)
        if self.held or self.finished:
            self._leave_episode()
            return self.interrupt("stopped" if self.held else "finished")
        if paired.new_episode or (self._in_episode and (report.end or not report.ready)):
            self._leave_episode()
        if paired.new_episode and paired.dropped is not Drop.REBOOT:  # a reboot does not move the rig to its start
            self._needs_reset = False
        if (forced := self._forced_action(paired.values, report.ready)) is not None:
            # A fallen pole never comes back by itself. But a reset must not override a limit's own action, or a latch.
            may_reset = not self.guard.latched and all(one.action == rig.safe_action for one in self.guard.acting)
            if report.ready and not may_reset:
                self._leave_episode()  # so that the reset comes after the limit has cleared
            return answer._replace(action=forced, reset=may_reset and self._needs_reset)
        if not self._in_episode and (awaited := self._awaited(report, paired.values)):
            self.activity = f"waiting for {awaited}"
            return answer._replace(reset=self._needs_reset)
        self._in_episode = True
        self.activity = "watching" if self._duty.shadow else "running"
        if state is None:
            return None  # the history is filling: the last command stands until it expires
        started_ns = self._clock_ns()
        decision = self.controller.decide(state)
        self._open = _OpenStep(decision, started_ns, self._clock_ns() - started_ns)
        return answer._replace(action=decision.action, at_next_tick=rig.at_next_tick)

    def _forced_action(self, values: list[float], is_ready: bool) -> int | None:
        guard = self.guard
        for limit in guard.update(values):
            if is_ready:  # or else a reset that passes through a limit would start again and again
                self._leave_episode()
            self.statistics.totals["limits_hit"] += 1
            detail = f"{self.rig.observations[limit.observation]} is {values[limit.observation]:g}"
            self._note(f"limit {limit.name}", detail + ("" if limit.rearms else "; `rtpace start` re-arms it"))
        if self._duty.shadow:
            guard.latched.clear()  # nothing was commanded, so there is nothing to re-arm
        if guard.acting:
            self.activity = f"beyond limit {guard.acting[0].name}"
        elif guard.latched:
            self.activity = f"safe until `rtpace start`: limit {min(guard.latched)} was hit"
        return guard.action

    def _awaited(self, report: Report, values: list[float]) -> str | None:
        if self._needs_reset:
            return "a reset"
        if report.end or not report.ready:
            return "the device to be ready"
        for index, (lowest, highest) in self.rig.ready.items():
            if not lowest <= values[index] <= highest:
                return f"{self.rig.observations[index]} to be in [{lowest:g}, {highest:g}]"
        return None
