"""A room with an on-off heater. Replace it with your own plant."""

import numpy as np

import rtpace


class Heater(rtpace.Plant):
    observations = ("temperature",)
    actions = ("off", "on")
    reward_range = (-10.0, 0.0)  # a reward outside it stops the run
    episode_steps = 100

    def __init__(self, target: float = 21.0) -> None:
        self.target = target

    def reset(self, rng: np.random.Generator) -> list[float]:
        return [rng.uniform(12, 18)]

    def step(self, observation: np.ndarray, action: int, rng: np.random.Generator) -> tuple[list[float], float, bool]:
        """Return the next observation, the reward, and whether the episode has terminated."""
        temperature = observation[0] + 0.05 * (10 - observation[0]) + 1.0 * action + rng.normal(0, 0.05)
        return [temperature], -min(abs(temperature - self.target), 10.0), False
