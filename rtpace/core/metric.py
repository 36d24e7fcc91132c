"""The distance between state-actions, as plain data that can be stored and sent."""

from dataclasses import dataclass

import numpy as np

from rtpace.core.arrays import Floats
from rtpace.cython_ext.kernels import Space

APART = 1e20
"""The weight of an axis whose values have nothing in common: a discrete state, or a group of plants."""
HORIZON = 1e15
"""No search looks farther, so points that are `APART` never meet."""


@dataclass(frozen=True)
class Coordinate:
    """One coordinate: an input, perhaps its logarithm, wrapped, cut into cells, and weighted, in that order."""

    source: int
    weight: float
    log_floor: float = 0.0
    """Above 0, the axis is log10 of the input, which is first raised to this floor."""
    period: float = 0.0
    cell: float = 0.0


@dataclass(frozen=True)
class Metric:
    inputs: int
    axes: tuple[Coordinate, ...]
    euclidean: bool
    actions: int
    action_points: tuple[tuple[float, ...], ...] | None = None
    """Weighted coordinates of each action, which join the norm. Without them actions are infinitely far apart."""

    @property
    def periods(self) -> Floats:
        """Of each axis, weighted as points are."""
        return np.array([axis.period * axis.weight for axis in self.axes])

    def space(self) -> Space:
        if self.action_points is None:
            gaps = np.where(np.eye(self.actions, dtype=bool), 0.0, np.inf)
        else:
            points = np.array(self.action_points)
            offsets = np.abs(points[:, None] - points[None])
            gaps = np.sqrt((offsets**2).sum(axis=2)) if self.euclidean else offsets.max(axis=2)
        return Space(self.axes, self.inputs, self.euclidean, gaps)
