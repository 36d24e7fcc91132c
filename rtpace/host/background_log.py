"""The log on stderr, written by a thread, so that a full pipe never holds up a tick."""

import contextlib
import logging
import os
import queue
import threading
from collections.abc import Iterator

from rtpace.host.faults import log

MAX_WAITING_LINES = 1000

_STDERR = 2
_LAST_LINE_TIMEOUT_S = 1.0


class _Queueing(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.lines: queue.Queue[str] = queue.Queue(MAX_WAITING_LINES)

    def emit(self, record: logging.LogRecord) -> None:
        self.put(f"{self.format(record)}\n")

    def put(self, line: str) -> None:
        with contextlib.suppress(queue.Full):
            self.lines.put_nowait(line)


@contextlib.contextmanager
def background_log() -> Iterator[None]:
    handler = _Queueing()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))

    def write_lines() -> None:
        while line := handler.lines.get():
            with contextlib.suppress(OSError):
                os.write(_STDERR, line.encode(errors="replace"))

    writer = threading.Thread(target=write_lines, name="log", daemon=True)
    writer.start()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        handler.put("")
        writer.join(_LAST_LINE_TIMEOUT_S)
