"""Between a device's adapter and its controller: each report in, a command and a sample out."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rtpace.config.rig import Rig
from rtpace.core.actions import Action
from rtpace.core.controller import Controller
from rtpace.core.safety import CONTROLLING, POLICY, PROTECTIVE, Ground, Judgement, Limit
from rtpace.device.adapter import BadReportError, Command, Report, SafeCommand
from rtpace.device.protocol.declarations import contradictions
from rtpace.device.supervision.backlog import Backlog, Call, Work
from rtpace.device.supervision.monitor import Monitor
from rtpace.device.supervision.pairing import Drop, Paired, Pairing
from rtpace.device.supervision.steps import Steps
from rtpace.measure.link_statistics import LinkStatistics

PATIENCE_PERIODS = 0.75
LEAST_PATIENCE_S = 0.05
"""A shorter wait for the user's code is more likely the operating system's doing."""


@dataclass(frozen=True)
class Ports:
    """What a supervisor needs of the world."""

    send: Callable[[Command | SafeCommand], None]
    record: Callable[[bytes], None]
    latch: Callable[[str], None]
    """Keeps a limit's latch for the rig. It is called before the limit's action is sent."""
    start_call: Callable[[Call], None]
    """Has the user's code run, and later gives its result or error to `backlog.finish`."""
    has_policy: Callable[[], bool]
    clock_ns: Callable[[], int]
    note: Callable[[str, str], None]
    """Is told of each fault, by kind."""
    local_time_s: Callable[[], float]
    """The wall clock, for a daily schedule. It counts from the local midnight that began 1970."""


class Supervisor:
    """One for each device."""

    def __init__(self, rig: Rig, controller: Controller, ports: Ports, statistics: LinkStatistics) -> None:
        self.rig = rig
        self.controller = controller
        self.arbiter = controller.arbiter
        self.statistics = statistics
        self.backlog = Backlog(ports.start_call, round(1e9 * max(PATIENCE_PERIODS * rig.period_s, LEAST_PATIENCE_S)))
        self.activity = "waiting for the device"
        self._ports = ports
        self._pairing = Pairing(rig)
        self._monitor = Monitor(rig, controller, statistics, ports.note)
        self._steps = Steps(rig, controller, self._monitor, ports.clock_ns, ports.local_time_s)
        self._judged = Judgement()
        self._unanswered: Report | None = None
        self._sent: Command | None = None

    def on_report(self, report: Report) -> None:
        sent = self._sent
        try:
            paired = self._pairing.take(report, sent.action if sent else None)
        except BadReportError as error:
            return self.on_bad_message(error)
        if report.outputs and (contradiction := next(contradictions(self.rig, report), None)):
            paired = paired._replace(fault=BadReportError("other outputs", contradiction))
        if paired.dropped is Drop.OLD:
            self._on_late_report(report, paired.fault)
        else:
            if known_fault := paired.fault or self.backlog.stuck:
                self._monitor.note_fault(known_fault)
            self._unanswered = self._sent = None
            self.backlog.add(self._tick(paired), self._ports.clock_ns())
        if not paired.fault:  # last, since no command waits for it
            self._monitor.count(paired, sent)

    def _tick(self, paired: Paired) -> Work:
        """From a fresh report to its command. Limits act as it arrives, since they need none of the user's code."""
        report, arbiter, steps = paired.report, self.arbiter, self._steps
        judged, fault = self._judge(paired.values), paired.fault or self.backlog.stuck
        ground = arbiter.rule(judged, failing=fault is not None)
        if is_protected := ground in PROTECTIVE:
            self._protect(paired, judged, ground, fault)
        else:
            self._unanswered = report

        yield None  # The rest awaits the ticks before it and the user's code, so a newer report may overtake it.
        state, sample, fault = yield from steps.end(paired, needs_state=not is_protected)
        if sample and self.controller.finished:
            arbiter.stopped = True
            self.interrupt("finished")
        self._follow_episodes(paired, judged, ground)
        if not is_protected:
            awaited, has_policy = steps.awaited(paired), self._has_policy
            ground = arbiter.rule(judged, failing=bool(fault), waiting=bool(awaited), has_policy=has_policy)
            if state and ground in CONTROLLING:
                steps.is_running = True
                if fault := (yield from steps.begin(report, state, judged, has_policy)):
                    ground = arbiter.rule(judged, failing=True)
            if report is self._unanswered and ground is not Ground.INCOMPLETE:
                self._command(report, judged, ground, fault, awaited)
        if steps.open is None:
            self.controller.release_fallback()
        if sample:  # last, so that the command is not behind it at the broker
            self._ports.record(sample)

    def on_bad_message(self, error: BadReportError) -> None:
        self._monitor.note_fault(error)
        glimpse = error.glimpse if error.glimpse and len(error.glimpse.signals) == len(self.rig.signals) else None
        judged = self._judge(self._padded(glimpse.signals if glimpse else ()))
        ground = self.arbiter.rule(judged, failing=True)
        action = self.arbiter.action(judged, ground)
        self._steps.miss(self._steps.open)
        if glimpse and glimpse.power_up_and_tick and action != self.rig.safe_action:
            self._unanswered, self.activity = None, self._monitor.activity(judged, ground, error)
            self._send_protective(*glimpse.power_up_and_tick, action)
        else:
            self.interrupt(self._monitor.activity(judged, ground, error))

    def on_holds(self, stopped: bool, latched: set[str], is_current: bool = True, paused: bool = False) -> None:
        """The rig's holds have changed. A new one acts now, and does not wait for the next report."""
        arbiter = self.arbiter
        before = arbiter.rule(self._judged)
        arbiter.stopped, arbiter.latched = stopped or self.controller.finished, set() if self.rig.shadow else latched
        arbiter.may_be_latched = not (is_current or self.rig.shadow)
        arbiter.paused, held = paused and not self.rig.shadow, (Ground.STOP, Ground.LATCH, Ground.PAUSE)
        if (ground := arbiter.rule(self._judged)) is not before and ground in held:
            self.interrupt(self._monitor.activity(self._judged, ground))
        elif ground not in held and self.controller.ground in held:
            self.activity = "safe until the next observation"

    def interrupt(self, activity: str) -> None:
        """Give up the step under way, and ask for the safe action until the next good report."""
        self.activity, self._steps.open, self._unanswered = activity, None, None
        if self.controller.ground in (*CONTROLLING, Ground.LIMIT):
            self.controller.ground = None
        self._send(SafeCommand())

    def _on_late_report(self, report: Report, fault: BadReportError | None) -> None:
        if not self.rig.shadow and (hit := self.arbiter.judge_late(values := self._padded(report.signals))):
            for limit in hit:
                self._on_limit_hit(limit, values)
            if not self._judged.acting:
                self.interrupt(self._monitor.activity(self._judged, self.arbiter.rule(self._judged)))
        if fault:
            self.on_bad_message(fault)

    def _judge(self, values: list[float]) -> Judgement:
        arbiter, before = self.arbiter, self.arbiter.latched.copy()
        self._judged = judged = arbiter.judge(values)
        if self.rig.shadow:
            arbiter.latched.clear()  # nothing was commanded, so there is nothing to re-arm
        if not arbiter.tripped:
            return judged
        for limit in judged.newly_hit:
            self._on_limit_hit(limit, values)
        for name in arbiter.latched - before - {limit.name for limit in judged.newly_hit}:
            self._ports.latch(name)  # it was re-armed before it had cleared
        return judged

    def _on_limit_hit(self, limit: Limit, values: list[float]) -> None:
        if latches := limit.latches and not self.rig.shadow:
            self._ports.latch(limit.name)
        self._monitor.note_hit(limit, values, latches)

    def _protect(self, paired: Paired, judged: Judgement, ground: Ground, fault: BadReportError | None) -> None:
        rig, report, action = self.rig, paired.report, self.arbiter.action(judged, ground)
        self.activity = self._monitor.activity(judged, ground, fault)
        # A command for the safe action lets a reset go on, and a stop does not.
        pauses_reset = rig.resets and not report.ready and bool(fault or self.arbiter.latched)
        if ground is Ground.STOP or (action == rig.safe_action and (paired.fault or pauses_reset)):
            return self._send(SafeCommand())
        is_due = self._steps.needs_reset and self.backlog.is_empty and not (paired.new_episode or fault)
        self._send_protective(report.power_up, report.tick, action, reset=is_due and self._may_reset)

    def _command(
        self, report: Report, judged: Judgement, ground: Ground, fault: BadReportError | None, awaited: str | None
    ) -> None:
        self._unanswered, rig, is_waiting = None, self.rig, ground is Ground.WAITING
        if step := self._steps.open:
            self._send(Command(report.power_up, report.tick, step.commanded, rig.expiry_ms, rig.at_next_tick))
        elif ground in PROTECTIVE:
            self._send(SafeCommand())
        else:
            reset = self._steps.needs_reset and is_waiting
            self._send_protective(report.power_up, report.tick, rig.safe_action, reset=reset)
        activity = self._monitor.activity(judged, ground, fault)
        self.activity = f"waiting for {awaited}" if is_waiting else activity

    def _send_protective(self, power_up: int, tick: int, action: Action, reset: bool = False) -> None:
        """It waits neither for the next tick nor for a slew limit."""
        self._send(Command(power_up, tick, action, self.rig.expiry_ms, reset=reset, jump=bool(self.rig.outputs)))

    def _send(self, command: Command | SafeCommand) -> None:
        if not self.rig.shadow:
            self._sent = command if isinstance(command, Command) else self._sent
            self._ports.send(command)

    def _follow_episodes(self, paired: Paired, judged: Judgement, ground: Ground) -> None:
        self._steps.follow_episodes(paired)
        if ground is POLICY and not judged.newly_hit:
            return
        # Only when it is ready, or else a reset that passes through a limit would start again and again.
        is_cut_short = judged.newly_hit or (ground in (Ground.LIMIT, Ground.LATCH) and not self._may_reset)
        if ground is Ground.STOP or (paired.report.ready and is_cut_short):
            self._steps.leave_episode()
        # An episode starts at its first ready report, though its first step must wait for derived values.
        elif ground in (Ground.BLIND, Ground.INCOMPLETE) and self._would_control:
            self._steps.enter_episode_if_ready(paired)

    @property
    def _may_reset(self) -> bool:
        """A fallen pole never comes back by itself. But a reset must not override a limit's own action, or a latch."""
        return self._would_control and all(one.action == self.rig.safe_action for one in self.arbiter.tripped)

    @property
    def _would_control(self) -> bool:
        return self.arbiter.rule(Judgement(), has_policy=self._has_policy) in CONTROLLING

    @property
    def _has_policy(self) -> bool:
        return self.rig.shadow or self._ports.has_policy()

    def _padded(self, signals: Sequence[float]) -> list[float]:
        return [*signals, *[math.nan] * (len(self.rig.observations) - len(signals))]
