"""A room with a heater. Replace it with your own plant. What it should do is the [goal] in heater.toml."""

import numpy as np

import rtpace


class Heater(rtpace.Plant):
    observations = ("temperature",)
    actions = ("power",)
    action_range = ([0.0], [100.0])  # the lowest and the highest power
    period_s = 60.0  # the room's own time in one step
    episode_steps = 100

    def __init__(self, outside: float = 10.0) -> None:
        self.outside = outside

    def reset(self, rng: np.random.Generator) -> list[float]:
        return [rng.uniform(12, 18)]

    def step(self, observation: np.ndarray, action: np.ndarray, rng: np.random.Generator) -> list[float]:
        """Return the next observation."""
        temperature, power = observation[0], action[0]
        return [temperature + 0.05 * (self.outside - temperature) + 0.01 * power + rng.normal(0, 0.02)]
