"""Notices a plant's code that does not return. It looks at the ticking thread from outside, so a tick pays nothing."""

import contextlib
import threading
import time
from collections.abc import Iterator
from types import FrameType

from rtpace.host.faults import FaultLog
from rtpace.host.stopping import Shutdown
from rtpace.host.user_code import running_under
from rtpace.runtime.plants.simulation import Simulations

LEAST_PATIENCE_S = 3.0
PATIENCE_PERIODS = 2
LOOK_EVERY_S = 0.5


class Stalls:
    def __init__(self, shutdown: Shutdown, faults: FaultLog) -> None:
        self.hung = ""
        """Which code hangs, in words."""
        self._shutdown = shutdown
        self._faults = faults

    @contextlib.contextmanager
    def watching(self, period_s: float = 0.0) -> Iterator[None]:
        """Enter it on the thread that ticks. Code that hangs is named, and a request to stop breaks into it."""
        leaving = threading.Event()
        arguments = threading.get_ident(), max(LEAST_PATIENCE_S, PATIENCE_PERIODS * period_s), leaving
        threading.Thread(target=self._watch, args=arguments, name="stalls", daemon=True).start()
        try:
            yield
        finally:
            leaving.set()

    def _watch(self, thread: int, patience_s: float, leaving: threading.Event) -> None:
        last_tick: FrameType | None = None
        since_s = 0.0
        while not leaving.wait(LOOK_EVERY_S):
            tick, code = running_under(thread, Simulations.attempt)
            if tick is not last_tick:
                last_tick, since_s = tick, time.monotonic()
            is_hung = tick is not None and time.monotonic() - since_s >= patience_s
            self.hung = f"hung in {code or 'a tick'}" if is_hung else ""
            self._faults.track("hung code", is_hung, f"{code or 'a tick'} has not returned for {patience_s:g} s")
            if tick and is_hung and self._shutdown.requested:
                self._shutdown.break_into(tick)
        self.hung = ""
