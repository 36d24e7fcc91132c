"""The `learned` reference, for a plant with no model: the values of the best policy that was found."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from rtpace.core.arrays import Floats, Records
from rtpace.measure.references.rounding import difference


@dataclass(frozen=True)
class LearnedReference:
    values: Callable[[Records], tuple[Floats, Floats]]
    """For some steps, V(s) and V(s') in the plant's own reward. A run is passed in several slices."""
    past_steps: int = field(default=0, kw_only=True)
    """A value may depend on so many steps before, so the slices overlap by as much."""

    def gaps(self, steps: Records, gamma: float) -> Floats:
        """V(s) - r - γ·V(s'). With no model, what happened stands in for the expectation."""
        before, after = self.values(steps)
        return difference(before, steps["reward"] + gamma * np.where(steps["terminated"], 0.0, after), before)
