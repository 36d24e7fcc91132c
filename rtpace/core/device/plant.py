"""A device as a plant, so that everything that reads a plant's declarations works for hardware too."""

from typing import Any, NoReturn

import numpy as np

from rtpace.core.arrays import Floats
from rtpace.core.device.rig import Rig
from rtpace.core.errors import InputError
from rtpace.core.plant import Plant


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

    def reset(self, rng: np.random.Generator) -> Floats:
        """Only a plausible observation, for trying the user's functions before the device has said anything."""
        windows = {**self.rig.ranges, **self.rig.ready}
        return np.array([sum(windows.get(index, (1.0, 1.0))) / 2 for index in range(len(self.observations))])

    def step(self, observation: Floats, action: Any, rng: np.random.Generator) -> NoReturn:
        raise InputError("this is a device, which only `rtpace run` and `rtpace controller` command, in real time")
