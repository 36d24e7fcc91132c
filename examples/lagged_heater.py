"""A metal block, warmed through a heating element that has a heat capacity of its own, so the heat arrives late."""

import numpy as np

import rtpace

PERIOD_S = 5.0
SUBSTEPS = 5
ROOM_C = 20.0
TARGET_C = 50.0
ELEMENT_J_PER_K = 40.0
BLOCK_J_PER_K = 120.0
CONTACT_W_PER_K = 1.0
LOSS_W_PER_K = 0.5
DRAUGHT_W = 1.0
"""The standard deviation of a disturbance that changes every period."""
SENSOR_NOISE_K = 0.05


class LaggedHeater(rtpace.Plant):
    """Bring the block to 50 °C and hold it there. The reward is minus the error in kelvin."""

    observations = ("block_c", "element_c")
    actions = ("power_w",)
    action_range = ([0.0], [40.0])
    episode_steps = 150
    can_terminate = False

    def reset(self, rng: np.random.Generator) -> np.ndarray:
        self._block_c = self._element_c = rng.uniform(ROOM_C, 40.0)
        return self._measure(rng)

    def step(
        self, observation: np.ndarray, action: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, float, bool]:
        power_w, draught_w, substep_s = float(action[0]), rng.normal(0, DRAUGHT_W), PERIOD_S / SUBSTEPS
        for _ in range(SUBSTEPS):
            contact_w = CONTACT_W_PER_K * (self._element_c - self._block_c)
            loss_w = LOSS_W_PER_K * (self._block_c - ROOM_C) + draught_w
            self._element_c += substep_s * (power_w - contact_w) / ELEMENT_J_PER_K
            self._block_c += substep_s * (contact_w - loss_w) / BLOCK_J_PER_K
        return self._measure(rng), -abs(self._block_c - TARGET_C), False

    def _measure(self, rng: np.random.Generator) -> np.ndarray:
        return rng.normal([self._block_c, self._element_c], SENSOR_NOISE_K)
