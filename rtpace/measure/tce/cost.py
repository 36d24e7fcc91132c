"""What scoring gives."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rtpace.core.arrays import Flags, Floats, Ints

OnProgress = Callable[[float], None]


@dataclass(frozen=True)
class Cost:
    """In the plant's own reward."""

    steps: int
    on_delay_steps: float
    on_other_steps: float
    standard_error: float | None
    """Of `total`. None if it is taken over episodes and there is only one."""
    suboptimal_steps: int
    reference_error: float | None = None
    """For the `grid` reference, how far `total` moves when the grid is halved."""
    on_fallback_steps: float = 0.0
    caused_by_fallback: float | None = None
    """The loss, on whichever step, that comes from the fallback's actions. It takes a value for every state."""

    @property
    def total(self) -> float:
        return self.on_delay_steps + self.on_other_steps


NO_COST = Cost(0, 0.0, 0.0, 0.0, 0)


def add_costs(costs: Sequence[Cost]) -> Cost:
    """The cost of several plants together."""
    errors = [cost.standard_error for cost in costs if cost.standard_error is not None]
    grid_errors = [cost.reference_error for cost in costs if cost.reference_error is not None]
    caused = [cost.caused_by_fallback for cost in costs if cost.caused_by_fallback is not None]
    return Cost(
        sum(cost.steps for cost in costs),
        math.fsum(cost.on_delay_steps for cost in costs),
        math.fsum(cost.on_other_steps for cost in costs),
        math.hypot(*errors) if len(errors) == len(costs) else None,
        sum(cost.suboptimal_steps for cost in costs),
        # Plants may share a grid, so these errors are not independent.
        math.fsum(grid_errors) if grid_errors else None,
        math.fsum(cost.on_fallback_steps for cost in costs),
        math.fsum(caused) if caused else None,
    )


class ScoredSteps(NamedTuple):
    positions: Ints
    costs: Floats
    delay_step: Flags


NO_STEPS = ScoredSteps(np.zeros(0, np.int64), np.zeros(0), np.zeros(0, bool))
