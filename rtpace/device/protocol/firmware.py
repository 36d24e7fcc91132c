"""The device's side of the protocol: which command is in force, and what the next report must say."""

from rtpace.device.adapter import Command, End, Report, SafeCommand


class Firmware:
    """Times are microseconds on the device's own clock. Call `expire` often, and always before `report`."""

    def __init__(self, power_up: int, actions: int, safe_action: int, now_us: int) -> None:
        self.action = safe_action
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
        if not is_current or command.action >= self._actions or now_us >= self._deadline_us(command):
            return
        self._awaits_answer, self._round_trip_us = False, now_us - self._tick_us
        self.episode += command.reset
        if command.at_next_tick:
            self._pending = command
        else:
            self._switch(command.action, command.tick, now_us)
            self._expires_us = self._deadline_us(command)

    def expire(self, now_us: int) -> None:
        if self._command is not None and now_us >= self._expires_us:
            self._switch(self._safe_action, None, now_us)

    def report(
        self, now_us: int, signals: tuple[float, ...], reward: float | None, end: End | None = None, ready: bool = True
    ) -> Report:
        """The tick: the signals have just been measured."""
        if (pending := self._pending) and now_us < self._deadline_us(pending):
            self.action, self._command, self._expires_us = pending.action, pending.tick, self._deadline_us(pending)
        self.tick += 1
        interval_us = now_us - self._tick_us
        report = Report(self._power_up, self.tick, interval_us, signals, self.action, reward, self.episode, end, ready)
        report = report._replace(command=self._command, lag_us=self._lag_us, round_trip_us=self._round_trip_us)
        self._tick_us, self._awaits_answer = now_us, True
        self._pending, self._lag_us, self._round_trip_us = None, 0, None
        return report

    def _deadline_us(self, command: Command) -> int:
        return self._tick_us + 1000 * command.expiry_ms

    def _switch(self, action: int, command: int | None, now_us: int) -> None:
        if action != self.action:
            self.action, self._lag_us = action, max(1, now_us - self._tick_us)
        self._command = command
