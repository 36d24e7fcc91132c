"""A learner that writes down its schedule. Real time, virtual time and replay all drive one."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from rtpace.config.rig import reward_for_learner
from rtpace.config.setup import Setup
from rtpace.core.arrays import Flags, Records
from rtpace.core.learner import UNTIL_CONVERGED
from rtpace.core.samples import PRIOR_PLANT
from rtpace.core.snapshot import ORDERED_PHASES, Publication, Snapshot
from rtpace.host.faults import log
from rtpace.host.heap import trim_heap
from rtpace.journal.checkpoints import Checkpoint, Checkpoints, catch_up, reader_of
from rtpace.journal.learned import epoch_to_rebuild, on_stored_steps
from rtpace.journal.pinning import write_pinned
from rtpace.journal.store.frames import Batch
from rtpace.journal.store.journal import Journal
from rtpace.journal.store.quota import RETENTION_PARTS, stretch_bytes
from rtpace.journal.store.stretches import STRETCH_BYTES
from rtpace.journal.store.tally import Mark
from rtpace.journal.streaming.totals import explored_recipe, keep_totals
from rtpace.learners.publisher import Publisher, built
from rtpace.learners.revisions import Revisions
from rtpace.measure.delay import DelayTotal

CHECKPOINT_GAP_S, CHECKPOINT_GAP_BYTES = 10.0, (STRETCH_BYTES, 8 * STRETCH_BYTES)
"""The steps of so long lie between two, within these bounds. Closer ones would take much of a busy learner's time."""

OnProgress = Callable[[int], None]
"""Is told how many samples have been read."""


class JournalledLearner:
    def __init__(self, journal: Journal, index: int, writes_steps: bool = False, setup: Setup | None = None) -> None:
        """The journal's configuration is this process's own, so its code may be loaded, unless a `setup` brings it."""
        header = journal.header
        if setup is None:
            reward = reward_for_learner(header.config, Path(header.config_folder))
        else:
            reward = reward_for_learner(setup.config, setup.folder, setup.stations[0].plant)
        self.index = index
        self.journal = journal
        self.resumed_at = 0
        self.on_commit: Callable[[list[Publication], Records], None] = lambda lines, steps: None
        self._configured = journal.configured_epoch()
        self._begin_with(Publisher(replace(header.task, reward=reward), header.epoch))
        self._checkpoints = Checkpoints(journal, index, self.publisher.task)
        self._saved, self._saved_bytes = Mark(), 0
        self._layout = header.layout
        self._delays = DelayTotal(header, index)
        self._writes_steps = writes_steps
        self._samples: list[bytes] = []
        self._updating: list[bytes] = []
        self._publications: list[Publication] = []
        self._has_unpublished = False
        self._checkpoint_steps = self._steps_between_checkpoints()

    def _begin_with(self, publisher: Publisher) -> None:
        self.publisher, config = publisher, self.journal.header.config
        self.revisions = Revisions(publisher, self._configured, config.phases.explore_steps, config.plant_count)

    def resume(self, on_progress: OnProgress = lambda samples: None) -> None:
        """Go on from the newest sound checkpoint, or else learn the journal again. Then take the steps that wait.

        A stored policy is published as it is. Any plan that is due is left to the caller's slices.
        """
        journal = self.journal
        with journal.still():
            count, self.resumed_at = journal.position(self.index)
            epochs, done = journal.epochs(self.index), dict(journal.tally.learners[self.index].counts)
            checkpoint = self._checkpoints.first_sound()
            fits = checkpoint is not None and checkpoint.configured == self._configured
            if checkpoint and (fits or self._must_inherit()):
                self._go_on_from(checkpoint, on_progress)
            elif count or epochs != [self.publisher.epoch]:
                self._learn_again(on_progress)
            for epoch in epochs[1:]:
                self.revisions.follow(epoch)
            own_steps = sum(steps for (plant, _), steps in done.items() if plant != PRIOR_PLANT)
            self.revisions.restore(self.revisions.state() | {"steps": own_steps})
            self.revisions.ordered = ORDERED_PHASES.get(journal.fact("phase"))
            self.revisions.changed_at = min(journal.fact("changed_at") or 0, count)
        work_budget = 0 if self.publisher.stored else UNTIL_CONVERGED
        if self.publisher.update:
            self.publish(work_budget)
        self.take_waiting(done, on_progress)
        self.update(work_budget)
        if self.publisher.epoch.phase is not self.revisions.wanted:  # a tuning came first, and must not be served
            self.update(work_budget)
        self.commit()

    def _must_inherit(self) -> bool:
        """Other settings do best with all samples and, if some are gone, with those that the learner remembers.

        But one that holds its own samples can hand them on only with its policy, which is for the old settings.
        """
        before, now, task = explored_recipe(self.journal), self._configured.recipe, self.publisher.task
        is_alike = type(before) is type(now) and before.remembers and before.learned(task) == now.learned(task)
        return self.journal.has_holes and (is_alike or not before.remembers)

    def _go_on_from(self, checkpoint: Checkpoint, on_progress: OnProgress) -> None:
        self._begin_with(publisher := catch_up(self.journal, self.index, checkpoint, on_progress))
        self._saved, epochs = checkpoint.mark, self.journal.epochs(self.index)
        if checkpoint.configured == self._configured:
            try:
                self.revisions.restore(checkpoint.revisions)
            except ValueError as error:
                log.warning("a part of the checkpoint is passed over: %s", error)
        if len(epochs) == 1 and self.journal.configured_after(self.index):  # the settings have changed
            publisher.revise(publisher.rebuilt(replace(self._configured, samples=publisher.processed)))
        elif not publisher.is_exact:
            publisher.revise(publisher.rebuilt(epoch_to_rebuild(publisher.task, epochs), publisher.stored))

    def _learn_again(self, on_progress: OnProgress) -> None:
        journal, publisher, mark = self.journal, self.publisher, self.journal.position(self.index)
        epoch = on_stored_steps(journal, self.index, epoch_to_rebuild(publisher.task, journal.epochs(self.index)))
        is_current = journal.tally.learners[self.index].policy > journal.configured_after(self.index)
        stored = (journal.stored_policy(self.index) or b"") if is_current else b""
        publisher.published = mark.snapshots
        publisher.revise(
            built(publisher.task, epoch, mark.samples, reader_of(journal, self.index, on_progress), stored)
        )

    def take_waiting(self, done: dict[tuple[int, int], int], on_progress: OnProgress) -> None:
        """The journal's steps beyond so many of each source's, such as a prior."""
        ends = self.journal.step_counts()
        for records in self.journal.steps_after(done, ends):
            on_progress(self.publisher.processed)
            self.ingest(records.tobytes())
            self._commit(writes_steps=False)
        # A step that damage has taken is not waited for.
        self.publisher.includes |= {one: max(ends.get(one, 0), done.get(one, 0)) - 1 for one in ends | done}

    def take_up(self, stored: bytes) -> None:
        """Begin with the policy that another run made of the samples that are to come."""
        self.publisher.revise(Publisher(self.publisher.task, self.publisher.epoch, stored))

    def order(self, order: str) -> None:
        """One of `ORDERED_PHASES`."""
        self.commit()
        with self.journal.writing(durable=True):
            if order == "relearn":
                self.revisions.changed_at = self.publisher.processed
                self.journal.set_fact("changed_at", self.publisher.processed)
            self.journal.set_fact("phase", order)
        self.revisions.ordered = ORDERED_PHASES[order]

    @property
    def delay_steps(self) -> int:
        """Since this process began."""
        return self._delays.total()

    def ingest(self, packed: bytes) -> None:
        records = self._layout.records(packed)
        self._note(packed, records, self.publisher.ingest(records))

    def sift(self, records: Records) -> None:
        """Journal only those that have an effect."""
        records, updating = self.publisher.sift(records)
        if len(records):
            self._note(records.tobytes(), records, updating)

    def _note(self, packed: bytes, records: Records, updating: Flags) -> None:
        self.revisions.add(records)
        self._delays.add(packed, updating, self.publisher.published + 1)
        self._samples.append(packed)
        self._updating.append(flags := updating.tobytes())
        self._has_unpublished = self._has_unpublished or (self.publisher.update and True in flags)

    def publish(self, work_budget: int = UNTIL_CONVERGED) -> Snapshot | None:
        """None if the budget ended within a plan that has changed nothing yet."""
        self._has_unpublished = False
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
        self._commit(self._writes_steps)

    def _commit(self, writes_steps: bool) -> None:
        if self._samples or self._publications:
            packed, lines = b"".join(self._samples), self._publications
            records, updating = self._layout.records(packed), np.frombuffer(b"".join(self._updating), bool)
            batch = Batch.of_learner(self.index, self.publisher.processed - len(records), records, updating, lines)
            self.journal.append(batch._replace(steps=packed) if writes_steps else batch)
            self._samples, self._updating, self._publications = [], [], []
            self.on_commit(lines, records)
            for epoch in (line.epoch for line in lines if line.epoch and self.index == 0):
                write_pinned(self.journal.path.parent, self.journal.header, epoch)

    def _steps_between_checkpoints(self) -> tuple[float, float]:
        """The least, and the most, which lets a retention go on deleting."""
        config = self.journal.header.config
        rate_hz, keep_s = sum(map(config.rate_hz, range(config.plant_count))), config.journal.keep_s
        most = np.inf if keep_s is None else max(rate_hz * keep_s / RETENTION_PARTS, 1)
        step_bytes = self._layout.dtype.itemsize
        gap_bytes = np.inf if config.run.virtual else CHECKPOINT_GAP_S * rate_hz * step_bytes
        return stretch_bytes(config.journal, int(np.clip(gap_bytes, *CHECKPOINT_GAP_BYTES))) / step_bytes, most

    def due_checkpoint(self) -> Callable[[], None] | None:
        """A job for any thread, if one is due. Checkpoints never take more room than the steps between them did."""
        least, most = self._checkpoint_steps
        due = min(max(least, self._saved_bytes / self._layout.dtype.itemsize), most)
        if self.publisher.processed - self._saved.samples < due or not (save := self._checkpoint()):
            return None

        def job() -> None:
            save()
            trim_heap()
            if self.index == 0:
                keep_totals(self.journal.path)
                trim_heap()

        return job

    def save(self) -> None:
        """The checkpoint at the end of a run."""
        if save := self._checkpoint():
            save()

    def _checkpoint(self) -> Callable[[], None] | None:
        mark = Mark(self.publisher.processed, self.publisher.published)
        if self._has_unpublished or mark == self._saved:
            return None
        self.commit()
        self._saved, states = mark, (self.publisher.state(), self.revisions.state())
        since = self._checkpoints.useful_since(self.journal)
        write = functools.partial(self._checkpoints.write, mark, *states, self._configured, since)

        def save() -> None:
            self._saved_bytes = write()

        return save
