"""What surrounds any learner: counting its samples, numbering its snapshots, and building it for an epoch."""

import logging
import struct
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rtpace.core.arrays import Arrays, Flags, Ints, Records
from rtpace.core.learner import UNTIL_CONVERGED, Learner, Task
from rtpace.core.samples import Source
from rtpace.core.snapshot import Epoch, Phase, Publication, Snapshot
from rtpace.learners.screen.suspects import SLICE_ROWS, Screen, suspects, without
from rtpace.learners.stored import array_parts, restore

Slices = Callable[[int, int], Records]
"""Gives the samples from a start to a stop, in a learner's order."""


class Publisher:
    """Algorithm 2: samples in, snapshots out."""

    def __init__(self, task: Task, epoch: Epoch, stored: bytes = b"") -> None:
        self.task = task
        self.epoch = epoch
        self.learner = epoch.recipe.learner(task)
        self.stored = b"" if epoch.recipe.is_bit_exact else stored
        """If the learner is not bit-exact: the policy that it last published or took up, packed."""
        restore(self.learner.take_up, self.stored)
        self.processed = 0
        self.includes: dict[Source, int] = {}
        self.update = False
        """The paper's update flag: the last snapshot is not the fixed point of the samples so far."""
        self.published = 0
        """The number of the last snapshot."""
        self._keys = struct.Struct(f"<iiq{task.layout.dtype.itemsize - 16}x")  # a record starts with these
        self._first = self._unpublished_work = 0
        self._published_includes: dict[Source, int] = {}

    @property
    def units(self) -> int:
        return self.learner.policy.size

    def ingest(self, records: Records) -> Flags:
        """Returns which samples are updating."""
        updating = np.zeros(len(records), bool) if self.epoch.exploits else self.learner.ingest(records)
        self.count(records)
        self.update = self.update or True in updating.tolist()
        return updating

    def count(self, records: Records) -> None:
        self.processed += len(records)
        for plant, boot, sequence in self._keys.iter_unpack(records.tobytes()):
            self.includes[plant, boot] = sequence

    def revise(self, rebuilt: "Publisher") -> None:
        """Start the epoch of one that was `built` on the same samples. Publish next."""
        self.epoch, self.learner, self.stored = rebuilt.epoch, rebuilt.learner, rebuilt.stored
        self.processed, self.includes = rebuilt.processed, rebuilt.includes
        self._first, self.update = self.published + 1, True

    def publish(self, work_budget: int = UNTIL_CONVERGED) -> tuple[Snapshot, Publication]:
        """Work, and return what changed since the last snapshot."""
        return self._number(self._work(work_budget))

    def publish_news(self, work_budget: int) -> tuple[Snapshot, Publication] | None:
        """The same, but None for a slice of a plan that changed nothing, unless slices are replayed."""
        arrays = self._work(work_budget)
        is_news = arrays or not self.update or self._starts_epoch or self.epoch.recipe.is_bit_exact
        return self._number(arrays) if is_news else None

    @property
    def _starts_epoch(self) -> bool:
        return self._first > self.published

    def _work(self, budget: int) -> Arrays:
        learner, is_bit_exact = self.learner, self.epoch.recipe.is_bit_exact
        work, converged = learner.work(budget) if is_bit_exact or not self.epoch.exploits else (0, True)
        self._unpublished_work += work
        self.update, arrays = not converged, learner.changes()
        if not (is_bit_exact or arrays) and self._starts_epoch and self.units:  # what it took up is no change to it
            return Learner.changes(learner)
        return arrays

    def _number(self, arrays: Arrays) -> tuple[Snapshot, Publication]:
        epoch, converged, units = self.epoch if self._starts_epoch else None, not self.update, self.units
        work, self._unpublished_work = self._unpublished_work, 0
        self.published = number = self.published + 1
        self._published_includes = includes = dict(self.includes)
        snapshot = Snapshot(number, self._first, converged, includes, units, arrays, epoch)
        stored = b"" if self.epoch.recipe.is_bit_exact else b"".join(array_parts(arrays))
        self.stored = stored or self.stored
        refused, digest = self.learner.refused, snapshot.digest()
        return snapshot, Publication(number, self.processed, work, converged, units, refused, digest, epoch, stored)

    def whole_snapshot(self) -> Snapshot:
        """The last snapshot again, for a controller that has none. Publish first if a sample was updating since."""
        includes, arrays = self._published_includes, self.learner.policy.arrays()
        return Snapshot(self.published, self._first, not self.update, includes, self.units, arrays, self.epoch)


def built(task: Task, epoch: Epoch, count: int, read: Slices, stored: bytes = b"", replans: bool = False) -> Publisher:
    """A new learner that has ingested `count` samples, each read once and in order.

    Of the first `epoch.samples`, it leaves out the suspects. The rest it takes as a running learner would.
    Given a `stored` policy, it holds just that one, unless it `replans` and finds that the samples have outgrown it.
    """
    publisher, screen = Publisher(task, epoch, stored), Screen(task, epoch.recipe)
    learner, screened, left_out = publisher.learner, min(epoch.samples, count), 0
    for start in range(0, screened, SLICE_ROWS):
        records = read(start, min(start + SLICE_ROWS, screened))
        suspect = np.zeros(len(records), bool) if epoch.recipe.screens_samples else screen.judge(records).flags
        learner.ingest(without(records, suspect))
        publisher.count(records)
        left_out += int(np.count_nonzero(suspect))
    if left_out and epoch.exploits and epoch.arithmetic < epoch.recipe.arithmetic:
        logging.getLogger("rtpace").warning(
            "this policy differs from the one that an earlier rtpace learned from the same run, because it leaves out "
            "suspect samples (%d). `rtpace score` names them",
            left_out,
        )
    if replans or not publisher.stored:
        learner.work(UNTIL_CONVERGED)  # the slow part of a revision, done before it is published
    publisher.epoch = replace(epoch, arithmetic=epoch.recipe.arithmetic)
    for start in range(screened, count, SLICE_ROWS):
        publisher.ingest(read(start, min(start + SLICE_ROWS, count)))
    return publisher


def built_on(task: Task, epoch: Epoch, steps: Records, order: Ints | None = None, stored: bytes = b"") -> Publisher:
    if order is None:
        return built(task, epoch, len(steps), lambda start, stop: steps[start:stop], stored)
    return built(task, epoch, len(order), lambda start, stop: steps[order[start:stop]], stored)


def learned_epoch(task: Task, explored: Epoch, samples: int) -> Epoch:
    """That of the learned policy: the best that the samples support, with no exploring."""
    return Epoch(explored.recipe.learned(task), samples, Phase.EXPLOITING, explored.arithmetic)


def tuned_epoch(task: Task, configured: Epoch, records: Records) -> Epoch:
    """With what the configuration leaves open chosen from those of the samples that are not suspect."""
    sound = without(records, suspects(task, configured.recipe, records).flags)
    return replace(configured, recipe=configured.recipe.tuned(task, sound), samples=len(records))
