"""Plants whose sensors glitch, for the tests and for bench/learners/glitches.py."""

import runpy
from pathlib import Path

import numpy as np

import rtpace

DROPOUT_STEPS = 8
KINDS = ("zeros", "dropout", "zero", "-127", "65535", "spike", "low-reward", "high-reward", "derived-reward")
"""All sensors at 0, once or for some steps. One sensor at 0, −127, 65535, or 3 to 1,000 times its value. A wild reward.
One sensor at 65535, with a reward that is computed from it."""

LaggedHeater = runpy.run_path(str(Path(__file__).parents[2] / "examples/lagged_heater.py"))["LaggedHeater"]


class Glitchy(rtpace.Plant):
    """A plant whose reports are wrong at the given steps, with no declared reward range. Its true state is untouched.

    The glitches have their own random numbers, so the plant meets the same noise as in a clean run.
    """

    def __init__(self, plant, glitches, wild_reward=1e6, seed=0):
        self.observations, self.actions, self.action_range = plant.observations, plant.actions, plant.action_range
        self.episode_steps, self.can_terminate = plant.episode_steps, plant.can_terminate
        self._plant, self._glitches, self._wild_reward = plant, glitches, wild_reward
        self._rng, self._steps, self._dark_until = np.random.default_rng(seed), 0, 0

    def reset(self, rng):
        self._state = np.array(self._plant.reset(rng), float)
        return np.zeros_like(self._state) if self._steps < self._dark_until else self._state.copy()

    def step(self, observation, action, rng):
        reached, reward, terminated, *_ = self._plant.step(self._state, action, rng)
        self._state, shown = np.array(reached, float), np.array(reached, float)
        if kind := self._glitches.get(self._steps):
            reward = self._corrupt(kind, shown, reward)
        if self._steps < self._dark_until:
            shown[:] = 0
        self._steps += 1
        return shown, reward, terminated

    def _corrupt(self, kind, shown, reward):
        sensor = self._rng.integers(len(shown))
        match kind:
            case "zeros" | "dropout":
                self._dark_until = self._steps + (DROPOUT_STEPS if kind == "dropout" else 1)
            case "zero" | "-127" | "65535":
                shown[sensor] = 0 if kind == "zero" else float(kind)
            case "spike":
                shown[sensor] *= self._rng.choice([-1, 1]) * 10 ** self._rng.uniform(0.5, 3)
            case "low-reward" | "high-reward":
                return self._wild_reward if kind == "high-reward" else -self._wild_reward
            case "derived-reward":
                shown[sensor] = 65535
                return reward - abs(shown[sensor] - self._state[sensor])
        return reward
