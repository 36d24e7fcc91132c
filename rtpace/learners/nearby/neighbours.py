"""The kernels' index, used on samples and not on units."""

import numpy as np

from rtpace.core.arrays import Floats, Ids, Records
from rtpace.core.metric import Metric
from rtpace.core.samples import Layout
from rtpace.learners.nearby.units import Reading


class SampleIndex:
    """Finds the `count` samples that took an action nearest to a state."""

    def __init__(self, metric: Metric, inputs: Floats, actions: Ids, count: int) -> None:
        self._units, no_ids = Reading(metric, neighbours=count).units(), np.empty(0, np.int32)
        points = self._units.space.points(inputs)
        self._units.apply(points, np.ascontiguousarray(actions), no_ids, np.empty(0), no_ids, no_ids)

    def nearest(self, inputs: Floats, actions: Ids) -> tuple[Ids, Floats]:
        """Rows and distances, nearest first. A missing one is −1, at infinity."""
        return self._units.neighbours_of(inputs, actions)


def gaps_to_older(metric: Metric, inputs: Floats, actions: Ids, count: int) -> Floats:
    """How far each of the newest third of the samples is from `count` of the rest. Exact repeats are left out."""
    old = 2 * len(inputs) // 3
    gaps = SampleIndex(metric, inputs[:old], actions[:old], count).nearest(inputs[old:], actions[old:])[1][:, -1]
    return gaps[(gaps > 0) & (gaps < np.inf)]


def moves(metric: Metric, layout: Layout, records: Records) -> tuple[Floats, Floats, Floats]:
    """The points at which steps start and end, and the change from one to the other."""
    space = metric.space()
    points, next_points = space.points(layout.inputs(records)), space.points(layout.inputs(records, "next_"))
    return points, next_points, wrapped(next_points - points, metric.periods)


def wrapped(offsets: Floats, periods: Floats | float) -> Floats:
    """The short way round. A period of 0 does not wrap."""
    turns = np.round(offsets / np.where(periods, periods, np.inf))
    return np.asarray(offsets - periods * turns)
