"""A learner that writes down its schedule. Real time, virtual time and replay all drive one."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rtpace.core.arrays import Flags, Records
from rtpace.core.messages import Publication, Snapshot
from rtpace.journal.pinning import write_pinned
from rtpace.journal.store.format import Intake, StepRows
from rtpace.journal.store.journal import Journal
from rtpace.learners.pac.learner import UNTIL_CONVERGED, Learner, fed_in_slices
from rtpace.learners.pac.phases import Phase, Phases
from rtpace.measure.delay import DelayCounter

_RELAY_POLL_S = 0.02


class JournalledLearner:
    def __init__(self, journal: Journal, index: int, writes_steps: bool = False) -> None:
        header = journal.header
        self.core = Learner(header.rule, header.layout)
        configured = replace(header, rule=journal.configured_rule())
        self.tuner = Phases(configured, self.core, self.history_slices, header.config["phases"]["explore_steps"])
        self.index = index
        self.delay = DelayCounter(index, header.learners)
        self.journal = journal
        self.resumed_at = 0
        self._rows = StepRows(header.layout)
        self._writes_steps = writes_steps
        self._samples: list[bytes] = []
        self._updating: list[Flags] = []
        self._publications: list[Publication] = []

    def resume(self, on_progress: Callable[[int], None] = lambda samples: None) -> None:
        """Learn the journal's samples again, as a new epoch, and then those of its steps that were never processed."""
        journal, core, tuner = self.journal, self.core, self.tuner
        count, self.resumed_at = journal.position(self.index)
        rules = journal.rules(self.index)
        tuner.resume(count)
        tuner.ordered = journal.fact("phase")
        tuner.exploring_rule = next(rule for rule in reversed(rules) if not rule.frozen)

        def read(start: int, stop: int) -> Records:
            on_progress(start)
            records = journal.processed_steps(self.index, start, stop)
            tuner.add(records)
            return records

        if count or rules != [core.rule]:
            core.rule = rules[-1]
            rebuilt = fed_in_slices(core.rule, core.layout, count, read)
            core.processed, core.includes, core.published = count, rebuilt.includes, self.resumed_at
            core.revise(rebuilt)
            self.publish()
        for records in journal.steps_after(core.includes):
            on_progress(core.processed)
            self.ingest(records.tobytes())
            self.commit()
        tuner.revise_if_due(core)
        if core.update:
            self.publish()
        self.commit()

    def order(self, phase: Phase) -> None:
        self.journal.set_durable_fact("phase", phase)
        self.tuner.ordered = phase

    def history_slices(self) -> Callable[[int, int], Records]:
        """For any thread: reads the samples ingested so far, from `start` to `stop` in their order."""
        layout, unwritten = self.core.layout, self.core.layout.records(b"".join(self._samples))
        written = self.core.processed - len(unwritten)

        def read(start: int, stop: int) -> Records:
            packed = unwritten[max(start - written, 0) : max(stop - written, 0)].tobytes()
            if start < min(stop, written):
                with Journal(self.journal.path) as journal:
                    while journal.position(self.index)[0] < min(stop, written):  # they are still in a relay
                        time.sleep(_RELAY_POLL_S)
                    packed = journal.processed_steps(self.index, start, min(stop, written)).tobytes() + packed
            return layout.records(packed)

        return read

    def ingest(self, packed: bytes) -> None:
        packed = self._rows.without_negative_zeros(packed)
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
            intake = Intake.of(self.index, position, records, updating, self._publications)
            self.journal.add_intake(intake, records if self._writes_steps else None)
            rules = [line.rule for line in self._publications if line.rule and self.index == 0]
            self._samples, self._updating, self._publications = [], [], []
            for rule in rules:
                write_pinned(self.journal.path.parent, self.journal.header, rule)
