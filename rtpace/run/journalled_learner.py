"""A learner that writes down its schedule. Real time, virtual time and replay all drive one."""

import numpy as np

from rtpace.core.arrays import Flags, Records
from rtpace.core.automatic.tuner import Tuner
from rtpace.core.learner import UNTIL_CONVERGED, Learner
from rtpace.core.messages import Publication, Snapshot
from rtpace.io.journal import Journal
from rtpace.measure.delay import DelayCounter


class JournalledLearner:
    def __init__(self, journal: Journal, index: int, writes_steps: bool = False) -> None:
        header = journal.header
        self.core = Learner(header.rule, header.layout)
        self.tuner = Tuner(header.rule, header.layout)
        self.index = index
        self.delay = DelayCounter(index, header.learners)
        self._journal = journal
        self._writes_steps = writes_steps
        self._samples: list[bytes] = []
        self._updating: list[Flags] = []
        self._publications: list[Publication] = []

    def ingest(self, packed: bytes) -> None:
        records: Records = self.core.layout.records(packed)
        updating = self.core.ingest(records)
        self.tuner.add(records)
        self.delay.add(records, updating, self.core.published + 1)
        self._samples.append(packed)
        self._updating.append(updating)

    def publish(self, work_budget: int = UNTIL_CONVERGED) -> Snapshot:
        snapshot, publication = self.core.publish(work_budget)
        self._publications.append(publication)
        return snapshot

    def commit(self) -> None:
        """Write all that happened since the last commit, in one transaction."""
        if self._samples or self._publications:
            records = self.core.layout.records(b"".join(self._samples))
            updating = np.concatenate([np.empty(0, bool), *self._updating])
            position = self.core.processed - len(records)
            self._journal.add_intake(self.index, position, records, updating, self._publications, self._writes_steps)
            self._samples, self._updating, self._publications = [], [], []
