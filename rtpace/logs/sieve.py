"""Keeps a journal and a prior no larger than the learner needs, however long the log is."""

import numpy as np

from rtpace.config.header import Header
from rtpace.core.arrays import Records
from rtpace.core.learner import Learner
from rtpace.learners.publisher import tuned_epoch
from rtpace.learners.screen.suspects import SLICE_ROWS

UNTESTED_BYTES = 64 * 2**20


class Sieve:
    """Collects all of the first samples, and of the rest those that change a learner.

    A sample that is not kept has no effect at all, so under one recipe, leaving it out gives the same learner.
    One that looks at a plant's recent past needs its series unbroken, and gets them all.
    """

    def __init__(self, header: Header) -> None:
        self._header = header
        self._passed = bytearray()
        self._keeps_all = header.epoch.recipe.policy().new_recall() is not None
        self._learner: Learner | None = None
        self._sequences: dict[int, int] = {}

    def add(self, records: Records) -> Records:
        """Returns those that pass, numbered without gaps, as a journal wants them."""
        if self._keeps_all:
            return self._collect(records.copy())
        untested = max(0, UNTESTED_BYTES - len(self._passed)) // records.dtype.itemsize
        passed = self._collect(records[:untested].copy())
        if untested >= len(records):
            return passed
        learner = self._learner = self._learner or self._start_learner()
        learner.ingest(records[untested:])
        kept = records[untested:].copy() if learner.kept is None else records[untested:][learner.kept]
        return np.concatenate([passed, self._collect(kept)], dtype=passed.dtype)

    def finish(self) -> Records:
        """All that passed."""
        self._learner = None
        return self._header.layout.records(memoryview(self._passed))

    def _collect(self, passed: Records) -> Records:
        for boot in np.unique(passed["boot"]).tolist():
            own, first = passed["boot"] == boot, self._sequences.get(boot, 0)
            self._sequences[boot] = first + int(own.sum())
            passed["sequence"][own] = np.arange(first, self._sequences[boot])
        self._passed += passed.tobytes()
        return passed

    def _start_learner(self) -> Learner:
        task, epoch = self._header.task, self._header.epoch
        first = task.layout.records(memoryview(self._passed))
        return fed((tuned_epoch(task, epoch, first) if epoch.recipe.automatic else epoch).recipe.learner(task), first)


def fed(learner: Learner, samples: Records) -> Learner:
    for start in range(0, len(samples), SLICE_ROWS):
        learner.ingest(samples[start : start + SLICE_ROWS])
    return learner
