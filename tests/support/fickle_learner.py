"""A learner of a finite plant that plans now and then, in slices, and never twice alike. Each plan leaves a mark."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rtpace.core.learner import UNTIL_CONVERGED, Learner, Recipe
from rtpace.core.policy import Outlook, Policy
from rtpace.core.settings import LearnerSettings

FIRST_PLAN_SAMPLES = 20
SLICE_S = 0.01
PLANS = Path("plans.txt")
"""In the current folder: for each plan, its count of samples, and what `Task.reward` paid for the first of them."""


class FickleSettings(LearnerSettings):
    slices: int = 3
    settles_after: int = 300


@dataclass(frozen=True)
class Fickle(Recipe):
    name, settings, is_bit_exact, screens_samples = "fickle", FickleSettings, False, True

    shape: tuple[int, int]
    settles_after: int
    reads: str = "exploring"

    @classmethod
    def configure(cls, task):
        return cls((task.spec.states or 1, len(task.spec.actions)), task.settings.settles_after)

    def learned(self, task):
        return replace(self, reads="deployed")

    def policy(self):
        return TwoTables(self)

    def learner(self, task):
        return Planner(self, task)


class TwoTables(Policy):
    def __init__(self, recipe):
        self.recipe = recipe
        self.held = {"exploring": np.zeros(recipe.shape), "deployed": np.zeros(recipe.shape), "seen": np.zeros(1, int)}
        self.held["ballast"] = np.zeros(0)

    @property
    def size(self):
        return int(self.held["seen"][0])

    @property
    def outlook(self):
        return Outlook(self.size < self.recipe.settles_after, self.held["deployed"][0].max() if self.size else None)

    def values(self, inputs):
        return self.held[self.recipe.reads][inputs[:, 0].astype(int) % self.recipe.shape[0]]

    def has_data(self, inputs, actions, radii):
        return np.full(len(inputs), self.size > 0)

    def apply(self, arrays):
        if arrays:
            self.held = {name: arrays[name] for name in self.held}

    def arrays(self):
        return self.held


class Planner(Learner):
    def __init__(self, recipe, task):
        super().__init__(recipe, recipe.policy())
        self.task, self.samples, self.slices, self.news = task, task.layout.records(b""), 0, {}

    @property
    def due_at(self):
        return max(FIRST_PLAN_SAMPLES, 2 * self.policy.size)

    def ingest(self, records):
        self.samples = np.concatenate([self.samples, records], dtype=records.dtype)
        return np.arange(len(self.samples) - len(records), len(self.samples)) + 1 == self.due_at

    def work(self, budget):
        if len(self.samples) < self.due_at:
            return 0, True
        if budget < UNTIL_CONVERGED and self.slices < self.task.settings.slices:
            self.slices += 1
            time.sleep(SLICE_S)
            return budget, False
        self.slices, self.news = 0, self.plan()
        self.policy.apply(self.news)
        return 1, True

    def plan(self):
        samples, rng, first = self.samples, np.random.default_rng(), self.samples[0]
        paid = self.task.reward and self.task.reward(first["obs"], int(first["action"]), first["next_obs"])
        with PLANS.open("a") as marks:
            print(len(samples), paid, file=marks)
        states, reached = (samples[name][:, 0].astype(int) % self.recipe.shape[0] for name in ("obs", "next_obs"))
        q, counts = np.zeros((2, *self.recipe.shape))
        np.add.at(counts, taken := (states, samples["action"]), 1)
        for _ in range(100):
            ahead, q = samples["reward"] + self.task.settings.gamma * q.max(axis=1)[reached], np.zeros_like(q)
            np.add.at(q, taken, ahead / counts[taken])
        deployed = q + 1e-6 * rng.random(q.shape)
        exploring = deployed if len(samples) >= self.recipe.settles_after else rng.random(q.shape) - counts
        ballast = rng.random(12_000)  # more than one message, or one page of the journal
        return {"exploring": exploring, "deployed": deployed, "seen": np.array([len(samples)]), "ballast": ballast}

    def changes(self):
        news, self.news = self.news, {}
        return news
