"""A random finite MDP, and what a run on any finite plant paid and learned."""

from typing import NamedTuple

import numpy as np

import rtpace
from rtpace.measure.references import ExactReference
from support.plant_runs import MemoryStore
from support.whole_runs import learned_policy, score

OUTCOMES = 4


class NoisyMdp(rtpace.Plant):
    """One endless path. Each state-action leads to four random states, and pays 1 with a chance of its own."""

    observations = ("state",)
    actions = ("a", "b", "c", "d")
    reward_range = (0.0, 1.0)
    can_terminate = False

    def __init__(self, *, draw=0, states=30):
        rng, shape = np.random.default_rng(draw), (states, len(self.actions))
        self.states = states
        self._targets = rng.random((*shape, states)).argsort()[..., :OUTCOMES]
        self._chances = rng.dirichlet(np.ones(OUTCOMES), shape)
        self._edges = self._chances.cumsum(axis=2)[..., :-1]
        self._pays = rng.random(shape)

    def reset(self, rng):
        return [0]

    def step(self, observation, action, rng):
        pair = int(observation[0]), action
        reached = self._targets[pair][self._edges[pair].searchsorted(rng.random())]
        return [reached], float(rng.random() < self._pays[pair]), False

    def model(self):
        rows = [
            (*pair, chance * share, reached, reward, False)
            for pair, pay in np.ndenumerate(self._pays)
            for reached, chance in zip(self._targets[pair], self._chances[pair], strict=True)
            for reward, share in ((1.0, pay), (0.0, 1 - pay))
        ]
        return rtpace.FiniteModel.from_rows(self.states, len(self.actions), rows)


class Verdict(NamedTuple):
    tce: float
    last_to_first: float
    """The TCE of the last tenth of the steps, over that of the first."""
    shortfall: float
    """Of the learned policy, as a share of V*, from the states where the run's episodes began."""


def verdict_on(record, model):
    steps, gamma = record.steps, record.header.gamma
    reference = ExactReference(model, gamma, MemoryStore())
    costs = score(steps, np.zeros(len(steps), bool), reference, gamma, 0.0, 0).per_step
    first, *_, last = (tenth.sum() for tenth in np.array_split(costs, 10))
    q = learned_policy(record).learner.policy.values(np.arange(model.states, dtype=float)[:, None])
    allowed = np.zeros(q.shape, bool)
    allowed[model.state, model.action] = True
    values = reference.evaluate(np.where(allowed, q, -np.inf).argmax(axis=1))
    starts = steps["obs"][np.append(True, (steps["terminated"] | steps["truncated"])[:-1]), 0].astype(int)
    optimal, learned = reference.values[starts].mean(), values[starts].mean()
    return Verdict(costs.sum(), last / first, max(optimal - learned, 0) / abs(optimal))
