"""What a run leaves behind, as the measurements read it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, starmap

import numpy as np

from rtpace.config.header import Header
from rtpace.core.arrays import Flags, Ints, Records
from rtpace.core.samples import PRIOR_PLANT
from rtpace.core.settings import LearnerSettings
from rtpace.core.snapshot import Epoch, Publication
from rtpace.learners.publisher import Publisher, built_on, learned_epoch

UNPUBLISHED = Publication(number=0, processed=0, work=0, converged=True, units=0, refused=0, digest=0)
"""Stands for snapshot 0, the empty policy."""


@dataclass(frozen=True)
class Schedule:
    """What one learner did."""

    order: Ints
    """Rows of the run's steps, in the order that it processed them."""
    updating: Flags
    publications: list[Publication]

    @property
    def last(self) -> Publication:
        return self.publications[-1] if self.publications else UNPUBLISHED

    @property
    def stored(self) -> bytes:
        return newest_stored(self.publications)


def newest_stored(lines: Sequence[Publication], before: bytes = b"") -> bytes:
    """The packed policy in force after these snapshots. Empty if the learner is bit-exact, or has none yet."""
    return next((line.stored for line in reversed(lines) if line.stored or line.epoch), before)


def with_epochs(epoch: Epoch, lines: Iterable[Publication]) -> Iterator[tuple[Epoch, Publication]]:
    """Each line with the epoch that it is in. `epoch` is the one before them."""
    for line in lines:
        epoch = line.epoch or epoch
        yield epoch, line


def units_at(lines: Sequence[Publication], positions: Ints) -> Ints:
    """How many there were once the samples at these places had been published. The first line is before them all."""
    processed, units = np.array([(line.processed, line.units) for line in lines], np.int64).T
    counts: Ints = units[np.searchsorted(processed, positions + 1, "right") - 1]
    return counts


@dataclass(frozen=True)
class RunRecord:
    header: Header
    steps: Records
    """Sorted by plant, boot and sequence number. Prior samples come first."""
    schedules: list[Schedule]

    @cached_property
    def plant_rows(self) -> dict[int, slice]:
        """Where each plant's steps are."""
        plants, starts = np.unique(self.steps["plant"], return_index=True)
        rows = starmap(slice, pairwise([*starts.tolist(), len(self.steps)]))
        return {plant: own for plant, own in zip(plants.tolist(), rows, strict=True) if plant != PRIOR_PLANT}

    @cached_property
    def produced(self) -> Flags:
        """The plants' own steps, as opposed to prior samples."""
        flags: Flags = self.steps["plant"] != PRIOR_PLANT
        return flags

    @property
    def epochs(self) -> list[Epoch]:
        """The first learner's."""
        return [self.header.epoch, *(line.epoch for line in self.schedules[0].publications if line.epoch)]

    @property
    def explored(self) -> Epoch:
        return last_explored(self.epochs)

    def full_order(self, learner: int = 0) -> Ints:
        """All rows in a learner's order, with those that it never processed last."""
        order = self.schedules[learner].order
        unprocessed = np.ones(len(self.steps), bool)
        unprocessed[order] = False
        rest = np.flatnonzero(unprocessed)
        return np.concatenate([order, rest[np.argsort(self.steps["time_ns"][rest], kind="stable")]])


def last_explored(epochs: Sequence[Epoch]) -> Epoch:
    return next(epoch for epoch in reversed(epochs) if not epoch.exploits)


def learned_policy(record: RunRecord, settings: LearnerSettings | None = None) -> Publisher:
    """The best that its samples support, with no exploring.

    If the run ended while exploiting, this is the policy that it ran then, unless `settings` ask for another.
    """
    task, order, last = record.header.task, record.schedules[0].order, record.epochs[-1]
    order = order[: last.samples] if last.exploits else order
    epoch = own = learned_epoch(task, record.explored, len(order))
    if settings is not None and type(settings) is type(task.settings):
        epoch = learned_epoch(replace(task, settings=settings), record.explored, len(order))
    if epoch != own:
        return built_on(task, epoch, record.steps, order)
    return built_on(task, last if last.exploits else own, record.steps, order, record.schedules[0].stored)
