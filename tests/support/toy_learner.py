"""R-max on a finite plant. Of rtpace it knows only the interfaces."""

from dataclasses import dataclass

import numpy as np

from rtpace.core.learner import Learner, Recipe
from rtpace.core.policy import Policy
from rtpace.core.settings import LearnerSettings


class ToySettings(LearnerSettings):
    known_after: int = 5


@dataclass(frozen=True)
class Toy(Recipe):
    name, settings = "toy", ToySettings

    shape: tuple[int, int]
    known_after: int
    unknown_value: float

    @classmethod
    def configure(cls, task):
        best = task.spec.reward_range[1] / (1 - task.settings.gamma)
        return cls((task.spec.states, len(task.spec.actions)), task.settings.known_after, best)

    def learned(self, task):
        return Toy(self.shape, 1, 0.0)

    def policy(self):
        return Table(self)

    def learner(self, task):
        return Counting(self, task.settings.gamma)


class Table(Policy):
    def __init__(self, recipe):
        self.q, self.known = np.full(recipe.shape, recipe.unknown_value), np.zeros(recipe.shape, bool)

    @property
    def size(self):
        return int(self.known.sum())

    def values(self, inputs):
        return self.q[inputs[:, 0].astype(int)]

    def has_data(self, inputs, actions, radii):
        return self.known[inputs[:, 0].astype(int), actions]

    def apply(self, arrays):
        self.q, self.known = arrays["q"].reshape(self.q.shape), arrays["known"].reshape(self.q.shape)

    def arrays(self):
        return {"q": self.q, "known": self.known}


class Counting(Learner):
    def __init__(self, recipe, gamma):
        super().__init__(recipe, recipe.policy())
        self.gamma, self.rewards, self.moves = gamma, np.zeros(recipe.shape), np.zeros((*recipe.shape, recipe.shape[0]))

    def ingest(self, records):
        states, reached = (records[name][:, 0].astype(int) for name in ("obs", "next_obs"))
        np.add.at(self.rewards, (states, records["action"]), records["reward"])
        np.add.at(self.moves, (states, records["action"], reached), 1)
        return np.ones(len(records), bool)

    def work(self, budget):
        counts, q = self.moves.sum(axis=2), np.zeros(self.recipe.shape)
        known = counts >= self.recipe.known_after
        for _ in range(200):
            backup = (self.rewards + self.gamma * (self.moves * q.max(axis=1)).sum(axis=2)) / counts.clip(min=1)
            q = np.where(known, backup, self.recipe.unknown_value)
        self.policy.apply({"q": q, "known": known})
        return 0, True
