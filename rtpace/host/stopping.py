"""Turns Ctrl-C and SIGTERM into a request that the drivers notice between steps."""

import math
import signal
import threading
import time
import traceback
from types import FrameType
from typing import Any, Self

INSIST_AFTER_S = 2.0
"""A second signal this long after the first raises KeyboardInterrupt, the way out of any long wait."""


class Hung(BaseException):
    """Raised within the user's code that does not return. No `except Exception` of a retry loop swallows it."""


class Shutdown:
    def __init__(self) -> None:
        self._insist_from_s = math.inf
        self._hung: FrameType | None = None
        self._earlier_handlers: dict[int, Any] = {}
        self.requested = False
        self.at_once = False
        """While set, a signal raises KeyboardInterrupt. For work that loses nothing when it is cut short."""

    def break_into(self, hung: FrameType) -> None:
        """From another thread: raise Hung in the main one, if it is still within this frame."""
        if signal.SIGTERM in self._earlier_handlers and (main := threading.main_thread().ident):
            self._hung = hung
            signal.pthread_kill(main, signal.SIGTERM)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if hung := self._hung:
            self._hung = None
            if any(outer is hung for outer, _ in traceback.walk_stack(frame)):
                raise Hung
            return
        now_s = time.monotonic()
        self.requested = True
        self._insist_from_s = min(self._insist_from_s, now_s + INSIST_AFTER_S)
        if self.at_once or now_s >= self._insist_from_s:
            self.at_once, self._insist_from_s = False, now_s + INSIST_AFTER_S
            raise KeyboardInterrupt

    def __enter__(self) -> Self:
        """Signals are handled from here on, if this is the main thread."""
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # respect nohup
                    self._earlier_handlers[number] = signal.signal(number, self._on_signal)
        return self

    def __exit__(self, *_: object) -> None:
        while self._earlier_handlers:
            signal.signal(*self._earlier_handlers.popitem())
