"""A user's plant, in Python."""

import numpy as np

import rtpace


class Tank(rtpace.Plant):
    observations = ("level",)
    actions = ("closed", "open")
    reward_range = (-1.0, 0.0)
    episode_steps = 50

    def reset(self, rng: np.random.Generator) -> list[float]:
        return [rng.random()]

    def step(self, observation: np.ndarray, action: int, rng: np.random.Generator) -> tuple[list[float], float, bool]:
        level = min(1.0, 0.9 * float(observation[0]) + action * (0.09 + 0.02 * rng.random()))
        return [level], -abs(level - 0.5), False
