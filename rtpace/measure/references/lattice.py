"""A value function on a regular grid, found by value iteration and read by multilinear interpolation."""

import math
from collections.abc import Sequence

import numpy as np
import scipy  # which loads each part at its first use, so that a replay need not

from rtpace.core.arrays import Floats
from rtpace.core.errors import InputError
from rtpace.core.models import Axis, GridModel, Outcomes
from rtpace.measure.references.store import Store, stored_values

MAX_WEIGHTS = 50_000_000
"""Of nodes × actions × corners of a cell."""
TOLERANCE = 1e-7
"""Of the solved values, as a share of the largest."""
SWEEPS_PER_POLICY = 20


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

    def __init__(self, model: GridModel, gamma: float, store: Store) -> None:
        self._axes, self._gamma = model.axes, gamma
        self._shape = _shape(model.axes)
        check_grid(model)
        nodes = grid_nodes(model.axes)
        outcomes = [outcomes_of(model, nodes, action) for action in range(model.actions)]

        # All that the solver sees of the model goes into the key, so no edit to a plant can meet a stale solution.
        settings = np.array([(axis.low, axis.high, axis.cells, axis.periodic) for axis in model.axes])
        behaviour = [part for of_action in outcomes for outcome in of_action for part in outcome]
        values = stored_values(
            store, "lattice", [gamma, model.actions, settings, *behaviour], lambda: self._solve(outcomes)
        )
        self._values = values.reshape(self._shape)

    def values(self, states: Floats) -> Floats:
        """V for rows of states. A state outside the grid counts as the nearest one inside."""
        return scipy.ndimage.map_coordinates(self._values, self._positions(states), order=1, mode="grid-wrap")

    def backup(self, outcomes: Outcomes) -> Floats:
        """E[r + γ·V(s')]."""
        expected = np.zeros(len(outcomes[0][1]))
        for chance, following, rewards, terminated in outcomes:
            expected += chance * (rewards + self._gamma * np.where(terminated, 0.0, self.values(following)))
        return expected

    def _positions(self, states: Floats) -> Floats:
        """States in units of cells, one row for each axis."""
        positions = np.empty(states.shape[::-1])
        for row, column, axis in zip(positions, states.T, self._axes, strict=True):
            row[:] = (column - axis.low) * (axis.cells / (axis.high - axis.low))
            if not axis.periodic:
                row.clip(0, axis.cells, out=row)
        return positions

    def _corner_weights(self, states: Floats, scale: Floats) -> "scipy.sparse.csr_array":
        """The matrix that interpolates node values at `states`, with each row multiplied by `scale`."""
        rows = len(states)
        corners, weights = np.zeros((rows, 1), dtype=np.int32), scale[:, None]
        for position, size in zip(self._positions(states), self._shape, strict=True):
            below = np.floor(position)
            share = (position - below)[:, None]
            sides = (np.stack([below, below + 1], axis=1) % size).astype(np.int32)
            corners = (corners[:, None, :] * size + sides[:, :, None]).reshape(rows, -1)
            weights = np.hstack([weights * (1 - share), weights * share])
        starts = np.arange(rows + 1, dtype=np.int32) * corners.shape[1]
        return scipy.sparse.csr_array((weights.ravel(), corners.ravel(), starts), shape=(rows, math.prod(self._shape)))

    def _solve(self, outcomes: Sequence[Outcomes]) -> Floats:
        """Value iteration, with cheap sweeps under the greedy policy between the full ones."""
        rewards = np.array([sum(chance * reward for chance, _, reward, _ in each) for each in outcomes], np.float64)
        moves = []
        for each in outcomes:
            parts = (
                self._corner_weights(following, np.where(terminated, 0.0, self._gamma * chance))
                for chance, following, _, terminated in each
            )
            moves.append(sum(parts, next(parts)))
        # From below, every sweep raises the values, which makes the mix of sweeps converge.
        values: Floats = np.full(rewards.shape[1], min(0.0, rewards.min()) / (1 - self._gamma))
        while True:
            q = rewards + [move @ values for move in moves]
            previous, values = values, np.asarray(q.max(axis=0), dtype=np.float64)
            scale = max(np.abs(values).max(), np.abs(rewards).max())
            if np.abs(values - previous).max() <= max(TOLERANCE * (1 - self._gamma), 1e-14) * scale:
                return values
            policy = q.argmax(axis=0)
            greedy = [np.flatnonzero(policy == action) for action in range(len(moves))]
            parts_of_policy = [(rows, rewards[a, rows], moves[a][rows]) for a, rows in enumerate(greedy)]
            for _ in range(SWEEPS_PER_POLICY):
                for rows, reward, move in parts_of_policy:
                    values[rows] = reward + move @ values
            del parts_of_policy  # before the next policy's rows are copied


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
