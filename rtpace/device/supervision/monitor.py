"""What an operator is told about a device: its counts, its faults, and who acts and why."""

from collections.abc import Callable

from rtpace.config.rig import Rig
from rtpace.core.controller import Controller
from rtpace.core.safety import CONTROLLING, Ground, Judgement, Limit
from rtpace.device.adapter import BadReportError, Command
from rtpace.device.supervision.backlog import SLOW_CODE
from rtpace.device.supervision.pairing import Drop, Paired
from rtpace.measure.link_statistics import LinkStatistics

_EXPECTED_DROPS = (Drop.FIRST, Drop.BETWEEN_EPISODES, Drop.BEYOND_LIMIT, Drop.NO_HISTORY, Drop.BAD_READING)


class Monitor:
    def __init__(
        self, rig: Rig, controller: Controller, statistics: LinkStatistics, note: Callable[[str, str], None]
    ) -> None:
        """`note` is told of each fault, by kind."""
        self.statistics = statistics
        self._rig = rig
        self._controller = controller
        self._note = note

    def count(self, paired: Paired, sent: Command | None) -> None:
        report, statistics = paired.report, self.statistics
        statistics.totals["observations"] += 1
        if paired.dropped:
            statistics.dropped[paired.dropped.value] += 1
            if paired.dropped not in _EXPECTED_DROPS:
                detail = f"n={report.tick}, dt={report.interval_us:.0f} µs, lag={report.lag_us:.0f} µs"
                self._note(paired.dropped.value, detail)
        if paired.dropped is Drop.OLD or not sent or (sent.power_up, sent.tick + 1) != (report.power_up, report.tick):
            return
        statistics.totals["commands"] += 1
        if report.round_trip_us is not None:
            statistics.add_round_trip(report.round_trip_us)
        if report.command != sent.tick:
            statistics.totals["late_commands"] += 1
            self._note("late command", f"the answer to n={sent.tick} was not in force at the next tick")

    def note_fault(self, error: BadReportError) -> None:
        self.statistics.bad_messages[error.kind] += 1
        self._note(error.kind, str(error))

    def note_hit(self, limit: Limit, values: list[float], latches: bool) -> None:
        self.statistics.totals["limits_hit"] += 1
        detail = f"{self._rig.observations[limit.source]} is {values[limit.source]:g}"
        self._note(f"limit {limit.name}", detail + ("; `rtpace start` re-arms it" if latches else ""))

    def activity(self, judged: Judgement, ground: Ground, fault: BadReportError | None = None) -> str:
        """It also notes the ground, unless the controller has a finer one from its own decision."""
        latched = self._controller.arbiter.latched
        if ground not in CONTROLLING:
            self._controller.ground = ground
        match ground:
            case Ground.STOP:
                return "finished" if self._controller.finished else "stopped"
            case Ground.LIMIT if judged.acting:
                return f"beyond limit {judged.acting.name}"
            case Ground.LATCH if not latched:
                return "safe until the rig's stops and latches are heard"
            case Ground.LATCH:
                return f"safe until `rtpace start`: limit {min(latched)} was hit"
            case Ground.FAULT if fault:
                return f"safe: {fault if fault.kind == SLOW_CODE else fault.kind}"
            case Ground.BLIND:
                return "safe: a limit's input is not known"
            case Ground.PAUSE:
                return "paused by an operator"
            case Ground.NO_POLICY:
                return "safe until a learner's policy has come"
        return "watching" if self._rig.shadow else "running"
