"""What a run leaves behind, as the measurements read it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise, starmap

import numpy as np

from rtpace.config.header import Header
from rtpace.core.arrays import Flags, Floats, Ints, Records
from rtpace.core.learner import Task
from rtpace.core.samples import PRIOR_PLANT
from rtpace.core.settings import LearnerSettings
from rtpace.core.snapshot import Epoch, Publication
from rtpace.host.faults import log
from rtpace.learners.publisher import Publisher, built_on, learned_epoch
from rtpace.learners.stored import array_parts
from rtpace.measure.references.cache import ReferenceCache
from rtpace.measure.references.store import stored_values

UNPUBLISHED = Publication(number=0, processed=0, work=0, converged=True, units=0, refused=0, digest=0)
"""Stands for snapshot 0, the empty policy."""
_PLANNED_ANEW = "this policy differs from the one that an earlier rtpace learned from the same run: it is planned anew"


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


def epoch_to_rebuild(task: Task, epochs: Sequence[Epoch]) -> Epoch:
    """The last one or, if this version cannot make that, the learned policy of the same samples."""
    last = epochs[-1]
    if not last.recipe.is_retired:
        return last
    log.warning(_PLANNED_ANEW)
    return learned_epoch(task, last_explored(epochs), last.samples)


def learned_policy(record: RunRecord, settings: LearnerSettings | None = None) -> Publisher:
    """The best that its samples support, with no exploring.

    If the run ended while exploiting, this is the policy that it ran then, unless `settings` ask for another.
    """
    task, order = record.header.task, record.schedules[0].order
    last = epoch_to_rebuild(task, record.epochs)
    order = order[: last.samples] if last.exploits else order
    epoch = own = learned_epoch(task, record.explored, len(order))
    if settings is not None and type(settings) is type(task.settings):
        epoch = learned_epoch(replace(task, settings=settings), record.explored, len(order))
    if not last.exploits and last.arithmetic < last.recipe.arithmetic and own.recipe.name != last.recipe.name:
        log.warning(_PLANNED_ANEW)
    if epoch != own:
        return built_on(task, epoch, record.steps, order)
    return built_once(task, last if last.exploits else own, record.steps, order, record.schedules[0].stored)


def built_once(task: Task, epoch: Epoch, steps: Records, order: Ints, stored: bytes) -> Publisher:
    """As `built_on`. A plan that no journal holds is cached, since it takes seconds and need not repeat its bits."""
    if stored or epoch.recipe.is_bit_exact:
        return built_on(task, epoch, steps, order, stored)

    def plan() -> Floats:
        packed = b"".join(array_parts(built_on(task, epoch, steps, order).learner.policy.arrays()))
        return np.frombuffer(packed)  # its parts are padded to 8 bytes

    from importlib.metadata import version  # slow, and seldom needed

    given = task.seed, task.settings.gamma, task.episode_steps, task.echoes, task.spec, task.layout
    about = repr((version("rtpace"), epoch.recipe.arithmetic, epoch.recipe, epoch.changes, given)).encode()
    samples = (steps[name][order] for name in steps.dtype.names or ())  # a whole record has padding
    packed = stored_values(ReferenceCache(), "plan", chain([np.frombuffer(about, np.uint8)], samples), plan)
    return built_on(task, epoch, steps, order, packed.tobytes())
