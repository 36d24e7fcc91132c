"""Turns Ctrl-C and SIGTERM into a request that the drivers notice between steps."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Iterator
from types import FrameType

INSIST_AFTER_S = 2.0
"""A second signal this long after the first raises KeyboardInterrupt, the way out of a plant that hangs."""


class Stop:
    def __init__(self) -> None:
        self._insist_from_s = math.inf
        self.requested = False
        self.at_once = False
        """While set, a signal raises KeyboardInterrupt. For work that loses nothing when it is cut short."""

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        now_s = time.monotonic()
        self.requested = True
        self._insist_from_s = min(self._insist_from_s, now_s + INSIST_AFTER_S)
        if self.at_once or now_s >= self._insist_from_s:
            self.at_once, self._insist_from_s = False, now_s + INSIST_AFTER_S
            raise KeyboardInterrupt


@contextlib.contextmanager
def stop_on_signals() -> Iterator[Stop]:
    stop = Stop()
    with contextlib.ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # respect nohup
                    restore.callback(signal.signal, number, signal.signal(number, stop._on_signal))
        yield stop
