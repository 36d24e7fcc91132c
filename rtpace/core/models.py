"""What a plant can tell a reference solver about itself."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np

from rtpace.core.arrays import Flags, Floats, Ints

_Function = TypeVar("_Function", bound=Callable[..., Any])


def thread_safe(function: _Function) -> _Function:
    """Marks a function of a model that several threads may call at once."""
    vars(function)["thread_safe"] = function  # no mere flag, which `functools.wraps` would copy to any wrapper
    return function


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
class Axis:
    """One dimension of a grid, cut into equal cells. On a periodic axis, `high` is the same place as `low`."""

    low: float
    high: float
    cells: int
    periodic: bool = False


Outcomes = Sequence[tuple[float, Floats, Floats, Flags]]
"""(probability, next states, rewards, terminated) for each value of the noise."""


@dataclass(frozen=True)
class GridModel:
    """A small continuous model, with one axis for each number in an observation. Gives the `grid` reference."""

    actions: int
    axes: Sequence[Axis]
    outcomes: Callable[[Floats, int], Outcomes]
    """What may follow rows of states under one action."""


@dataclass(frozen=True)
class PlannerModel:
    """A deterministic model that never terminates and is too large for a fine grid. Gives the `planner` reference.

    The search is steered by a coarse grid on a summary of the state. A poor summary makes plans worse, never untrue.
    """

    actions: int
    advance: Callable[[Floats, Ints], tuple[Floats, Floats]]
    """For rows of states and one action each: next states and rewards."""
    lowest_reward: float
    axes: Sequence[Axis]
    """The grid, with one axis for each number in a summary."""
    summarise: Callable[[Floats], Floats] = np.asarray
    """Rows of states to rows of the few numbers that matter most. By default, the state itself."""
    expand: Callable[[Floats], Floats] = np.asarray
    """Rows of summaries to a typical state for each."""

    @property
    def is_thread_safe(self) -> bool:
        return all(getattr(one, "thread_safe", None) is one for one in (self.advance, self.summarise, self.expand))


Model = FiniteModel | GridModel | PlannerModel
