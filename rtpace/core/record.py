"""What a run leaves behind, as the measurements read it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rtpace.core.arrays import Flags, Ints, Records
from rtpace.core.messages import Publication
from rtpace.core.rule import Rule
from rtpace.core.samples import PRIOR_PLANT, Layout

MAX_OBSERVATIONS = 64
MAX_REWARD = 1e100
"""Sums of rewards stay finite below this."""
_REWARD_ROUNDING = 1e-6

Groups = tuple[int, ...]
"""The number of each plant's group, or empty if all are in one. A group is recorded as one more context value."""


def accepted_rewards(reward_range: tuple[float, float]) -> tuple[float, float]:
    """The range, with room for a reward that was computed or stored in single precision."""
    lowest, highest = reward_range
    return lowest - _REWARD_ROUNDING * abs(lowest), highest + _REWARD_ROUNDING * abs(highest)


@dataclass(frozen=True)
class PlantSpec:
    """What all the plants of a run have in common."""

    name: str
    observations: tuple[str, ...]
    actions: tuple[str, ...]
    reward_range: tuple[float, float] | None
    """None if the plant declares none."""
    can_terminate: bool
    states: int | None = None
    action_values: tuple[tuple[float, ...], ...] | None = None

    @property
    def reward_limits(self) -> tuple[float, float]:
        """A reward outside these is refused."""
        return accepted_rewards(self.declared_rewards)

    @property
    def declared_rewards(self) -> tuple[float, float]:
        return self.reward_range or (-MAX_REWARD, MAX_REWARD)


@dataclass(frozen=True)
class Header:
    """All that is needed to replay and measure a run without the user's code."""

    spec: PlantSpec
    layout: Layout
    rule: Rule
    seed: int
    learners: int
    config: dict[str, Any]
    config_folder: str
    groups: Groups | None = None
    """None in a journal from 0.1.0, which has only the groups that its configuration states."""

    def learner_of(self, plant: int) -> int:
        return plant % self.learners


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
