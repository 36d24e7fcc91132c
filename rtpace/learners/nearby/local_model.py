"""What an action would do at a state where it was not taken, by a linear fit to the samples nearby."""

import math
from dataclasses import dataclass, replace

import numpy as np

from rtpace.core.arrays import Floats, Ids, Ints, Records
from rtpace.core.metric import APART, Coordinate, Metric
from rtpace.core.samples import Layout
from rtpace.learners.nearby.local_fit import fit_at_origin
from rtpace.learners.nearby.neighbours import SampleIndex, moves, wrapped
from rtpace.learners.nearby.scaling import unit_of

MAX_AXES = 16
"""With more, a fit needs so many samples that they are no longer nearby."""


@dataclass(frozen=True)
class Prediction:
    next_points: Floats
    rewards: Floats
    endings: Floats
    """The chance that the step terminates."""
    gaps: Floats
    """To the nearest sample of the action. Where there is none it is infinite, and the rest means nothing."""


class LocalModel:
    """It works on points, which are inputs that have been through a metric. Its own `metric` reads points."""

    def __init__(self, metric: Metric, layout: Layout, records: Records) -> None:
        self.points, self.next_points, changes = moves(metric, layout, records)
        self._discrete = np.array([axis.weight == APART for axis in metric.axes])
        self.periods = metric.periods
        axes = tuple(Coordinate(source, 1.0, period=period) for source, period in enumerate(self.periods.tolist()))
        self.metric = replace(metric, inputs=len(axes), axes=axes)
        self.changes = changes * ~self._discrete
        self._outcomes = np.column_stack([self.changes, records["reward"], records["terminated"]])
        self._index = SampleIndex(self.metric, self.points, records["action"], 2 * len(axes) + 8)

    def predict(self, points: Floats, action: int) -> Prediction:
        near, distances = self._index.nearest(points, np.full(len(points), action, np.int32))
        gaps = distances[:, 0].copy()
        distances[gaps == np.inf, 0] = 0
        near = np.where(near < 0, near[:, :1], near)
        outcomes = self._outcomes[near]
        fitted = fit_at_origin(self.offsets(near, points), distances, outcomes)
        rewards, endings = np.clip(fitted[:, -2:], outcomes[..., -2:].min(axis=1), outcomes[..., -2:].max(axis=1)).T
        next_points = np.where(self._discrete, self.next_points[near[:, 0]], points + fitted[:, :-2])
        return Prediction(next_points, rewards, endings, gaps)

    def offsets(self, rows: Ids | Ints, points: Floats) -> Floats:
        """From each point to its row of samples."""
        return wrapped(self.points[rows] - points[:, None], self.periods)


def fitting_metric(metric: Metric, layout: Layout, records: Records) -> Metric:
    """The same axes, each in units of the geometric mean of its spread and its change in one step.

    Weights that suit exploring favour slow inputs more than suits a fit. The result does not depend on them.
    """
    inputs = np.vstack([layout.inputs(records), layout.inputs(records, "next_")])
    plain = tuple(_near_one(axis, inputs[:, axis.source]) for axis in metric.axes)
    _, next_points, changes = moves(replace(metric, axes=plain), layout, records)
    axes = tuple(map(_for_fitting, plain, next_points.T, changes.T))
    return replace(metric, axes=axes, euclidean=True, action_points=None)


def _near_one(axis: Coordinate, values: Floats) -> Coordinate:
    """So that inputs of any size fit the kernels' range, and can be squared."""
    if axis.weight == APART:
        return axis
    size = 1.0 if axis.log_floor else unit_of(np.array([axis.period]) if axis.period else values)
    return replace(axis, weight=1 / size)


def _for_fitting(axis: Coordinate, values: Floats, changes: Floats) -> Coordinate:
    if axis.weight == APART:
        return axis
    if not np.ptp(values):
        return replace(axis, weight=1.0)
    spread = _rms(values - math.fsum(values.tolist()) / len(values))
    return replace(axis, weight=axis.weight / math.sqrt(spread * (_rms(changes) or spread / 4)))


def _rms(values: Floats) -> float:
    """With a sum that does not depend on the processor."""
    return math.sqrt(math.fsum(np.square(values).tolist()) / len(values))
