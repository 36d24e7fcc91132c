"""A controller's journal as the spool of steps that wait for a learner."""

import numpy as np

from rtpace.core.arrays import Records
from rtpace.core.samples import Source
from rtpace.host.faults import FaultLog
from rtpace.journal.recovery import mark_damaged
from rtpace.journal.store.file import DamagedError
from rtpace.journal.store.journal import Journal

READ_STRETCHES = 2
"""With more, each plant's read would unpack them all again. With one, a read at its end would get a single step."""


def read_spool(journal: Journal, faults: FaultLog, source: Source, start: int, count: int) -> Records:
    """They have no gap. If the first is not the one that was asked for, the rest cannot be delivered."""
    try:
        steps = journal.source_steps(source, start, count, READ_STRETCHES)
    except DamagedError as error:
        if count > 1:  # the damage may lie in the next stretch
            return read_spool(journal, faults, source, start, count // 2)
        mark_damaged(journal.path)
        faults.note("damaged spool", f"control goes on, and the next start salvages it. {error}")
        steps = np.zeros(1, journal.header.layout.dtype)
        steps["sequence"] = start + 1  # the outbox then gives up this boot, and goes on with the next
    gaps = np.flatnonzero(np.diff(steps["sequence"]) != 1)
    return steps[: gaps[0] + 1] if len(gaps) else steps
