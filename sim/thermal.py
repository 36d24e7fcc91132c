"""Two heaters side by side, each with a thermometer: the published model of the Temperature Control Lab.

The equations and numbers are those of Kantor and Sandrock's TCLab, a kit that Hedengren designed for teaching.
"""

import numpy as np
from scipy.linalg import expm

from rtpace.core.arrays import Floats
from rtpace.core.errors import InputError
from rtpace.core.plant import Outcome, Plant

HEATING_K_PER_S = 1 / 5720
"""For each per cent of the output, and each unit of the heater's power."""
COOLING_S, CROSSING_S, SENSOR_LAG_S = 20.0, 100.0, 140.0
NOISE_K, RESOLUTION_K = 0.043, 0.3223


class Thermal(Plant):
    """It has no reward of its own, and so needs a goal. Like a real rig, it is never reset."""

    observations = ("T1", "T2")
    actions = ("Q1", "Q2")
    action_range = ((0.0, 0.0), (100.0, 100.0))
    can_terminate = False
    period_s = 10.0

    def __init__(self, ambient_c: float = 21.0, power_1: float = 200.0, power_2: float = 100.0) -> None:
        if not (-100 <= ambient_c <= 100 and 0 <= min(power_1, power_2) <= max(power_1, power_2) <= 255):
            raise InputError("thermal takes an ambient_c from -100 to 100, and powers from 0 to 255")
        loss, crossing, sensing = 1 / COOLING_S + 1 / CROSSING_S, 1 / CROSSING_S, 1 / SENSOR_LAG_S
        rates = np.zeros((6, 6))  # of the heaters and the thermometers above the ambient, and then the outputs
        rates[0, [0, 1, 4]] = -loss, crossing, power_1 * HEATING_K_PER_S
        rates[1, [0, 1, 5]] = crossing, -loss, power_2 * HEATING_K_PER_S
        rates[2, [0, 2]] = rates[3, [1, 3]] = sensing, -sensing
        self._advance = expm(rates * 10.0)[:4]
        self._ambient_c = ambient_c
        self._above = np.zeros(4)
        self._readings: Floats | None = None

    def reset(self, rng: np.random.Generator) -> Floats:
        return self._measure(rng) if self._readings is None else self._readings

    def step(self, observation: Floats, action: Floats, rng: np.random.Generator) -> Outcome:
        self._above = (self._advance * np.concatenate([self._above, action])).sum(axis=1)
        return self._measure(rng), 0.0, False

    def _measure(self, rng: np.random.Generator) -> Floats:
        readings = self._ambient_c + self._above[2:] + rng.normal(0, NOISE_K, 2)
        self._readings = np.floor(readings / RESOLUTION_K) * RESOLUTION_K
        return self._readings
