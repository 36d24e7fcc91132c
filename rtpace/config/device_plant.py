"""A device as a plant, so that everything that reads a plant's declarations works for hardware too."""

from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from rtpace.config.rig import Rig
from rtpace.core.arrays import Floats
from rtpace.core.errors import InputError
from rtpace.core.plant import Plant

MADE_UP_OBSERVATIONS = 4096
_NOT_SIMULATED = "this is a device, which only `rtpace run` and `rtpace controller` command, in real time"


class DevicePlant(Plant):
    """It cannot be stepped. That is what keeps every driver but the device's own from commanding hardware."""

    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self.observations = rig.observations
        self.actions = rig.actions
        self.reward_range = rig.reward_range
        self.can_terminate = rig.terminates or bool(rig.limits)

    @property
    def masks_actions(self) -> bool:
        return self.rig.masks_actions

    def made_up_observations(self) -> Iterator[Floats]:
        """For trying the user's functions before the device has said anything. The likeliest comes first."""
        windows, rng = {**self.rig.ranges, **self.rig.ready}, np.random.default_rng(0)
        count = len(self.observations)
        yield np.array([sum(windows.get(index, (1.0, 1.0))) / 2 for index in range(count)])
        for trial in range(MADE_UP_OBSERVATIONS):
            values = 10 ** rng.uniform(-3, 6, count) * rng.choice([1, 1, 1, -1], count)
            if trial % 2:  # sensors of one kind read much the same
                values = values[0] * rng.uniform(0.8, 1.25, count)
            if self.rig.at_next_tick:
                values[-1] = rng.integers(len(self.actions))
            for index, (lowest, highest) in windows.items():
                values[index] = rng.uniform(lowest, highest)
            yield values

    def reset(self, rng: np.random.Generator) -> NoReturn:
        raise InputError(_NOT_SIMULATED)

    def step(self, observation: Floats, action: Any, rng: np.random.Generator) -> NoReturn:
        raise InputError(_NOT_SIMULATED)
