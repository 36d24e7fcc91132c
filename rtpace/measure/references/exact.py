"""The `exact` reference: policy iteration on a finite MDP."""

import numpy as np
from numpy.typing import ArrayLike

from rtpace.core.arrays import Floats, Ints, Records
from rtpace.core.errors import InputError
from rtpace.core.models import FiniteModel
from rtpace.measure.references.rounding import difference
from rtpace.measure.references.store import Store, stored_values

MAX_STATE_ACTIONS = 10_000_000


class ExactReference:
    """`values` is V*, and `policy` an optimal action for each state. A state that allows no action is worth 0."""

    def __init__(self, model: FiniteModel, gamma: float, store: Store) -> None:
        import scipy  # only a finite plant needs it

        check_table(model)
        self.gamma = gamma
        shape, pairs = (model.states, model.actions), model.states * model.actions
        pair = model.state * model.actions + model.action
        self._allowed = np.bincount(pair, minlength=pairs).reshape(shape) > 0
        self._rewards = np.bincount(pair, model.probability * model.reward, pairs).reshape(shape)
        going_on = np.where(model.terminated, 0.0, model.probability)
        self._moves = scipy.sparse.csr_array((going_on, (pair, model.next_state)), shape=(pairs, model.states))

        problem = (gamma, self._allowed, self._rewards, self._moves.data, self._moves.indices, self._moves.indptr)
        self.values = stored_values(store, "exact", problem, self._iterate_policies)
        self._gaps = self._shortfalls(self.values)
        self.policy: Ints = self._gaps.argmin(axis=1)

    def evaluate(self, policy: ArrayLike) -> Floats:
        """V^π, for one action in each state, or one row of action probabilities in each state."""
        import scipy

        states, actions = self._allowed.shape
        given = np.asarray(policy)
        chances = (given[:, None] == np.arange(actions) if given.ndim == 1 else given).astype(np.float64)
        if chances.shape != (states, actions) or not np.allclose(
            (chances * self._allowed).sum(axis=1), self._allowed.any(axis=1)
        ):
            raise InputError(f"a policy must choose among the allowed actions in each of the {states} states")
        state, action = np.nonzero(chances)
        choice = scipy.sparse.csr_array(
            (chances[state, action], (state, state * actions + action)), shape=(states, states * actions)
        )
        system = scipy.sparse.eye_array(states, format="csr") - self.gamma * (choice @ self._moves)
        return np.asarray(scipy.sparse.linalg.spsolve(system, choice @ self._rewards.ravel()), dtype=np.float64)

    def gaps(self, steps: Records) -> Floats:
        """V*(s) - Q*(s, a) of each step."""
        state, action = steps["obs"][:, 0].astype(np.int64), steps["action"]
        states, actions = self._allowed.shape
        known = (state >= 0) & (state < states) & (action >= 0) & (action < actions)
        known[known] = self._allowed[state[known], action[known]]
        for row in np.flatnonzero(~known)[:1]:
            raise InputError(f"the run took action {action[row]} in state {state[row]}, which the model does not have")
        self._check_moves(steps[~steps["terminated"]])
        gaps: Floats = self._gaps[state, action]
        return gaps

    def _check_moves(self, steps: Records) -> None:
        """A table that leaves out what really happens would give a TCE that only looks exact."""
        states, actions = self._allowed.shape
        state, reached = steps["obs"][:, 0].astype(np.int64), steps["next_obs"][:, 0].astype(np.int64)
        possible = (reached >= 0) & (reached < states)
        if possible.any():
            possible[possible] = self._moves[(state * actions + steps["action"])[possible], reached[possible]] > 0
        for row in np.flatnonzero(~possible)[:1]:
            raise InputError(
                f"action {steps['action'][row]} led from state {state[row]} to {reached[row]}, which the model rules "
                "out: correct the model, or use `rtpace score --learned`"
            )

    def _shortfalls(self, values: Floats) -> Floats:
        """How far each action's Q is below `values`; infinite where the action is not allowed."""
        q = self._rewards + self.gamma * (self._moves @ values).reshape(self._rewards.shape)
        return difference(values[:, None], np.where(self._allowed, q, -np.inf), float(np.abs(values).max()))

    def _iterate_policies(self) -> Floats:
        policy = self._allowed.argmax(axis=1)
        values = self.evaluate(policy)
        while True:
            shortfalls = self._shortfalls(values)
            policy = np.where(shortfalls.min(axis=1) < 0, shortfalls.argmin(axis=1), policy)
            previous, values = values, self.evaluate(policy)
            # Testing the values, not the policy, also ends a cycle between actions that differ only by rounding.
            if (values - previous).sum() <= 0:
                return values


def check_table(model: FiniteModel) -> None:
    if not 0 < model.states * model.actions <= MAX_STATE_ACTIONS:
        raise InputError(f"a FiniteModel needs from 1 to {MAX_STATE_ACTIONS:,} state-actions")
    columns = (model.state, model.action, model.probability, model.next_state, model.reward, model.terminated)
    if any(np.shape(column) != (len(model.state),) for column in columns):
        raise InputError("the arrays of a FiniteModel must be flat and of one length")
    for name, count in (("state", model.states), ("action", model.actions), ("next_state", model.states)):
        column = getattr(model, name)
        if column.dtype.kind not in "iu" or not ((column >= 0) & (column < count)).all():
            raise InputError(f"the model's {name} must hold whole numbers from 0 to {count - 1}")
    if not (np.isfinite(model.reward).all() and (model.probability >= 0).all()):
        raise InputError("the model's rewards must be finite, and its probabilities at least 0")
    pair = model.state * model.actions + model.action
    mass = np.bincount(pair, model.probability)
    for wrong in np.flatnonzero((np.bincount(pair) > 0) & (np.abs(mass - 1) > 1e-6))[:1]:
        state, action = divmod(wrong, model.actions)
        raise InputError(
            f"the model's probabilities for state {state} and action {action} sum to {mass[wrong]:g}, not 1"
        )
