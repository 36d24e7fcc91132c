"""What surrounds any learner: counting its samples, numbering its snapshots, and building it for an epoch."""

import logging
import struct
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rtpace.core.arrays import Flags, Ints, Records
from rtpace.core.learner import UNTIL_CONVERGED, Task
from rtpace.core.samples import Source
from rtpace.core.snapshot import Epoch, Phase, Publication, Snapshot
from rtpace.learners.screen.suspects import SLICE_ROWS, Screen, suspects, without

Slices = Callable[[int, int], Records]
"""Gives the samples from a start to a stop, in a learner's order."""


class Publisher:
    """Algorithm 2: samples in, snapshots out."""

    def __init__(self, task: Task, epoch: Epoch) -> None:
        self.task = task
        self.epoch = epoch
        self.learner = epoch.recipe.learner(task)
        self.processed = 0
        self.includes: dict[Source, int] = {}
        self.update = False
        """The paper's update flag: the last snapshot is not the fixed point of the samples so far."""
        self.published = 0
        """The number of the last snapshot."""
        self._keys = struct.Struct(f"<iiq{task.layout.dtype.itemsize - 16}x")  # a record starts with these
        self._first = 0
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
        self.epoch, self.learner = rebuilt.epoch, rebuilt.learner
        self.processed, self.includes = rebuilt.processed, rebuilt.includes
        self._first, self.update = self.published + 1, True

    def publish(self, work_budget: int = UNTIL_CONVERGED) -> tuple[Snapshot, Publication]:
        """Work, and return what changed since the last snapshot."""
        learner = self.learner
        work, converged = learner.work(work_budget)
        self.update = not converged
        self.published = number = self.published + 1
        self._published_includes = includes = dict(self.includes)
        epoch, units = self.epoch if number == self._first else None, learner.policy.size
        snapshot = Snapshot(number, self._first, converged, includes, units, learner.changes(), epoch)
        line = Publication(number, self.processed, work, converged, units, learner.refused, snapshot.digest(), epoch)
        return snapshot, line

    def whole_snapshot(self) -> Snapshot:
        """The last snapshot again, for a controller that has none. Publish first if a sample was updating since."""
        includes, arrays = self._published_includes, self.learner.policy.arrays()
        return Snapshot(self.published, self._first, not self.update, includes, self.units, arrays, self.epoch)


def built(task: Task, epoch: Epoch, count: int, read: Slices) -> Publisher:
    """A new learner that has ingested `count` samples, each read once and in order.

    Of the first `epoch.samples`, it leaves out the suspects. The rest it takes as a running learner would.
    """
    publisher, screen = Publisher(task, epoch), Screen(task, epoch.recipe)
    learner, screened, left_out = publisher.learner, min(epoch.samples, count), 0
    for start in range(0, screened, SLICE_ROWS):
        records = read(start, min(start + SLICE_ROWS, screened))
        suspect = screen.judge(records).flags
        learner.ingest(without(records, suspect))
        publisher.count(records)
        left_out += int(np.count_nonzero(suspect))
    if left_out and epoch.exploits and epoch.arithmetic < epoch.recipe.arithmetic:
        logging.getLogger("rtpace").warning(
            "this policy differs from the one that an earlier rtpace learned from the same run, because it leaves out "
            "suspect samples (%d). `rtpace score` names them",
            left_out,
        )
    learner.work(UNTIL_CONVERGED)  # the slow part of a revision, done before it is published
    publisher.epoch = replace(epoch, recipe=learner.recipe, arithmetic=learner.recipe.arithmetic)
    for start in range(screened, count, SLICE_ROWS):
        publisher.ingest(read(start, min(start + SLICE_ROWS, count)))
    return publisher


def built_on(task: Task, epoch: Epoch, steps: Records, order: Ints | None = None) -> Publisher:
    if order is None:
        return built(task, epoch, len(steps), lambda start, stop: steps[start:stop])
    return built(task, epoch, len(order), lambda start, stop: steps[order[start:stop]])


def learned_epoch(task: Task, explored: Epoch, samples: int) -> Epoch:
    """That of the learned policy: the best that the samples support, with no exploring."""
    return Epoch(explored.recipe.learned(task, samples), samples, Phase.EXPLOITING, explored.arithmetic)


def tuned_epoch(task: Task, configured: Epoch, records: Records) -> Epoch:
    """With what the configuration leaves open chosen from those of the samples that are not suspect."""
    sound = without(records, suspects(task, configured.recipe, records).flags)
    return replace(configured, recipe=configured.recipe.tuned(task, sound), samples=len(records))
