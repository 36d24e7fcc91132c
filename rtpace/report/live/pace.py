"""Keeps recurring work to a share of one core."""

import contextlib
import time
from collections.abc import Iterator


class Pace:
    def __init__(self, every_s: float, share: float) -> None:
        self._every_s, self._share = every_s, share
        self._due_at_s = 0.0

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._due_at_s

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        started_s, used_s = time.monotonic(), time.thread_time()
        try:
            yield
        finally:
            self._due_at_s = started_s + max(self._every_s, (time.thread_time() - used_s) / self._share)
