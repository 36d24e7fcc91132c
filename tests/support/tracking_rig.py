"""The learner of a goal and its policy with no driver between them, so that a test can do anything to the samples."""

from collections import deque

import numpy as np

from rtpace.core.goal.definition import Goal, Output, Track
from rtpace.core.learner import UNTIL_CONVERGED
from rtpace.core.samples import Chooser
from rtpace.learners.model.tracking.learner import TrackingLearner
from rtpace.learners.model.tracking.recipe import TrackingRecipe

NAMES = ("y", "weather", "y_set_point", "last_u")
_COUNTS = [(name, int) for name in ("plant", "boot", "sequence", "step", "missed", "chooser")]
SAMPLE = np.dtype([*_COUNTS, ("context", float, 0), ("obs", float, 4), ("next_obs", float, 4)])


class Heater:
    """Its reading follows 20 + gain u + load + weather. `sensor` and `vane` turn the truth into what is read."""

    def __init__(self, gain=0.6, lag=12, dead=3, noise=0.05, to=45.0, y=20.0, seed=1000):
        self.gain, self.lag, self.noise, self.to, self.y = gain, lag, noise, to, y
        self.load = self.weather = 0.0
        self.sensor = self.vane = float
        self.coming, self.rng = deque([0.0] * dead), np.random.default_rng(seed)
        self.observation = np.array([y, 0.0, to, 0.0])

    def step(self, u):
        self.coming.append(self.gain * u + self.weather)
        self.y += (20 + self.coming.popleft() + self.load - self.y) * -np.expm1(-1 / self.lag)
        reading = self.sensor(self.y + self.rng.normal(0, self.noise))
        self.observation = np.array([reading, self.vane(self.weather), self.to, u])


class TrackingRig:
    def __init__(self, *heaters, bands=(), slew=None):
        track, output = Track("y", 0, 2, None, 0.0, (None, None)), Output("u", 3, 0.0, 100.0, 0.0, slew_per_step=slew)
        self.recipe = TrackingRecipe(Goal((track,), bands, (output,), (0, 1), 2, 1.0), NAMES, 0)
        self.heaters, self.samples = heaters or (Heater(),), []
        self.heater, self.learner = self.heaters[0], TrackingLearner(self.recipe, self.recipe.policy())
        self.recalls = [self.learner.policy.new_recall() for _ in self.heaters]

    @property
    def strategy(self):
        return self.learner.policy.strategies[()]

    def run(self, steps, other=None, budget=UNTIL_CONVERGED):
        """Returns the first heater's true readings and outputs. `other` is an output that someone else chooses."""
        course = []
        for _ in range(steps):
            step, batch = len(self.samples), np.zeros(len(self.heaters), SAMPLE)
            for plant, (heater, recall) in enumerate(zip(self.heaters, self.recalls, strict=True)):
                before = heater.observation
                inputs = recall.before(before, 0, np.empty(0))
                heater.step(self.learner.policy.decide(inputs, b"", np.inf, plant, step)[0] if other is None else other)
                recall.add(before, 0, heater.observation)
                chooser = Chooser.POLICY if other is None else Chooser.OTHER
                batch[plant] = plant, 0, step, step, 0, chooser, (), before, heater.observation
            self.samples.append(batch)
            self.learner.ingest(batch)
            if self.learner.is_due:
                self.learner.work(budget)
            course.append((self.heater.y, self.heater.observation[-1]))
        return np.array(course).T

    def restart(self):
        arrays, self.learner = self.learner.policy.arrays(), TrackingLearner(self.recipe, self.recipe.policy())
        self.learner.take_up(arrays)
        self.learner.ingest(np.concatenate(self.samples))
        self.learner.work(UNTIL_CONVERGED)
