"""The `planner` reference: the return of a plan found by beam search, which is a lower bound on V*."""

import math
from collections.abc import Callable
from concurrent.futures import CancelledError
from threading import Event

import numpy as np

from rtpace.core.arrays import Floats, Ints
from rtpace.core.errors import InputError
from rtpace.core.models import GridModel, Outcomes, PlannerModel
from rtpace.host.threads import mapped
from rtpace.measure.references.lattice import Lattice
from rtpace.measure.references.store import Store

BEAM_WIDTH = 16
WIDE_WEIGHT = 0.2
"""The beam narrows to one plan once the discount has fallen this far."""
LAST_WEIGHT = 1e-4
"""A plan ends once the discount has fallen this far."""
MAX_PLAN_STEPS = 10_000
STATES_PER_SEARCH = (32, 128)
"""Fewer would spend their time in Python, and more would take much memory."""
MAX_THREADS = 8
"""More would only wait for the GIL."""


class PlannerReference:
    """The beam ranks plans by their reward so far plus the guide: rough values from a grid on the model's summary.

    The guide only steers. A state's value is what its plan earns on the full model, and depends on nothing else.
    """

    def __init__(self, model: PlannerModel, gamma: float, store: Store, threads: int) -> None:
        self.gamma = gamma
        self._model = model
        self._length = plan_length(gamma)
        self._threads = min(threads, MAX_THREADS) if model.is_thread_safe else 1
        self._guide = Lattice(guide_model(model), gamma, store, self._threads)

    def guide(self, states: Floats) -> Floats:
        """A quick guess at V for rows of states. It is no bound."""
        return self._guide.values(self._model.summarise(states))

    def values(self, states: Floats, progress: Callable[[float], None]) -> Floats:
        """V for any number of rows of states."""
        fewest, most = STATES_PER_SEARCH
        threads = min(self._threads, math.ceil(len(states) / fewest)) or 1
        searches = threads * math.ceil(len(states) / most / threads)
        shares = [slice(first, None, searches) for first in range(searches)]  # dealt in turn, to be equally hard
        values, abandoned = np.empty(len(states)), Event()
        with mapped(lambda share: self.plan(states[share], abandoned)[0], shares, threads) as results:
            try:
                for done, share in enumerate(shares):
                    progress(done / searches)
                    values[share] = next(results)
            finally:
                abandoned.set()
        return values

    def plan(self, states: Floats, abandoned: Event | None = None) -> tuple[Floats, Ints]:
        """For rows of states: V, and a row of the actions that earn it."""
        count, actions = len(states), self._model.actions
        each = np.arange(count)[:, None]
        beam, earned, weight = states[:, None, :], np.zeros((count, 1)), 1.0
        choices = []
        for _ in range(self._length):
            if abandoned and abandoned.is_set():
                raise CancelledError
            parents = np.repeat(beam.reshape(-1, states.shape[1]), actions, axis=0)
            children, rewards = _advance(self._model, parents, np.arange(len(parents)) % actions)
            earned = np.repeat(earned, actions, axis=1) + weight * rewards.reshape(count, -1)
            weight *= self.gamma
            promise = earned + weight * self.guide(children).reshape(count, -1)
            kept = np.argsort(-promise, axis=1, kind="stable")[:, : BEAM_WIDTH if weight > WIDE_WEIGHT else 1]
            beam, earned = children.reshape(count, -1, states.shape[1])[each, kept], earned[each, kept]
            choices.append(kept.copy())  # a view would hold on to the whole ranking

        plans, member = np.empty((count, self._length), dtype=np.int64), np.zeros(count, dtype=np.int64)
        for step in reversed(range(self._length)):
            member, plans[:, step] = np.divmod(choices[step][each[:, 0], member], actions)
        # The worst case for the steps after the plan keeps V a lower bound.
        return earned[:, 0] + weight * self._model.lowest_reward / (1 - self.gamma), plans


def plan_length(gamma: float) -> int:
    length = math.ceil(math.log(LAST_WEIGHT) / math.log(max(gamma, LAST_WEIGHT)))
    if length > MAX_PLAN_STEPS:
        raise InputError(
            f"at a discount of {gamma} the planner reference needs plans of {length:,} steps; "
            f'the limit is {MAX_PLAN_STEPS:,}. Lower learner.gamma, set tce.reference = "learned", or give --no-tce'
        )
    return length


def guide_model(model: PlannerModel) -> GridModel:
    def outcomes(summaries: Floats, action: int) -> Outcomes:
        following, rewards = _advance(model, model.expand(summaries), np.full(len(summaries), action))
        summarised = model.summarise(following)
        return [(1.0, summarised, rewards, np.zeros(len(summaries), dtype=np.bool_))]

    return GridModel(model.actions, model.axes, outcomes)


def _advance(model: PlannerModel, states: Floats, actions: Ints) -> tuple[Floats, Floats]:
    following, rewards = model.advance(states, actions)
    if np.shape(following) != states.shape or np.shape(rewards) != actions.shape:
        raise InputError("the plant's model must return one next state and reward for each row of states")
    if not (np.isfinite(following).all() and np.isfinite(rewards).all()):
        raise InputError("the plant's model returned a state or reward that is not finite")
    return following, rewards
