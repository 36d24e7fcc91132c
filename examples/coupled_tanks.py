"""Two tanks side by side. A pump fills the first, a valve joins them, and the second drains."""

import math

import numpy as np

import rtpace

PERIOD_S = 4.0
SUBSTEPS = 8
AREA_CM2 = 100.0
HEIGHT_CM = 40.0
VALVE_CM2 = 0.6
DRAIN_CM2 = 0.3
GRAVITY_CM_PER_S2 = 981.0
PUMP_NOISE = 0.05
"""The standard deviation of the flow, as a share of the command."""
SENSOR_NOISE_CM = 0.05


class CoupledTanks(rtpace.Plant):
    """Hold the second level at a set point that each episode draws anew. The reward is minus the error in cm."""

    observations = ("first_cm", "second_cm", "set_point_cm")
    actions = ("pump_cm3_per_s",)
    action_range = ([0.0], [120.0])
    episode_steps = 100
    can_terminate = False

    def reset(self, rng: np.random.Generator) -> list[float]:
        self._first_cm = self._second_cm = rng.uniform(2, 25)
        self._set_point_cm = rng.uniform(8, 22)
        return self._measure(rng)

    def step(
        self, observation: np.ndarray, action: np.ndarray, rng: np.random.Generator
    ) -> tuple[list[float], float, bool]:
        pumped = float(action[0]) * rng.normal(1, PUMP_NOISE)
        rise_per_flow = PERIOD_S / SUBSTEPS / AREA_CM2
        for _ in range(SUBSTEPS):
            across = _flow(VALVE_CM2, self._first_cm - self._second_cm)
            drained = _flow(DRAIN_CM2, self._second_cm)
            self._first_cm = min(HEIGHT_CM, max(0.0, self._first_cm + rise_per_flow * (pumped - across)))
            self._second_cm = max(0.0, self._second_cm + rise_per_flow * (across - drained))
        return self._measure(rng), -abs(self._second_cm - self._set_point_cm), False

    def _measure(self, rng: np.random.Generator) -> list[float]:
        return [*rng.normal([self._first_cm, self._second_cm], SENSOR_NOISE_CM), self._set_point_cm]


def _flow(opening_cm2: float, head_cm: float) -> float:
    """Torricelli's law, in cm³ a second."""
    return math.copysign(opening_cm2 * math.sqrt(2 * GRAVITY_CM_PER_S2 * abs(head_cm)), head_cm)
