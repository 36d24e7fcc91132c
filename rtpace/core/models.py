"""What a plant can tell a reference solver about itself."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from rtpace.core.arrays import Flags, Floats, Ints


@dataclass(frozen=True)
class FiniteModel:
    """A transition table, one array entry for each (state, action, outcome). Gives the `exact` reference.

    A state-action with no entry is not allowed.
    """

    states: int
    actions: int
    state: Ints
    action: Ints
    probability: Floats
    next_state: Ints
    reward: Floats
    terminated: Flags

    @classmethod
    def from_rows(cls, states: int, actions: int, rows: Iterable[tuple[int, int, float, int, float, bool]]) -> Self:
        """Build the table from rows of (state, action, probability, next state, reward, terminated)."""
        table = np.fromiter(rows, dtype="i8,i8,f8,i8,f8,?")
        return cls(states, actions, table["f0"], table["f1"], table["f2"], table["f3"], table["f4"], table["f5"])


@dataclass(frozen=True)
class GridModel:
    """A small continuous model. Gives the `grid` reference."""

    actions: int
    low: Sequence[float]
    high: Sequence[float]
    periodic: Sequence[bool]
    outcomes: Callable[[Floats, int], Sequence[tuple[float, Floats, Floats, Flags]]]
    """For rows of states and one action: (probability, next states, rewards, terminated) of each noise value."""


@dataclass(frozen=True)
class PlannerModel:
    """A deterministic model that is too large for a grid. Gives the `planner` reference."""

    actions: int
    start: Floats
    advance: Callable[[Floats, Ints], tuple[Floats, Floats]]
    """For rows of states and one action each: next states and rewards."""


Model = FiniteModel | GridModel | PlannerModel
