"""The absolute grid that ticks sit on."""

import math

from rtpace.core.errors import InputError


class TickGrid:
    """Slot n is due n / rate_hz after the start, in exact arithmetic, so rounding never adds up to drift."""

    def __init__(self, rate_hz: float, start_ns: int) -> None:
        if not (math.isfinite(rate_hz) and rate_hz > 0):
            raise InputError(f"the rate must be a positive number of ticks per second, not {rate_hz}")
        self._slots, span_s = float(rate_hz).as_integer_ratio()
        self._span_ns = span_s * 1_000_000_000  # holds exactly that many slots
        self._start_ns = start_ns
        self._next_slot = 0
        self.due_ns = start_ns
        """When the next tick is due."""

    def take(self, now_ns: int) -> tuple[int, int]:
        """Account for a tick at `now_ns`, which is at or after `due_ns`, and return (lateness_ns, missed).

        The tick takes the newest slot that has come, and the ones before it are missed. Lateness counts from the slot
        that was waited for, so a stall shows at its full length.
        """
        lateness_ns = now_ns - self.due_ns
        if lateness_ns < 0:
            raise ValueError(f"a tick came {-lateness_ns} ns before it was due")
        slot = (now_ns - self._start_ns) * self._slots // self._span_ns
        missed = slot - self._next_slot
        self._next_slot = slot + 1
        self.due_ns = self._start_ns - (-self._next_slot * self._span_ns // self._slots)  # rounded up
        return lateness_ns, missed
