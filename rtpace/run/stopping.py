"""Turns Ctrl-C and SIGTERM into a request that the drivers notice between steps."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType


class Stop:
    def __init__(self) -> None:
        self.requested = False
        self.at_once = False
        """While set, a signal raises KeyboardInterrupt. For work that loses nothing when it is cut short."""

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        self.requested = True
        if self.at_once:
            self.at_once = False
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
