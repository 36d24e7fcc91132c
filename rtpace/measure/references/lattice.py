"""A value function on a regular grid, found by value iteration and read by multilinear interpolation."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from rtpace.core.arrays import Floats
from rtpace.core.errors import InputError
from rtpace.core.models import Axis, GridModel, Outcomes
from rtpace.cython_ext.dynamics import Cells, ValueIteration
from rtpace.host.threads import mapped
from rtpace.measure.references.rounding import RELATIVE_NOISE
from rtpace.measure.references.store import Store, stored_values

MAX_WEIGHTS = 50_000_000
"""Of nodes × actions × corners of a cell."""
TOLERANCE = 1e-7
"""Of the solved values, as a share of the largest."""
SWEEPS_PER_POLICY = 8


def outcomes_of(model: GridModel, states: Floats, action: int) -> Outcomes:
    """What the model says will follow, checked."""
    outcomes = model.outcomes(states, action)
    for _, following, rewards, terminated in outcomes:
        if np.shape(following) != states.shape or not np.shape(rewards) == np.shape(terminated) == (len(states),):
            raise InputError("the plant's model must return one next state, reward and flag for each row of states")
        if not (np.isfinite(following).all() and np.isfinite(rewards).all()):
            raise InputError("the plant's model returned a state or reward that is not finite")
    chances = [outcome[0] for outcome in outcomes]
    if not math.isclose(sum(chances), 1, abs_tol=1e-6) or min(chances) < 0:
        raise InputError(f"the model's probabilities for action {action} must be at least 0 and sum to 1")
    return outcomes


class Lattice:
    """The optimal values of a model whose next states are spread over the corners of their cells."""

    def __init__(self, model: GridModel, gamma: float, store: Store, threads: int = 1) -> None:
        check_grid(model)
        settings = np.array([(axis.low, axis.high, axis.cells, axis.periodic) for axis in model.axes], np.float64)
        self._cells, self._gamma = Cells(settings), gamma
        with mapped(partial(outcomes_of, model, grid_nodes(model.axes)), range(model.actions), threads) as of_each:
            outcomes = list(of_each)

        # All that the solver sees of the model goes into the key, so no edit to a plant can meet a stale solution.
        behaviour = [part for of_action in outcomes for outcome in of_action for part in outcome]
        self._values = stored_values(
            store, "lattice", [gamma, model.actions, settings, *behaviour], lambda: self._solve(outcomes)
        )

    def values(self, states: Floats) -> Floats:
        """V for rows of states. A state outside the grid counts as the nearest one inside."""
        return self._cells.interpolate(self._values, np.ascontiguousarray(states, np.float64))

    def backup(self, outcomes: Outcomes) -> Floats:
        """E[r + γ·V(s')]."""
        expected = np.zeros(len(outcomes[0][1]))
        for chance, following, rewards, terminated in outcomes:
            expected += chance * (rewards + self._gamma * np.where(terminated, 0.0, self.values(following)))
        return expected

    def _solve(self, outcomes: Sequence[Outcomes]) -> Floats:
        """Value iteration in place, with cheap sweeps under the greedy policy between the full ones."""
        rewards = np.array([sum(chance * reward for chance, _, reward, _ in each) for each in outcomes], np.float64)
        iteration = ValueIteration(self._cells, rewards, list(map(self._moves, outcomes)))
        # From below, every sweep raises the values, which makes the mix of sweeps converge.
        values: Floats = np.full(rewards.shape[1], min(0.0, rewards.min()) / (1 - self._gamma))
        share, largest_reward = max(TOLERANCE * (1 - self._gamma), 1e-14), np.abs(rewards).max()
        while iteration.improve(values) > share * max(np.abs(values).max(), largest_reward):
            iteration.follow(values, SWEEPS_PER_POLICY)
            self._leap(iteration, values)
        return values

    def _leap(self, iteration: ValueIteration, values: Floats) -> None:
        """Four more sweeps, and then as much of the rest as is certain, so the values stay below the true ones.

        If a sweep there and back raises each value by at least some share of its last rise, so does every later one.
        """
        rises = []
        for _ in range(2):
            before = values.copy()
            iteration.follow(values, 2)
            rises.append(values - before)
        if (moved := rises[0] > RELATIVE_NOISE * np.abs(values).max()).any():
            share = np.clip((rises[1][moved] / rises[0][moved]).min(), 0, self._gamma**2)
            values += share / (1 - share) * rises[1] * moved

    def _moves(self, outcomes: Outcomes) -> tuple[Floats, Floats]:
        """For each node and outcome: the next state, and the weight of its value."""
        weights = [np.where(terminated, 0.0, self._gamma * chance) for chance, _, _, terminated in outcomes]
        following = np.stack([outcome[1] for outcome in outcomes], axis=1)
        return np.ascontiguousarray(following, np.float64), np.stack(weights, axis=1, dtype=np.float64)


def _shape(axes: Sequence[Axis]) -> tuple[int, ...]:
    return tuple(axis.cells + (not axis.periodic) for axis in axes)


def grid_nodes(axes: Sequence[Axis]) -> Floats:
    ticks = [np.linspace(axis.low, axis.high, axis.cells + 1)[: -1 if axis.periodic else None] for axis in axes]
    return np.stack(np.meshgrid(*ticks, indexing="ij"), axis=-1).reshape(-1, len(ticks))


def check_grid(model: GridModel) -> None:
    axes, weights = model.axes, model.actions * math.prod(_shape(model.axes)) * 2 ** len(model.axes)
    if not axes or not all(axis.cells >= 1 and -math.inf < axis.low < axis.high < math.inf for axis in axes):
        raise InputError("the plant's model needs axes, each with finite low < high and at least one cell")
    if not 0 < weights <= MAX_WEIGHTS:
        raise InputError(
            f"the model's grid has {weights:,} nodes × actions × cell corners; the limit is {MAX_WEIGHTS:,}"
        )
