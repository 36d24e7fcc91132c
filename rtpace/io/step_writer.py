"""Journals steps from a thread, so that a slow disk never holds up a tick."""

import threading
from collections import deque
from typing import Self

from rtpace.core.errors import RtpaceError
from rtpace.io.journal import Journal

MAX_WAITING_BYTES = 128 * 2**20
COMMIT_EVERY_S = 0.1


class StepWriter:
    """Has the journal to itself between entering and leaving. Leaving writes what is left."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._waiting: deque[bytes] = deque()
        self._limit = MAX_WAITING_BYTES // journal.header.layout.dtype.itemsize
        self._leaving = threading.Event()
        self._failure: RtpaceError | None = None
        self._thread = threading.Thread(target=self._write, name="journal")

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._leaving.set()
        self._thread.join()
        if self._failure and error_type is None:
            raise self._failure

    def add(self, sample: bytes) -> None:
        self._waiting.append(sample)
        if self._failure:
            raise self._failure
        if len(self._waiting) > self._limit:
            raise RtpaceError(f"the disk is {self._limit:,} steps behind, which is the limit: lower the rate")

    def _write(self) -> None:
        is_last = False
        try:
            while not is_last:
                is_last = self._leaving.wait(COMMIT_EVERY_S)
                if packed := b"".join([self._waiting.popleft() for _ in range(len(self._waiting))]):
                    self._journal.add_steps(self._journal.header.layout.records(packed))
        except RtpaceError as error:
            self._failure = error
