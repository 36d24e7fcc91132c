"""A controller's journal as the spool of steps that wait for a learner."""

from typing import Self

from rtpace.core.arrays import Records
from rtpace.core.samples import Source
from rtpace.io.faults import FaultLog
from rtpace.io.journal import Journal


class Spool:
    """Reads on a connection of its own, so that it never waits for the writer."""

    def __init__(self, journal: Journal, faults: FaultLog) -> None:
        self._journal = Journal(journal.path)
        self._faults = faults

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._journal.close()

    def read(self, source: Source, start: int, count: int) -> Records:
        return self._journal.source_steps(source, start, count)
