"""When to revise a learner's rule, and the samples that this needs."""

from collections.abc import Callable

import numpy as np

from rtpace.core.arrays import Records
from rtpace.core.samples import Layout
from rtpace.learners.pac.learner import Learner, fed_learner
from rtpace.learners.pac.rule import Rule
from rtpace.learners.pac.tuning import tuned_rule

FIRST_SAMPLES = 200
GROWTH = 1.5
"""Revisions come this factor apart, so together they cost three times the last one."""
MAX_KEPT_BYTES = 64 * 2**20
"""Of samples. Past it the rule stays as it is, and the samples are let go."""


class Tuner:
    """Show it all that a learner ingests. When it is `due`, run the job from `start`, and give `finish` the result.

    With a rule that leaves nothing open, it keeps nothing and is never due.
    """

    def __init__(self, rule: Rule, layout: Layout) -> None:
        self._start_rule = rule
        self._layout = layout
        self._kept = bytearray()
        self._open = bool(rule.automatic)
        self._busy = False
        self._due_at = FIRST_SAMPLES

    def resume(self, processed: int) -> None:
        """Call this first for a learner that restarts with so many samples."""
        self._open &= processed * self._layout.dtype.itemsize < MAX_KEPT_BYTES

    def add(self, records: Records) -> None:
        if self._open or self._busy:
            self._kept += records.tobytes()

    @property
    def due(self) -> bool:
        count = len(self._kept) // self._layout.dtype.itemsize
        return self._open and not self._busy and (count >= self._due_at or len(self._kept) >= MAX_KEPT_BYTES)

    def start(self) -> Callable[[], Learner]:
        """The job shares nothing with the learner or the tuner, so it can run on another thread while they go on."""
        records = self._layout.records(bytes(self._kept))
        self._busy, self._open = True, len(self._kept) < MAX_KEPT_BYTES
        self._due_at = int(GROWTH * len(records))

        def job() -> Learner:
            rule = tuned_rule(self._start_rule, self._layout, records)
            return fed_learner(rule, self._layout, records, np.arange(len(records)))

        return job

    def finish(self, rebuilt: Learner, learner: Learner) -> None:
        """Start the learner's new epoch. Publish next, before it ingests anything else."""
        rebuilt.ingest(self._layout.records(bytes(self._kept[rebuilt.processed * self._layout.dtype.itemsize :])))
        learner.revise(rebuilt)
        self._busy = False
        if not self._open:
            self._kept = bytearray()

    def revise_if_due(self, learner: Learner) -> None:
        """All of a revision at once, for a driver with no clock."""
        if self.due:
            self.finish(self.start()(), learner)
