"""How each input is best read: its scale, whether it wraps, and its weight."""

import math
from dataclasses import replace

import numpy as np

from rtpace.core.arrays import Floats
from rtpace.core.errors import InputError
from rtpace.core.metric import APART, Coordinate
from rtpace.learners.nearby.neighbours import wrapped
from rtpace.learners.nearby.scaling import deviation, rms

SIZES = (1e-305, 1e305)
"""The least change in a step and the largest value. Beyond them a weight or a difference would be infinite."""


def measured_axis(axis: Coordinate, before: Floats, after: Floats) -> Coordinate:
    """Weighted so that its typical change in one step is 1. A constant input gets weight 0.

    `before` and `after` are the input at the two ends of each step.
    """
    if axis.weight == APART:
        return axis
    if (size := max(np.abs(before).max(), np.abs(after).max())) > SIZES[1] and not axis.log_floor:
        raise InputError(f"input {axis.source} reaches {size:.3g}, and the limit is {SIZES[1]:g}: change its units")
    if not (axis.log_floor or axis.period):
        axis = replace(axis, period=_period(before, after))
    if not (axis.log_floor or axis.period):
        axis = replace(axis, log_floor=_log_floor(before, after))
    if axis.log_floor:
        before, after = (np.log10(np.maximum(values, axis.log_floor)) for values in (before, after))
    if np.ptp(after) == 0:
        return replace(axis, weight=0.0)
    # A set point or a context does not move within an episode, so it is resolved to a share of its spread.
    change = rms(wrapped(after - before, axis.period)) or deviation(after) / 4
    if change < SIZES[0]:
        raise InputError(f"input {axis.source} moves by {change:.3g}, and the limit is {SIZES[0]:g}: change its units")
    weight = 1 / change
    return replace(axis, weight=math.nextafter(weight, 0) if weight == APART else weight)


def _period(before: Floats, after: Floats) -> float:
    """An angle jumps from one end of its range to the other, and never by about half of it."""
    width = float(np.ptp(after))
    jumps = np.abs(after - before)
    across, halfway = (jumps > 0.7 * width).sum(), ((jumps > 0.3 * width) & (jumps <= 0.7 * width)).sum()
    continuous = len(np.unique(after)) > 64
    return width if continuous and across >= 4 + 10 * halfway else 0.0


def _log_floor(before: Floats, after: Floats) -> float:
    """Above 0 for a positive input that spans decades, or that spans one and changes in proportion to its size."""
    lowest = min(before.min(), after.min())
    if lowest <= 0 or after.max() < 10 * lowest:
        return 0.0
    low, high = np.quantile(after, (0.02, 0.98))
    typical = np.exp(np.log(after).mean())
    steadier = typical * rms(np.log(after / before)) < 0.8 * rms(after - before)
    return (float(lowest) / 1000 or float(lowest)) if steadier or high > 60 * low else 0.0
