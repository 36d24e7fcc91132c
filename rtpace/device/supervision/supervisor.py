"""The controller's side of the protocol: each report in, a sample and a command out.

A tick has two parts. The first judges the limits as the report arrives, and answers at once if the arbiter protects
the rig. The second needs the user's code, so it may lag: it records the step, and answers only the newest report.
"""

import functools
import math
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rtpace.config.rig import BadReportError, Rig
from rtpace.core.controller import Controller, Decision
from rtpace.core.safety import CONTROLLING, PROTECTIVE, Ground, Judgement, Limit
from rtpace.core.samples import Chooser
from rtpace.core.states import State
from rtpace.device.adapter import Command, Report, SafeCommand
from rtpace.device.supervision.backlog import SLOW_CODE, Backlog, Call, Work
from rtpace.device.supervision.episodes import Duty, Episodes, Recorded
from rtpace.device.supervision.pairing import Drop, Paired, Pairing, Situation, Transition, reward_of
from rtpace.measure.link_statistics import LinkStatistics

PATIENCE_PERIODS = 0.75
LEAST_PATIENCE_S = 0.05
"""A shorter wait for the user's code is more likely the operating system's doing."""

_EXPECTED_DROPS = (Drop.FIRST, Drop.BETWEEN_EPISODES, Drop.BEYOND_LIMIT, Drop.NO_HISTORY, Drop.BAD_READING)


@dataclass(frozen=True)
class Ports:
    """What a supervisor needs of the world."""

    send: Callable[[Command | SafeCommand], None]
    record: Callable[[Recorded], None]
    latch: Callable[[str], None]
    """Keeps a limit's latch for the rig. It is called before the limit's action is sent."""
    start_call: Callable[[Call], None]
    """Has the user's code run, and later gives its result or error to `backlog.finish`."""
    has_policy: Callable[[], bool]
    clock_ns: Callable[[], int]
    note: Callable[[str, str], None]
    """Is told of each fault, by kind."""


class _Tick(NamedTuple):
    report: Report
    paired: Paired
    judged: Judgement
    ground: Ground
    """As far as the readings alone decide it."""


class _OpenStep(NamedTuple):
    decision: Decision
    time_ns: int
    decide_ns: int


class Supervisor:
    """One for each device."""

    def __init__(self, rig: Rig, duty: Duty, controller: Controller, ports: Ports, statistics: LinkStatistics) -> None:
        self.rig = rig
        self.controller = controller
        self.arbiter = controller.arbiter
        self.statistics = statistics
        self.episodes = Episodes(rig, duty, controller)
        self.backlog = Backlog(ports.start_call, round(1e9 * max(PATIENCE_PERIODS * rig.period_s, LEAST_PATIENCE_S)))
        self.activity = "waiting for the device"
        self._shadow = duty.shadow
        self._ports = ports
        self._state_code = " or ".join(controller.reader.code_names)
        self._pairing = Pairing(rig)
        self._judged = Judgement()
        self._unanswered: Report | None = None
        self._open: _OpenStep | None = None
        self._sent: Command | None = None
        self._missed = 0

    def on_report(self, report: Report) -> None:
        try:
            paired = self._pairing.take(report, self._sent.action if self._sent else None)
        except BadReportError as error:
            return self.on_bad_message(error)
        if not paired.fault:
            self._count(report, paired)
        if paired.dropped is Drop.OLD:
            return self._on_late_report(report, paired.fault)
        if known_fault := paired.fault or self.backlog.stuck:
            self._note_fault(known_fault)
        now_ns, self._unanswered, self._sent = self._ports.clock_ns(), None, None
        self.backlog.give_up_if_late(now_ns)
        judged, fault = self._judge(paired.values), paired.fault or self.backlog.stuck
        ground = self.arbiter.rule(judged, failing=fault is not None)
        if ground in PROTECTIVE:
            self._protect(report, paired, judged, ground, fault)
        else:
            self._unanswered = report
        self.backlog.add(self._learn_and_control(_Tick(report, paired, judged, ground)), now_ns)

    def on_bad_message(self, error: BadReportError) -> None:
        self._note_fault(error)
        glimpse = error.glimpse if error.glimpse and len(error.glimpse.signals) == len(self.rig.signals) else None
        judged = self._judge(self._padded(glimpse.signals if glimpse else ()))
        ground = self.arbiter.rule(judged, failing=True)
        action = self.arbiter.action(judged, ground)
        self._miss_step()
        if glimpse and glimpse.boot_and_tick and action != self.rig.safe_action:
            self._unanswered, self.activity = None, self._activity(judged, ground, error)
            self._send(Command(*glimpse.boot_and_tick, action, self.rig.expiry_ms))
        else:
            self.interrupt(self._activity(judged, ground, error))

    def on_holds(self, stopped: bool, latched: set[str], is_current: bool = True) -> None:
        """The rig's stop or latches have changed. A new one acts now, and does not wait for the next report."""
        arbiter = self.arbiter
        before = arbiter.rule(self._judged)
        arbiter.stopped, arbiter.latched = stopped or self.episodes.finished, set() if self._shadow else latched
        arbiter.may_be_latched = not (is_current or self._shadow)
        if (ground := arbiter.rule(self._judged)) is not before and ground in (Ground.STOP, Ground.LATCH):
            self.interrupt(self._activity(self._judged, ground, None))

    def interrupt(self, activity: str) -> None:
        """Give up the step under way, and ask for the safe action until the next good report."""
        self.activity, self._open, self._unanswered = activity, None, None
        self._send(SafeCommand())

    def _on_late_report(self, report: Report, fault: BadReportError | None) -> None:
        if not self._shadow and (hit := self.arbiter.judge_late(values := self._padded(report.signals))):
            for limit in hit:
                self._on_limit_hit(limit, values)
            if not self._judged.acting:
                self.interrupt(self._activity(self._judged, self.arbiter.rule(self._judged), None))
        if fault:
            self.on_bad_message(fault)

    def _judge(self, values: list[float]) -> Judgement:
        arbiter, before = self.arbiter, set(self.arbiter.latched)
        self._judged = judged = arbiter.judge(values)
        if self._shadow:
            arbiter.latched.clear()  # nothing was commanded, so there is nothing to re-arm
        for limit in judged.newly_hit:
            self._on_limit_hit(limit, values)
        for name in arbiter.latched - before - {limit.name for limit in judged.newly_hit}:
            self._ports.latch(name)  # it was re-armed before it had cleared
        return judged

    def _on_limit_hit(self, limit: Limit, values: list[float]) -> None:
        if latches := limit.latches and not self._shadow:
            self._ports.latch(limit.name)
        self.statistics.totals["limits_hit"] += 1
        detail = f"{self.rig.observations[limit.source]} is {values[limit.source]:g}"
        self._ports.note(f"limit {limit.name}", detail + ("; `rtpace start` re-arms it" if latches else ""))

    def _protect(
        self, report: Report, paired: Paired, judged: Judgement, ground: Ground, fault: BadReportError | None
    ) -> None:
        rig, action = self.rig, self.arbiter.action(judged, ground)
        self.activity = self._activity(judged, ground, fault)
        # A command for the safe action lets a reset go on, and a stop does not.
        pauses_reset = rig.resets and not report.ready and bool(fault or self.arbiter.latched)
        if ground is Ground.STOP or (action == rig.safe_action and (paired.fault or pauses_reset)):
            return self._send(SafeCommand())
        is_due = self.episodes.needs_reset and self.backlog.is_empty and not (paired.new_episode or fault)
        self._send(Command(report.boot, report.tick, action, rig.expiry_ms, reset=is_due and self._may_reset))

    @property
    def _may_reset(self) -> bool:
        """A fallen pole never comes back by itself. But a reset must not override a limit's own action, or a latch."""
        return self._would_control and all(one.action == self.rig.safe_action for one in self.arbiter.tripped)

    @property
    def _would_control(self) -> bool:
        return self.arbiter.rule(Judgement(), has_policy=self._shadow or self._ports.has_policy()) in CONTROLLING

    def _learn_and_control(self, tick: _Tick) -> Work:
        report, paired, _, ground = tick
        step, self._open, state, fault, recorded = self._open, None, None, None, None
        try:
            if step or ground not in PROTECTIVE:
                reward = yield from self._reward(paired.transition, report)
                state = yield from self._state(paired.situation)
                if step and state and paired.transition:
                    recorded = self._record(step, paired.transition._replace(reward=reward), state, report)
                    step = None
        except BadReportError as error:
            self._note_fault(fault := error)
        self._miss_step(step)
        self._follow_episodes(tick)
        if ground not in PROTECTIVE:
            yield from self._control(tick, state, fault)
        if self._open is None:
            self.controller.release_fallback()
        if recorded:  # last, so that the command is not behind it at the broker
            self._ports.record(recorded)

    def _follow_episodes(self, tick: _Tick) -> None:
        report, paired, judged, ground = tick
        self.episodes.follow(report, paired)
        # Only when it is ready, or else a reset that passes through a limit would start again and again.
        is_cut_short = judged.newly_hit or (ground in (Ground.LIMIT, Ground.LATCH) and not self._may_reset)
        if ground is Ground.STOP or (report.ready and is_cut_short):
            self.episodes.leave()
        # An episode starts at its first ready report, though its first step must wait for derived values.
        elif ground in (Ground.BLIND, Ground.INCOMPLETE) and self._would_control:
            self.episodes.enter_if_ready(report, paired.values)

    def _control(self, tick: _Tick, state: State | None, fault: BadReportError | None) -> Work:
        report, paired, judged, _ = tick
        awaited, has_policy = self.episodes.awaited(report, paired.values), self._shadow or self._ports.has_policy()
        ground = self.arbiter.rule(judged, failing=bool(fault), waiting=bool(awaited), has_policy=has_policy)
        if state and ground in CONTROLLING:
            self.episodes.enter_if_ready(report, paired.values)
            try:
                yield from self._decide(state, judged, has_policy)
            except BadReportError as error:
                self._note_fault(fault := error)
                ground = self.arbiter.rule(judged, failing=True)
        if report is not self._unanswered or ground is Ground.INCOMPLETE:
            return
        self._unanswered, rig = None, self.rig
        self.activity = f"waiting for {awaited}" if ground is Ground.WAITING else self._activity(judged, ground, fault)
        if self._open:
            self._send(Command(report.boot, report.tick, self._open.decision.action, rig.expiry_ms, rig.at_next_tick))
        elif ground in PROTECTIVE:
            self._send(SafeCommand())
        else:
            reset = self.episodes.needs_reset and ground is Ground.WAITING
            self._send(Command(report.boot, report.tick, rig.safe_action, rig.expiry_ms, reset=reset))

    def _decide(self, state: State, judged: Judgement, has_policy: bool) -> Work:
        controller, started_ns = self.controller, self._ports.clock_ns()
        decision = controller.choose(state, judged, has_policy)
        if decision.chooser is Chooser.NO_DATA:
            is_ours = controller.reader.fallback is not None and controller.reader.fallback.is_constant
            ask = functools.partial(controller.ask_fallback, decision)
            decision = ask() if is_ours else (yield Call("fallback.controller", ask))
        self._open = _OpenStep(decision, started_ns, self._ports.clock_ns() - started_ns)

    def _reward(self, step: Transition | None, report: Report) -> Generator[Call, Any, float]:
        if step is None:
            return math.nan
        compute = functools.partial(reward_of, self.rig, step, report)
        return compute() if self.rig.reward is None else float((yield Call("device.reward", compute)))

    def _state(self, situation: Situation | None) -> Generator[Call, Any, State | None]:
        if situation is None:
            return None
        read = functools.partial(self.controller.reader.read, situation.observation, lambda _: situation.allowed, False)
        state: State = (yield Call(self._state_code, read)) if self._state_code else read()
        return state

    def _record(self, step: _OpenStep, transition: Transition, reached: State, report: Report) -> Recorded:
        decision = step.decision
        if self._shadow or transition.action != decision.action:
            decision = decision._replace(action=transition.action, chooser=Chooser.OTHER)
        lateness_ns = round(1e3 * max(0, report.interval_us - self.rig.period_s * 1e6))
        timing, self._missed = (step.time_ns, lateness_ns, step.decide_ns, self._missed), 0
        recorded = self.episodes.record(decision, transition, reached, timing)
        if self.episodes.finished:
            self.arbiter.stopped = True
            self.interrupt("finished")
        return recorded

    def _miss_step(self, step: _OpenStep | None = None) -> None:
        if step or self._open:
            self._open = None
            self._missed += 1
            self.statistics.totals["missed"] += 1

    def _send(self, command: Command | SafeCommand) -> None:
        if not self._shadow:
            self._sent = command if isinstance(command, Command) else self._sent
            self._ports.send(command)

    def _padded(self, signals: Sequence[float]) -> list[float]:
        return [*signals, *[math.nan] * (len(self.rig.observations) - len(signals))]

    def _note_fault(self, error: BadReportError) -> None:
        self.statistics.bad_messages[error.kind] += 1
        self._ports.note(error.kind, str(error))

    def _count(self, report: Report, paired: Paired) -> None:
        statistics, sent = self.statistics, self._sent
        statistics.totals["observations"] += 1
        if paired.dropped:
            statistics.dropped[paired.dropped.value] += 1
            if paired.dropped not in _EXPECTED_DROPS:
                detail = f"n={report.tick}, dt={report.interval_us:.0f} µs, lag={report.lag_us:.0f} µs"
                self._ports.note(paired.dropped.value, detail)
        if paired.dropped is Drop.OLD or not sent or (sent.boot, sent.tick + 1) != (report.boot, report.tick):
            return
        statistics.totals["commands"] += 1
        if report.round_trip_us is not None:
            statistics.add_round_trip(report.round_trip_us)
        if report.command != sent.tick:
            statistics.totals["late_commands"] += 1
            self._ports.note("late command", f"the answer to n={sent.tick} was not in force at the next tick")

    def _activity(self, judged: Judgement, ground: Ground, fault: BadReportError | None) -> str:
        match ground:
            case Ground.STOP:
                return "finished" if self.episodes.finished else "stopped"
            case Ground.LIMIT if judged.acting:
                return f"beyond limit {judged.acting.name}"
            case Ground.LATCH if not self.arbiter.latched:
                return "safe until the rig's stops and latches are heard"
            case Ground.LATCH:
                return f"safe until `rtpace start`: limit {min(self.arbiter.latched)} was hit"
            case Ground.FAULT if fault:
                return f"safe: {fault if fault.kind == SLOW_CODE else fault.kind}"
            case Ground.BLIND:
                return "safe: a limit's input is not known"
            case Ground.NO_POLICY:
                return "safe until a learner's policy has come"
        return "watching" if self._shadow else "running"
