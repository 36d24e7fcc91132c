"""The kernels' index, used on samples and not on units."""

import numpy as np

from rtpace.core.arrays import Flags, Floats, Ids
from rtpace.cython_ext.kernels import SampleSet, Units
from rtpace.learners.nearby.metric import HORIZON, Metric
from rtpace.learners.pac.rule import Rule


class SampleIndex:
    """Finds the `count` samples that took an action nearest to a state."""

    def __init__(self, metric: Metric, inputs: Floats, actions: Ids, count: int) -> None:
        space, no_ids = metric.space(), np.empty(0, np.int32)
        self._units = Units(space, _geometry(metric, 0.0, count))
        self._units.apply(space.points(inputs), np.ascontiguousarray(actions), no_ids, np.empty(0), no_ids, no_ids)

    def nearest(self, inputs: Floats, actions: Ids) -> tuple[Ids, Floats]:
        """Rows and distances, nearest first. A missing one is −1, at infinity."""
        return self._units.neighbours_of(inputs, actions)


def spaced(metric: Metric, inputs: Floats, radius: float) -> Flags:
    """Marks each state that is farther than `radius` from all those marked before it."""
    count = len(inputs)
    states = SampleSet(metric.space(), _geometry(metric, radius, 1))
    return states.ingest(
        inputs, np.zeros(count, np.int32), np.zeros(count), inputs, np.ones(count, np.uint8), None, None
    )


def gaps_to_older(metric: Metric, inputs: Floats, actions: Ids, count: int) -> Floats:
    """How far each of the newest third of the samples is from `count` of the rest. Exact repeats are left out."""
    old = 2 * len(inputs) // 3
    gaps = SampleIndex(metric, inputs[:old], actions[:old], count).nearest(inputs[old:], actions[old:])[1][:, -1]
    return gaps[(gaps > 0) & (gaps < np.inf)]


def wrapped(offsets: Floats, periods: Floats | float) -> Floats:
    """The short way round. A period of 0 does not wrap."""
    turns = np.round(offsets / np.where(periods, periods, np.inf))
    return np.asarray(offsets - periods * turns)


def _geometry(metric: Metric, radius: float, neighbours: int) -> Rule:
    """A rule whose values are never read."""
    return Rule(
        metric=metric,
        gamma=0.0,
        tolerance=1.0,
        radius=radius,
        lipschitz=1.0,
        slope=0.0,
        free_radius=0.0,
        reach=HORIZON,
        lowest=0.0,
        highest=0.0,
        max_units=2**31 - 1,
        neighbours=neighbours,
    )
