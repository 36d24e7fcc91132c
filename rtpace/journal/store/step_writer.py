"""Journals steps from a thread, so that a slow disk never holds up a tick."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Self

from rtpace.core.errors import RtpaceError
from rtpace.journal.store.frames import Batch
from rtpace.journal.store.journal import Journal
from rtpace.journal.store.quota import IsDoneWith, Quota
from rtpace.journal.store.relay import Relay

MAX_WAITING_BYTES = 128 * 2**20
COMMIT_EVERY_S = 0.1
TEND_EVERY_S = 0.5


class StepWriter:
    """Has the journal to itself between entering and leaving. Leaving writes what is left."""

    def __init__(self, journal: Journal, done_with: Callable[[], IsDoneWith], every_s: float = 0.0) -> None:
        """`done_with` is as for `Quota.tend`, and is called on the thread."""
        self.quota = Quota(journal, journal.header.config.journal)
        self.relays: Sequence[Relay] = ()
        """Of learners whose schedules go into this journal too."""
        self._journal, self._done_with = journal, done_with
        self._every_s = max(every_s, COMMIT_EVERY_S)
        self._waiting: deque[bytes] = deque()
        self._facts: dict[str, tuple[Any, bool]] = {}
        self._record_bytes = journal.header.layout.dtype.itemsize
        self._added_bytes = self._taken_bytes = 0
        self._leaving = False
        self._urgent = threading.Event()
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._write, name="journal")

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._leaving = True
        self._urgent.set()
        self._thread.join()
        if error_type is None:
            self.raise_if_failed()

    def add(self, samples: bytes) -> None:
        self._waiting.append(samples)
        self._added_bytes += len(samples)

    def set_fact(self, name: str, value: Any, *, durable: bool = False) -> None:
        """It is written no later than the steps that are added after it. The value must not change afterwards."""
        _, was_durable = self._facts.get(name, (None, False))
        self._facts[name] = value, durable or was_durable
        if durable:
            self._urgent.set()

    def raise_if_failed(self) -> None:
        if self._failure:
            raise self._failure
        if self._added_bytes - self._taken_bytes > MAX_WAITING_BYTES:
            limit = MAX_WAITING_BYTES // self._record_bytes
            raise RtpaceError(f"the disk is {limit:,} steps behind, which is the limit: lower the rate")

    def _write(self) -> None:
        is_last, tend_at_s = False, 0.0
        try:
            while not is_last:
                self._urgent.wait(self._every_s)
                self._urgent.clear()
                is_last = self._leaving
                self._commit()
                if time.monotonic() >= tend_at_s:
                    tend_at_s = time.monotonic() + TEND_EVERY_S
                    self.quota.tend(self._done_with)
        except Exception as error:  # a thread that ended unseen would lose every later step and stop
            self._failure = error

    def _commit(self) -> None:
        steps = b"".join([self._waiting.popleft() for _ in range(len(self._waiting))])
        self._taken_bytes += len(steps)
        facts = dict(self._facts.popitem() for _ in range(len(self._facts)))
        batches = [Batch(steps=steps), *(Batch.of_fact(name, value) for name, (value, _) in facts.items())]
        for relay in self.relays:
            relay.receive()
        unwritten = b"".join(self._waiting.copy())
        batches += [relay.take(unwritten, self._record_bytes) for relay in self.relays]
        if (batch := Batch.joined(batches)).size:
            self._journal.append(batch, any(durable for _, durable in facts.values()))
