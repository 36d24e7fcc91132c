"""Keeps a journal and a prior small, however long the log is."""

import numpy as np

from rtpace.core.arrays import Flags, Records
from rtpace.core.automatic.tuner import MAX_KEPT_BYTES
from rtpace.core.automatic.tuning import tuned_rule
from rtpace.core.learner import Learner, fed_learner
from rtpace.core.record import Header


class Sieve:
    """Passes the first samples, up to where an automatic rule is settled, and then those that change a learner.

    A sample that no unit takes has no effect at all, so leaving it out gives the same learner.
    """

    def __init__(self, header: Header) -> None:
        self.room = -(-MAX_KEPT_BYTES // header.layout.dtype.itemsize)
        """How many more samples pass without a test."""
        self._header = header
        self._first = bytearray()
        self._learner: Learner | None = None
        self._sequences: dict[int, int] = {}

    def passes(self, records: Records) -> Flags:
        free = min(self.room, len(records))
        self.room -= free
        self._first += records[:free].tobytes()
        passes = np.ones(len(records), bool)
        if free < len(records):
            learner = self._learner = self._learner or self._start_learner()
            learner.ingest(records[free:])
            passes[free:] = learner.samples.kept
        return passes

    def renumbered(self, passed: Records) -> Records:
        """A journal's sequence numbers have no gaps. This changes `passed`."""
        for boot in np.unique(passed["boot"]).tolist():
            own, first = passed["boot"] == boot, self._sequences.get(boot, 0)
            self._sequences[boot] = first + int(own.sum())
            passed["sequence"][own] = np.arange(first, self._sequences[boot])
        return passed

    def _start_learner(self) -> Learner:
        rule, layout = self._header.rule, self._header.layout
        first, self._first = layout.records(memoryview(self._first)), bytearray()
        rule = tuned_rule(rule, layout, first) if rule.automatic else rule
        return fed_learner(rule, layout, first, np.arange(len(first)))
