"""Keeps the clock for devices that have none, and makes one report a period of all that they have said.

A report also comes at once when a limit is crossed or something fails. The next period then counts from there.
"""

import math
from collections.abc import Iterator, Sequence
from typing import ClassVar

from rtpace.config.rig import Rig
from rtpace.device.adapter import (
    Adapter,
    BadReportError,
    Command,
    Glimpse,
    Message,
    Present,
    Publication,
    Report,
    SafeCommand,
)
from rtpace.device.protocol.wire import OwnProtocol
from rtpace.device.stock.hearing import SILENCES, Complaint
from rtpace.device.stock.output import ANSWER_NS, StockOutput
from rtpace.device.stock.sensor import Sensor

BACKLOG_NS = 10**9
"""After a stall of our own, what is read for this long may have waited all through it."""


def adapter_for(rig: Rig) -> type[Adapter]:
    return StockDevices if rig.sensors else OwnProtocol


class StockDevices(Adapter):
    TOPIC_PATTERN: ClassVar[str] = ""

    def __init__(self, rig: Rig, prefix: str = "", plant: int = 0) -> None:
        self._rig, self._period_ns = rig, round(rig.period_s * 1e9)
        self.sensors = [Sensor(name, rig.sensors[name], rig.period_s) for name in rig.signals]
        self.outputs = [
            StockOutput(name, entry, rig.period_s, rig.expiry_s) for name, entry in rig.stock_outputs.items()
        ]
        self._parts: list[Sensor | StockOutput] = [*self.sensors, *self.outputs]
        self.topics: Sequence[str] = list(dict.fromkeys(topic for one in self._parts for topic in one.topics))
        self._tick = self._now_ns = self._ticked_ns = self._stalled_ns = 0
        self._tick_ns = self._audit_ns = math.inf
        self._backlog_until_ns = -math.inf
        self._is_driven = self._has_reported = False
        self._answered: int | None = None
        self._fault: list[Complaint] = []
        """Why the last tick had no report."""
        self._alarms = self._alarms_at(self._signals(0))

    @property
    def due_ns(self) -> float:
        return min(self._tick_ns, self._audit_ns) if self._is_driven else self._tick_ns

    def present(self, now_ns: int) -> Present:
        problems = list(self._problems(False)) or self._fault
        by_hand = [f"{one.name} was set by hand" for one in self.outputs if one.by_hand is not None]
        return Present(
            signals=[one.last_value for one in self.sensors],
            signal_ages_s=[one.age_s(now_ns) for one in self.sensors],
            outputs=[math.nan if one.value is None else one.value for one in self.outputs],
            output_ages_s=[(now_ns - one.heard_ns) / 1e9 for one in self.outputs],
            remark="; ".join([problem.detail for problem in problems] or by_hand),
            is_silent=bool(self._fault) and any(problem.kind in SILENCES for problem in problems),
        )

    def read(self, message: Message | None, now_ns: int) -> Report | None:
        if self._tick_ns == math.inf:
            self._tick_ns, self._ticked_ns = now_ns + ANSWER_NS, now_ns
            for one in self._parts:
                one.heard_ns = now_ns
        if now_ns > self._tick_ns + self._period_ns:
            self._stalled_ns, self._backlog_until_ns = self._now_ns, now_ns + BACKLOG_NS
        self._now_ns = now_ns
        if message:
            self._hear(message, now_ns)
        signals = self._signals(now_ns)
        alarms = self._alarms_at(signals)
        if now_ns >= self._tick_ns or alarms - self._alarms or not (self._has_reported or any(self._problems(True))):
            self._alarms = alarms
            return self._report(signals, now_ns)
        return None

    def write(self, command: Command | SafeCommand) -> list[Publication]:
        values, yields = self._rig.safe_action, False
        if isinstance(command, Command):
            # Near one of the fallback's limits there is an alarm, though no jump.
            values, yields, self._answered = command.action, not (command.jump or self._alarms), command.tick
        assert isinstance(values, tuple)
        for output, value in zip(self.outputs, values, strict=True):
            output.command(value, yields, self._now_ns)
        return self.errands()

    def errands(self) -> list[Publication]:
        self._is_driven = True
        if self._now_ns >= self._audit_ns:
            self._audit_ns = math.inf
            for output in self.outputs:
                output.audit()
        return [message for output in self.outputs for message in output.errands(self._now_ns)]

    def _hear(self, message: Message, now_ns: int) -> None:
        for sensor in self.sensors:
            if message.topic in sensor.topics:
                sensor.hear(message, now_ns, self._stalled_ns if now_ns < self._backlog_until_ns else now_ns)
        for output in self.outputs:
            if message.topic in output.topics:
                output.hear(message, now_ns)

    def _signals(self, now_ns: int) -> tuple[float, ...]:
        return tuple(sensor.value(now_ns) for sensor in self.sensors)

    def _alarms_at(self, signals: tuple[float, ...]) -> set[object]:
        """All that must not wait for a tick."""
        safety = self._rig.safety
        alarms: set[object] = {*safety.unusable(signals), *(one for one in self.outputs if one.problem(False))}
        for limit in safety.limits:
            if limit.source < len(signals) and not math.isnan(signals[limit.source]):
                is_crossed = not limit.is_clear(signals) if limit.action is None else limit.is_hit(signals)
                alarms |= {(limit, signals[limit.source] < limit.inner[0])} if is_crossed else set()
        return alarms

    def _problems(self, is_tick: bool) -> Iterator[Complaint]:
        for one in self._parts:
            if problem := one.problem(self._now_ns) if isinstance(one, Sensor) else one.problem(is_tick):
                yield Complaint(problem.kind, f"{one.name}: {problem.detail}")

    def _report(self, signals: tuple[float, ...], now_ns: int) -> Report:
        is_due, before_ns = now_ns >= self._tick_ns, self._ticked_ns
        problems = self._fault = list(self._problems(is_due))
        # The outputs were not asked before an early report, so they may have changed at its very end.
        changes_ns = [one.changed_ns for one in self.outputs if one.changed_ns is not None] if is_due else [now_ns]
        slots = 1 + int((now_ns - self._tick_ns) // self._period_ns) if is_due else 1
        self._tick, self._ticked_ns = self._tick + slots, now_ns
        self._tick_ns = (self._tick_ns if is_due else now_ns) + slots * self._period_ns
        self._audit_ns = self._tick_ns - min(ANSWER_NS, self._period_ns / 2)
        for output in self.outputs:
            output.begin_period()
        if problems:
            detail = "; ".join(problem.detail for problem in problems)
            raise BadReportError(problems[0].kind, detail, Glimpse(signals, (0, self._tick)))
        self._has_reported = True
        values = tuple(output.value or 0.0 for output in self.outputs)
        lag_us = max(1.0, (max(changes_ns) - before_ns) / 1e3) if changes_ns else 0.0
        interval_us = (now_ns - before_ns) / 1e3
        return Report(0, self._tick, interval_us, signals, values, command=self._answered, lag_us=lag_us)
