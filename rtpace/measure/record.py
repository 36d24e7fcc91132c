"""What a run leaves behind, as the measurements read it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rtpace.config.header import Header
from rtpace.core.arrays import Flags, Ints, Records
from rtpace.core.messages import Publication
from rtpace.core.samples import PRIOR_PLANT
from rtpace.learners.pac.rule import Rule


@dataclass(frozen=True)
class Schedule:
    """What one learner did."""

    order: Ints
    """Rows of the run's steps, in the order that it processed them."""
    updating: Flags
    publications: list[Publication]

    def processed_by(self, snapshots: Ints) -> Ints:
        """How many samples each of these snapshots includes."""
        processed = np.array([0, *(line.processed for line in self.publications)], np.int64)
        return processed[np.minimum(snapshots, len(processed) - 1)]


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
    def final_rule(self) -> Rule:
        """The rule of the first learner's last epoch of exploring."""
        rules = (line.rule for line in reversed(self.schedules[0].publications) if line.rule and not line.rule.frozen)
        return next(rules, self.header.rule)

    def full_order(self, learner: int = 0) -> Ints:
        """All rows in a learner's order, with those that it never processed last."""
        order = self.schedules[learner].order
        unprocessed = np.ones(len(self.steps), bool)
        unprocessed[order] = False
        rest = np.flatnonzero(unprocessed)
        return np.concatenate([order, rest[np.argsort(self.steps["time_ns"][rest], kind="stable")]])
