"""A controller's journal as the spool of steps that wait for a learner."""

from typing import Self

import numpy as np

from rtpace.core.arrays import Records
from rtpace.core.samples import Source
from rtpace.host.faults import FaultLog
from rtpace.journal.recovery import mark_damaged
from rtpace.journal.store.file import DamagedError
from rtpace.journal.store.journal import Journal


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
        """They have no gap. If the first is not the one that was asked for, the rest cannot be delivered."""
        try:
            steps = self._journal.source_steps(source, start, count)
        except DamagedError as error:
            if count > 1:
                return self.read(source, start, count // 2)
            mark_damaged(self._journal.path)
            self._faults.note("damaged spool", f"control goes on, and the next start salvages it. {error}")
            steps = np.zeros(1, self._journal.header.layout.dtype)
            steps["sequence"] = start + 1  # the outbox then gives up this boot, and goes on with the next
        gaps = np.flatnonzero(np.diff(steps["sequence"]) != 1)
        return steps[: gaps[0] + 1] if len(gaps) else steps
