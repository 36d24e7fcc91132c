"""The thread that runs a device's functions, so that the loop goes on obeying limits and orders whatever they do."""

import asyncio
import contextlib
import queue
import threading
from collections.abc import Callable
from typing import Any

from rtpace.device.adapter import BadReportError
from rtpace.device.supervision.backlog import Call
from rtpace.host.user_code import failure, running_under

_Waiting = tuple[Call, Callable[[Any], None], asyncio.AbstractEventLoop]


def outcome_of(call: Call) -> Any:
    """Its result, or a BadReportError."""
    try:
        return call.run()
    except BadReportError as error:
        return error
    except BaseException as error:
        return BadReportError("bad state", str(failure(call.name, error)))


class CodeThread:
    """One for the process, so the user's functions never run side by side. Each device has one call in it at most."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[_Waiting | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None

    def start(self, call: Call, finish: Callable[[Any], None]) -> None:
        """`finish` gets the outcome, on the loop."""
        self._calls.put((call, finish, asyncio.get_running_loop()))
        if self._thread is None:  # a daemon, since code that hangs must not keep the process from ending
            self._thread = threading.Thread(target=self._work, name="user code", daemon=True)
            self._thread.start()

    @property
    def position(self) -> str:
        """Where in the user's code it is."""
        return running_under(self._thread.ident, outcome_of)[1] if self._thread and self._thread.ident else ""

    def close(self) -> None:
        self._calls.put(None)

    def _work(self) -> None:
        while waiting := self._calls.get():
            call, finish, loop = waiting
            outcome = outcome_of(call)
            with contextlib.suppress(RuntimeError):  # the loop has ended meanwhile
                loop.call_soon_threadsafe(finish, outcome)
