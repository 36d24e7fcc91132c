"""The `grid` reference: value iteration on a fine grid, and on one half as fine to show the error."""

from dataclasses import replace

import numpy as np

from rtpace.core.arrays import Floats, Ints, Records
from rtpace.core.errors import InputError
from rtpace.core.models import GridModel
from rtpace.measure.references.lattice import Lattice, outcomes_of
from rtpace.measure.references.rounding import difference
from rtpace.measure.references.store import Store


class GridReference:
    def __init__(self, model: GridModel, gamma: float, store: Store) -> None:
        self.gamma = gamma
        self._model = model
        self._fine = Lattice(model, gamma, store)
        halved = [replace(axis, cells=(axis.cells + 1) // 2) for axis in model.axes]
        self._coarse = Lattice(replace(model, axes=halved), gamma, store)

    def values(self, states: Floats) -> Floats:
        """V for rows of states."""
        return self._fine.values(states)

    def policy(self, states: Floats) -> Ints:
        """The greedy action for rows of states."""
        q = [self._fine.backup(outcomes_of(self._model, states, action)) for action in range(self._model.actions)]
        return np.asarray(np.argmax(q, axis=0), dtype=np.int64)

    def gaps(self, steps: Records) -> Floats:
        """V(s) - E[r + γ·V(s')] of each step: one row for the grid, and one for the halved grid."""
        if steps["obs"].shape[1] != len(self._model.axes):
            raise InputError("a GridModel needs one axis for each number in an observation")
        gaps = np.empty((2, len(steps)))
        for action in np.unique(steps["action"]):
            rows = np.flatnonzero(steps["action"] == action)
            states = steps["obs"][rows]
            outcomes = outcomes_of(self._model, states, int(action))
            for row, lattice in zip(gaps, (self._fine, self._coarse), strict=True):
                values = lattice.values(states)
                row[rows] = difference(values, lattice.backup(outcomes), values)
        return gaps
