"""A learner that writes down its schedule. Real time, virtual time and replay all drive one."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from rtpace.config.rig import reward_for_learner
from rtpace.config.setup import Setup
from rtpace.core.arrays import Flags, Records
from rtpace.core.learner import UNTIL_CONVERGED
from rtpace.core.snapshot import ORDERED_PHASES, Publication, Snapshot
from rtpace.journal.pinning import write_pinned
from rtpace.journal.store.format import Intake, StepRows
from rtpace.journal.store.journal import Journal
from rtpace.learners.publisher import Publisher, built
from rtpace.learners.revisions import Revisions
from rtpace.measure.delay import DelayTotal
from rtpace.measure.phases import Settling, settles
from rtpace.measure.record import epoch_to_rebuild

_POLICIES_AT_ONCE = 256


class JournalledLearner:
    def __init__(self, journal: Journal, index: int, writes_steps: bool = False, setup: Setup | None = None) -> None:
        """The journal's configuration is this process's own, so its code may be loaded, unless a `setup` brings it."""
        header = journal.header
        if setup is None:
            reward = reward_for_learner(header.config, Path(header.config_folder))
        else:
            reward = reward_for_learner(setup.config, setup.folder, setup.stations[0].plant)
        self.publisher = Publisher(replace(header.task, reward=reward), header.epoch)
        self.settling = Settling(header) if settles(journal.configured_epoch().recipe) else None
        """As of the last commit."""
        explore_steps = header.config.phases.explore_steps
        self.revisions = Revisions(self.publisher, journal.configured_epoch(), explore_steps)
        self.index = index
        self.journal = journal
        self.resumed_at = 0
        self._layout = header.layout
        self._rows = StepRows(header.layout)
        self._delays = DelayTotal(header, index)
        self._writes_steps = writes_steps
        self._samples: list[bytes] = []
        self._updating: list[Flags] = []
        self._publications: list[Publication] = []

    def resume(self, on_progress: Callable[[int], None] = lambda samples: None) -> None:
        """Learn the journal's samples again, as a new epoch, and then those of its steps that were never processed.

        A stored policy is published as it is. Any plan that is due is left to the caller's slices.
        """
        journal, publisher, revisions = self.journal, self.publisher, self.revisions
        count, self.resumed_at = journal.position(self.index)
        epochs, stored = journal.epochs(self.index), journal.stored_policy(self.index)
        work_budget = 0 if stored else UNTIL_CONVERGED
        if self.settling:
            for after in range(0, self.resumed_at, _POLICIES_AT_ONCE):
                self.settling.add_snapshots(journal.publications(self.index, after, _POLICIES_AT_ONCE))
        for epoch in epochs:
            revisions.follow(epoch)
        revisions.ordered = ORDERED_PHASES.get(journal.fact("phase"))
        revisions.changed_at = journal.fact("changed_at") or 0

        def read(start: int, stop: int) -> Records:
            on_progress(start)
            records = journal.processed_steps(self.index, start, stop)
            revisions.add(records)
            if self.settling:
                self.settling.add_steps(records)
            return records

        if count or epochs != [publisher.epoch]:
            publisher.published = self.resumed_at
            publisher.revise(built(publisher.task, epoch_to_rebuild(publisher.task, epochs), count, read, stored))
            self.publish(work_budget)
        for records in journal.steps_after(publisher.includes):
            on_progress(publisher.processed)
            self.ingest(records.tobytes())
            self.commit()
        self.update(work_budget)
        self.commit()

    def take_up(self, stored: bytes) -> None:
        """Begin with the policy that another run made of the samples that are to come."""
        self.publisher.revise(Publisher(self.publisher.task, self.publisher.epoch, stored))

    def order(self, order: str) -> None:
        """One of `ORDERED_PHASES`."""
        if order == "relearn":
            self.journal.set_durable_fact("changed_at", self.publisher.processed)
            self.revisions.changed_at = self.publisher.processed
        self.journal.set_durable_fact("phase", order)
        self.revisions.ordered = ORDERED_PHASES[order]

    @property
    def delay_steps(self) -> int:
        """Since this process began."""
        return self._delays.total()

    def ingest(self, packed: bytes) -> None:
        packed = self._rows.without_negative_zeros(packed)
        records: Records = self._layout.records(packed)
        updating = self.publisher.ingest(records)
        self.revisions.add(records)
        self._delays.add(packed, updating, self.publisher.published + 1)
        self._samples.append(packed)
        self._updating.append(updating)

    def publish(self, work_budget: int = UNTIL_CONVERGED) -> Snapshot | None:
        """None if the budget ended within a plan that has changed nothing yet."""
        if (news := self.publisher.publish_news(work_budget)) is None:
            return None
        self._publications.append(news[1])
        return news[0]

    def update(self, work_budget: int = UNTIL_CONVERGED) -> Snapshot | None:
        """For a driver with no clock: revise and converge at once. None if there is nothing new."""
        self.revisions.revise_if_due()
        return self.publish(work_budget) if self.publisher.update else None

    def commit(self) -> None:
        """Write all that happened since the last commit, in one transaction."""
        if self._samples or self._publications:
            records = self._layout.records(b"".join(self._samples))
            updating = np.concatenate([np.empty(0, bool), *self._updating])
            position = self.publisher.processed - len(records)
            intake = Intake.of(self.index, position, records, updating, self._publications)
            self.journal.add_intake(intake, records if self._writes_steps else None)
            if self.settling:
                self.settling.add_snapshots(self._publications)
                self.settling.add_steps(records)
            epochs = [line.epoch for line in self._publications if line.epoch and self.index == 0]
            self._samples, self._updating, self._publications = [], [], []
            for epoch in epochs:
                write_pinned(self.journal.path.parent, self.journal.header, epoch)
