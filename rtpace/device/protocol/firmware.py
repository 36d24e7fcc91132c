"""The device's side of the protocol: which command is in force, and what the next report must say."""

from collections.abc import Mapping

from rtpace.config.outputs import OutputRules, Outputs
from rtpace.core.actions import Action
from rtpace.device.adapter import Command, End, Report, SafeCommand


class Firmware:
    """Times are microseconds on the device's own clock. Call `expire` often, and always before `report`."""

    def __init__(self, power_up: int, actions: int, safe_action: Action, now_us: int) -> None:
        self.action: Action = safe_action
        self.episode = 0
        """Goes up when a reset is asked for. The owner carries the reset out."""
        self.tick = -1
        self._power_up = power_up
        self._actions = actions
        self._safe_action = safe_action
        self._tick_us = now_us
        self._awaits_answer = False
        self._command: int | None = None
        self._pending: Command | None = None
        self._expires_us = 0
        self._lag_us = 0
        self._round_trip_us: int | None = None

    def receive(self, command: Command | SafeCommand, now_us: int) -> None:
        self.expire(now_us)
        if isinstance(command, SafeCommand):
            self._awaits_answer, self._pending = False, None
            self._switch(self._safe_action, None, now_us)
            return
        is_current = self._awaits_answer and (command.power_up, command.tick) == (self._power_up, self.tick)
        if not is_current or not self._knows(command.action) or now_us >= self._deadline_us(command):
            return
        self._awaits_answer, self._round_trip_us = False, now_us - self._tick_us
        self.episode += command.reset
        if command.at_next_tick:
            self._pending = command
        else:
            self._switch(self._reached(command), command.tick, now_us)
            self._expires_us = self._deadline_us(command)

    def expire(self, now_us: int) -> None:
        if self._command is not None and now_us >= self._expires_us:
            self._switch(self._safe_action, None, now_us)

    def report(
        self, now_us: int, signals: tuple[float, ...], reward: float | None, end: End | None = None, ready: bool = True
    ) -> Report:
        """The tick: the signals have just been measured."""
        if (pending := self._pending) and now_us < self._deadline_us(pending):
            self.action = self._reached(pending)
            self._command, self._expires_us = pending.tick, self._deadline_us(pending)
        self.tick += 1
        interval_us = now_us - self._tick_us
        report = Report(self._power_up, self.tick, interval_us, signals, self.action, reward, self.episode, end, ready)
        report = report._replace(command=self._command, lag_us=self._lag_us, round_trip_us=self._round_trip_us)
        self._tick_us, self._awaits_answer = now_us, True
        self._pending, self._lag_us, self._round_trip_us = None, 0, None
        return report

    def _knows(self, action: Action) -> bool:
        return isinstance(action, int) and action < self._actions

    def _reached(self, command: Command) -> Action:
        return command.action

    def _deadline_us(self, command: Command) -> int:
        return self._tick_us + 1000 * command.expiry_ms

    def _switch(self, action: Action, command: int | None, now_us: int) -> None:
        if action != self.action:
            self.action, self._lag_us = action, max(1, now_us - self._tick_us)
        self._command = command


class OutputFirmware(Firmware):
    """Version 2: an action is a value for each output."""

    def __init__(self, power_up: int, outputs: Mapping[str, OutputRules], period_s: float, now_us: int) -> None:
        self._declared = tuple(outputs.values())
        self._outputs = Outputs.of(list(outputs), self._declared, period_s)
        super().__init__(power_up, len(outputs), tuple(one.safe for one in self._declared), now_us)

    def report(
        self, now_us: int, signals: tuple[float, ...], reward: float | None, end: End | None = None, ready: bool = True
    ) -> Report:
        return super().report(now_us, signals, reward, end, ready)._replace(outputs=self._declared)

    def _knows(self, action: Action) -> bool:
        return isinstance(action, tuple) and len(action) == self._actions

    def _reached(self, command: Command) -> Action:
        return self._outputs.towards(command.action, command.action if command.jump else self.action)
