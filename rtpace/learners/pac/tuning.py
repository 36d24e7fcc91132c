"""From samples to a recipe. Every choice scales with the data, so the units of measurement do not matter."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rtpace.core.arrays import Floats, Records
from rtpace.core.errors import InputError
from rtpace.core.metric import APART, Metric
from rtpace.core.samples import Layout
from rtpace.core.spec import value_range
from rtpace.cython_ext.kernels import SampleSet
from rtpace.learners.nearby.axes import measured_axis
from rtpace.learners.nearby.neighbours import gaps_to_older, moves
from rtpace.learners.nearby.scaling import rms
from rtpace.learners.nearby.units import Reading
from rtpace.learners.pac.noise import without_noise
from rtpace.learners.pac.units import UnitRecipe, reach_of, with_finite_bonus

KNOWN_SHARE = 0.7
"""The radius is such that this share of the newest samples was known already, so it shrinks as the data fills in."""
MAX_RADIUS_STEPS = 0.6
"""With a radius near one step's change, a unit would be its own successor."""
FINE_RADIUS_STEPS, FINE_UNITS = 0.3, 20_000
"""Below the one, the radius shrinks no further than to where the samples make the other."""
COARSE_UNITS = 50_000
"""It grows, beyond its limit in steps, until they make no more than these."""
WIDENING, MAX_WIDENINGS = 1.2, 60
_ROWS_AT_ONCE = 4096
OPTIMISM = 1.0
"""What a distance of one step may be worth, as a share of the range of the rewards."""
HEADROOM = 0.5
"""How far a reward that was never seen may lie above the best so far, as a share of their range."""
TOLERANCE_SHARE = 0.2
WEIGHTED_SIZES = (1e-30, 1e15)
"""The index brackets points with floats, and no search looks farther than the horizon."""
BOUNDS_TOLERANCE_SHARE = 0.01
"""For a run with its own metric or none, whose learned policy is solved to the same tolerance."""


def tuned(start: UnitRecipe, layout: Layout, records: Records) -> UnitRecipe:
    """Fill in what `start` leaves open."""
    recipe = start
    if "log_reward_floor" in start.automatic and start.local_model:  # which goes back to the plant's own reward
        recipe = replace(recipe, reward_log_floor=_reward_log_floor(records))
    rewards = recipe.as_learned(records["reward"])
    # A prize or penalty at the end comes once, so it says nothing of how values differ from one step to the next.
    once = records["terminated"] & ("radius" in start.automatic)
    running = rewards if once.all() else rewards[~once]
    span = float(np.ptp(running) or abs(running[0]) or np.abs(rewards).max() or 1)
    recipe = _with_bounds(recipe, running, rewards, span, recipe.reward_log_floor == start.reward_log_floor)
    if "radius" in start.automatic:
        recipe = _with_metric(recipe, layout, records, span)
    if not (reading := recipe.reading).optimistic:
        return recipe
    reach = reach_of(recipe.radius, recipe.lipschitz, reading.highest - reading.lowest + reading.bonus)
    return replace(recipe, reading=replace(reading, reach=reach))


def _reward_log_floor(records: Records) -> float:
    """Above 0 for rewards that span decades. Not if episodes terminate: the logarithm would move the 0 at their end."""
    low, high = np.quantile(records["reward"], (0.1, 0.99))
    return float(low) / 10 if 0 < 10 * low < high and not records["terminated"].any() else 0.0


def _with_bounds(recipe: UnitRecipe, running: Floats, rewards: Floats, span: float, can_terminate: bool) -> UnitRecipe:
    room = HEADROOM * span
    lowest, highest = value_range((float(running.min()), float(running.max()) + room), recipe.gamma, can_terminate)
    if can_terminate:
        lowest, highest = min(lowest, float(rewards.min())), max(highest, float(rewards.max()) + room)
    lowest = lowest if "q_min" in recipe.automatic else recipe.reading.lowest
    highest = max(highest, lowest + span) if "q_max" in recipe.automatic else recipe.reading.highest
    lowest = min(lowest, highest - span) if "q_min" in recipe.automatic else lowest
    share = TOLERANCE_SHARE if recipe.local_model else BOUNDS_TOLERANCE_SHARE
    tolerance = max(share * span, 1e-12 * max(abs(lowest), abs(highest)))
    tolerance = tolerance if "tolerance" in recipe.automatic else recipe.tolerance
    reading = with_finite_bonus(recipe.reading, span) if "exploration_bonus" in recipe.automatic else recipe.reading
    return replace(recipe, reading=replace(reading, lowest=lowest, highest=highest), tolerance=tolerance)


def _with_metric(start: UnitRecipe, layout: Layout, records: Records, span: float) -> UnitRecipe:
    before, after = layout.inputs(records), layout.inputs(records, "next_")
    metric = start.metric
    if "weights" in start.automatic:
        measured = (measured_axis(axis, before[:, axis.source], after[:, axis.source]) for axis in metric.axes)
        metric = replace(metric, axes=tuple(axis for axis in measured if axis.weight) or metric.axes)
        metric = without_noise(metric, layout, records)
    else:
        _check_weights(metric, after)
    by_axis = zip(metric.axes, moves(metric, layout, records)[2].T, strict=True)
    changes = [rms(change) for axis, change in by_axis if axis.weight != APART]
    step = (math.hypot(*changes) if metric.euclidean else max(changes, default=0)) or 1.0
    gaps = gaps_to_older(metric, before, records["action"], start.reading.neighbours)
    radius = min(MAX_RADIUS_STEPS * step, float(np.quantile(gaps, KNOWN_SHARE)) if len(gaps) else math.inf)
    cover = _Cover(start, metric, layout, records)
    if radius < (fine := FINE_RADIUS_STEPS * step):
        radius = cover.widened(radius, FINE_UNITS, fine) or fine
    radius = cover.widened(radius, COARSE_UNITS, math.inf) or radius  # categories stay apart at any radius
    lipschitz = OPTIMISM * span / step
    slope = lipschitz if start.reading.optimistic else 0.0
    reading = replace(start.reading, metric=metric, free_radius=radius, slope=slope)
    return replace(start, reading=reading, radius=radius, lipschitz=lipschitz)


class _Cover(NamedTuple):
    """The units that some samples make."""

    start: UnitRecipe
    metric: Metric
    layout: Layout
    records: Records

    def widened(self, radius: float, units: int, limit: float) -> float | None:
        """The first from this one on with which they are no more than so many, or None if that is past the limit."""
        for _ in range(MAX_WIDENINGS):
            if len(self.records) <= units or self._fits(radius, units):
                return radius
            if (radius := radius * WIDENING) > limit:
                break
        return None

    def _fits(self, radius: float, units: int) -> bool:
        reading = Reading(self.metric, neighbours=self.start.reading.neighbours)
        recipe = replace(self.start, reading=reading, radius=radius, max_units=units)
        samples = SampleSet(self.metric.space(), recipe, self.layout)
        for first in range(0, len(self.records), _ROWS_AT_ONCE):
            ended = self.records[first : first + _ROWS_AT_ONCE].copy()
            ended["terminated"] = True  # with no next states there are no pointers to keep
            samples.ingest(ended)
            if samples.refused:
                return False
        return True


def _check_weights(metric: Metric, inputs: Floats) -> None:
    """The user's own, which nothing brings to a size that suits the kernels."""
    plain = [axis for axis in metric.axes if axis.weight != APART and not (axis.log_floor or axis.period)]
    size = max((float(np.ptp(inputs[:, axis.source])) * axis.weight for axis in plain), default=0.0)
    least, most = WEIGHTED_SIZES
    if size > most or (0 < size < least and len(plain) == len(metric.axes)):
        raise InputError(
            f"with metric.weights the observations span {size:.3g}, and distances work from {least:g} to {most:g}: "
            "leave the weights out to have them chosen, or change the observations' units"
        )
