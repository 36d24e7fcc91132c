"""What a run leaves behind, as the measurements read it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rtpace.config.header import Header
from rtpace.core.arrays import Flags, Ints, Records
from rtpace.core.samples import PRIOR_PLANT
from rtpace.core.snapshot import Epoch, Publication


@dataclass(frozen=True)
class Schedule:
    """What one learner did."""

    order: Ints
    """Rows of the run's steps, in the order that it processed them."""
    updating: Flags
    publications: list[Publication]

    def units_at(self, positions: Ints) -> Ints:
        """How many there were once the samples at these places had been published."""
        lines = np.array([(0, 0), *((line.processed, line.units) for line in self.publications)], np.int64)
        units: Ints = lines[np.searchsorted(lines[:, 0], positions + 1, "right") - 1, 1]
        return units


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
        bounds = [*starts.tolist(), len(self.steps)]
        return {
            plant: slice(bounds[place], bounds[place + 1])
            for place, plant in enumerate(plants.tolist())
            if plant != PRIOR_PLANT
        }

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
