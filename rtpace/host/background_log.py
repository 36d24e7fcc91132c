"""The one writer to stderr while plants are controlled. It is a thread, so that a full pipe never holds up a tick."""

import contextlib
import logging
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator

from rtpace.host.faults import LOG_INTERVAL_S, log

MAX_WAITING_LINES = 1000
STDERR = 2

_LAST_LINE_TIMEOUT_S = 1.0


class _Queueing(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.lines: queue.Queue[str | None] = queue.Queue(MAX_WAITING_LINES)

    def emit(self, record: logging.LogRecord) -> None:
        self.put(self.format(record))

    def put(self, line: str | None) -> None:
        with contextlib.suppress(queue.Full):
            self.lines.put_nowait(line)


@contextlib.contextmanager
def background_log(progress_line: Callable[[], str] = str, every_s: float = LOG_INTERVAL_S) -> Iterator[None]:
    """Writes the log. Every so often, and last of all, it also writes what `progress_line` gives, if anything."""
    handler = _Queueing()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))

    def write_lines() -> None:
        while True:
            due_s = time.monotonic() + every_s
            with contextlib.suppress(queue.Empty):
                while (line := handler.lines.get(timeout=max(due_s - time.monotonic(), 0))) is not None:
                    _write(line)
                return _write(progress_line())
            _write(progress_line())

    writer = threading.Thread(target=write_lines, name="log", daemon=True)
    writer.start()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        handler.put(None)
        writer.join(_LAST_LINE_TIMEOUT_S)


def _write(line: str) -> None:
    """Not through sys.stderr: a thread stuck in it would hold its lock when the interpreter exits."""
    if line:
        with contextlib.suppress(OSError):  # a closed log is no reason to end a run
            os.write(STDERR, f"{line}\n".encode(errors="replace"))
