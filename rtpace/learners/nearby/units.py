"""A value function that is a set of units, each a state-action with a value."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rtpace.core.arrays import Arrays, Flags, Floats, Ids
from rtpace.core.learner import Recipe
from rtpace.core.metric import HORIZON, Metric
from rtpace.core.policy import Policy
from rtpace.cython_ext.kernels import Units

CHANGES = ("points", "actions", "value_ids", "values", "active_ids", "active")
"""New units, which start with one active sample, then the values and active counts that changed."""

_NONE = np.empty(0, np.int32)


@dataclass(frozen=True)
class Reading:
    """Q(s, a) is the mean, over the `neighbours` best units within `reach`, of

        value + slope × max(0, distance − free_radius)

    clipped to [lowest, highest]. Distances are in the metric's units, before the Lipschitz constant.
    """

    metric: Metric
    lowest: float = 0.0
    highest: float = 0.0
    neighbours: int = 1
    slope: float = 0.0
    free_radius: float = 0.0
    reach: float = HORIZON
    bonus: float = 0.0
    samples_per_unit: int = 1
    """A unit's bonus falls with its samples, up to this many."""
    approximation: float = 0.0
    optimistic: bool = True
    """A missing neighbour counts as `highest`. Otherwise it is left out, and an action with none is worth `lowest`."""
    random_share: float = 0.0
    """The share of actions picked at random, for baselines."""
    trial_bonus: float = 0.0
    """A unit's value includes this over the square of its active samples."""
    noise_bonus: float = 0.0
    """It also includes this many standard errors of its rewards and next values, from those above the mean."""

    def __post_init__(self) -> None:
        """It may come from a file or the network, and the kernels trust these two to bound a search."""
        if not (0 <= self.reach <= HORIZON and 0 <= self.approximation <= HORIZON):
            raise ValueError("reach or approximation is out of range")

    def without_optimism(self, slope: float = 0.0) -> Self:
        """No bonus, and distance is ignored or held against a unit."""
        plain = replace(self, bonus=0.0, trial_bonus=0.0, noise_bonus=0.0)
        return replace(plain, optimistic=False, slope=slope, reach=HORIZON, approximation=0.0, random_share=0.0)

    def units(self) -> Units:
        return Units(self.metric.space(), self)


@dataclass(frozen=True)
class ReadingRecipe(Recipe):
    """Any algorithm whose policy is a set of units."""

    reading: Reading
    gamma: float
    radius: float
    """A state-action is known within this distance."""
    max_units: int

    @property
    def metric(self) -> Metric:
        return self.reading.metric

    def policy(self) -> "UnitPolicy":
        return UnitPolicy(self.reading, self.radius)


class UnitPolicy(Policy):
    """A state-action is known within `radius` of a unit."""

    def __init__(self, reading: Reading, radius: float, units: Units | None = None) -> None:
        self.reading = reading
        self.radius = radius
        self.units = reading.units() if units is None else units

    @property
    def size(self) -> int:
        return self.units.count

    @property
    def kernel(self) -> Units:
        return self.units

    def decide(self, inputs: Floats, mask: bytes, bound: float, key: int, sequence: int) -> int:
        return self.units.decide(inputs, mask, bound, key, sequence)

    def values(self, inputs: Floats) -> Floats:
        return self.units.q_values(inputs)

    def has_data(self, inputs: Floats, actions: Ids, radii: float) -> Flags:
        return self.units.neighbours_of(inputs, actions)[1][:, 0] <= radii * self.radius

    def apply(self, arrays: Arrays) -> None:
        if "value_ids" not in arrays:  # whole, with a row for each unit
            ids, active = np.arange(arrays["actions"].size, dtype=np.int32), arrays.get("active", _NONE)
            arrays = {**arrays, "value_ids": ids, "active_ids": ids[: active.size], "active": active}
        self.units.apply(*[arrays[name] for name in CHANGES])

    def arrays(self) -> Arrays:
        points, actions, _, values, _, active = self.units.contents()
        whole: Arrays = {"points": points, "actions": actions, "values": values}
        return {**whole, "active": active} if self.reading.bonus else whole

    def copy(self) -> Self:
        return type(self)(self.reading, self.radius, self.units.copy())
