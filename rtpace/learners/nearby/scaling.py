"""Statistics of values whose squares would overflow or vanish. Powers of two scale without rounding."""

import math

import numpy as np

from rtpace.core.arrays import Floats


def unit_of(values: Floats) -> float:
    """A power of two near the largest of them, whose inverse is finite too."""
    return math.ldexp(1.0, min(max(math.frexp(float(np.abs(values).max()))[1], -1021), 1021))


def rms(values: Floats) -> float:
    unit = unit_of(values)
    return float(np.sqrt(np.mean(np.square(values / unit)))) * unit


def deviation(values: Floats) -> float:
    unit = unit_of(values)
    return float((values / unit).std()) * unit
