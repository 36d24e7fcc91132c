"""Journals steps from a thread, so that a slow disk never holds up a tick."""

import contextlib
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, Self

from rtpace.core.errors import RtpaceError
from rtpace.core.samples import Source
from rtpace.journal.store.file import BusyError
from rtpace.journal.store.format import Intake
from rtpace.journal.store.journal import Journal
from rtpace.journal.store.relay import Relay

MAX_WAITING_BYTES = 128 * 2**20
COMMIT_EVERY_S = 0.1
TRIM_ABOVE = 0.8
"""Of the journal's limit."""
ROOM_BELOW = 0.9

_TRIM_STEPS = 2048


class StepWriter:
    """Has the journal to itself between entering and leaving. Leaving writes what is left."""

    def __init__(self, journal: Journal, max_bytes: int, every_s: float = 0.0) -> None:
        self._every_s = max(every_s, COMMIT_EVERY_S)
        self.used_bytes = journal.used_bytes()
        self.full = self.used_bytes >= max_bytes
        self.expendable: Mapping[Source, int] = {}
        """How many of each source's first steps may be deleted to make room. Replace it; never change it."""
        self.relays: Sequence[Relay] = ()
        """Of learners whose schedules go into this journal too."""
        self._journal = journal
        self._max_bytes = max_bytes
        self._waiting: deque[bytes] = deque()
        self._facts: dict[str, tuple[Any, bool]] = {}
        self._trimmed: dict[Source, int] = {}
        self._limit = MAX_WAITING_BYTES // journal.header.layout.dtype.itemsize
        self._leaving = False
        self._urgent = threading.Event()
        self._failure: RtpaceError | None = None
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

    def add(self, sample: bytes) -> None:
        self._waiting.append(sample)

    def set_fact(self, name: str, value: Any, *, durable: bool = False) -> None:
        """It is written no later than the steps that are added after it. The value must not change afterwards."""
        _, was_durable = self._facts.get(name, (None, False))
        self._facts[name] = value, durable or was_durable
        if durable:
            self._urgent.set()

    def raise_if_failed(self) -> None:
        if self._failure:
            raise self._failure
        if len(self._waiting) > self._limit:
            raise RtpaceError(f"the disk is {self._limit:,} steps behind, which is the limit: lower the rate")

    def _write(self) -> None:
        is_last = False
        try:
            while not is_last:
                self._urgent.wait(self._every_s)
                self._urgent.clear()
                is_last = self._leaving
                samples = [self._waiting.popleft() for _ in range(len(self._waiting))]
                facts = dict(self._facts.popitem() for _ in range(len(self._facts)))
                for relay in self.relays:
                    relay.receive()
                intakes = [intake for relay in self.relays if (intake := relay.take(self._waiting.copy()))]
                while not self._commit(samples, facts, intakes):
                    if self._leaving:
                        raise RtpaceError(f"cannot write {self._journal.path}: another program keeps it locked")
                if samples or facts or intakes or self.used_bytes > TRIM_ABOVE * self._max_bytes:
                    self.used_bytes = self._journal.used_bytes()
                self.full = self.used_bytes >= self._max_bytes * (ROOM_BELOW if self.full else 1)
        except RtpaceError as error:
            self._failure = error

    def _commit(self, samples: list[bytes], facts: dict[str, tuple[Any, bool]], intakes: list[Intake]) -> bool:
        """False if some other program has taken SQLite's lock. Steps wait in memory meanwhile."""
        journal = self._journal
        try:
            if samples or facts or intakes:
                with journal.writing(durable=any(durable for _, durable in facts.values())):
                    for name, (value, _) in facts.items():
                        journal.set_fact(name, value)
                    journal.add_steps(journal.header.layout.records(b"".join(samples)))
                    for intake in intakes:
                        journal.add_intake(intake)
        except BusyError:
            return False
        if self.used_bytes > TRIM_ABOVE * self._max_bytes:
            with contextlib.suppress(BusyError):
                self._trim(2 * len(samples) + _TRIM_STEPS)
        return True

    def _trim(self, about: int) -> None:
        """Delete from the oldest boot. A source's last step stays, as the record of how far it came."""
        ends = {source: end - 1 for source, end in self.expendable.items() if end - 1 > self._trimmed.get(source, 0)}
        oldest = min((boot for _, boot in ends), default=None)
        sources = [source for source in ends if source[1] == oldest]
        if sources:
            self._trimmed |= self._journal.delete_steps({s: ends[s] for s in sources}, about // len(sources) + 1)
