"""The line between a loss and rounding noise."""

import numpy as np

from rtpace.core.arrays import Floats

RELATIVE_NOISE = 1e-11


def difference(left: Floats, right: Floats, scale: Floats | float) -> Floats:
    """`left - right`, and exactly 0 where that is within the rounding noise of values of size `scale`."""
    result = left - right
    result[np.abs(result) <= RELATIVE_NOISE * np.abs(scale)] = 0.0
    return result
