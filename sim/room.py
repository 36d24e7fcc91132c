"""A room with a slow radiator that is switched on and off, heavy walls, weather and a coarse thermometer."""

import math

import numpy as np

from rtpace.core.arrays import Floats
from rtpace.core.errors import InputError
from rtpace.core.plant import Outcome, Plant

HOUR_S, DAY_S = 3600.0, 86_400.0
MOMENT_S = 10.0
"""The step of its integration."""
LOSS_S, TO_WALLS_S, WALLS_S = 10 * HOUR_S, 5 * HOUR_S, 10 * HOUR_S
DAILY_SWING_K, COLDEST_S, SPELL_K = 4.0, 4 * HOUR_S, 2.0
START_C, NOISE_K = 16.0, 0.02


class Room(Plant):
    """It has no reward of its own, and so needs a goal. It starts at midnight, and is never reset."""

    observations = ("temperature",)
    actions = ("off", "on")
    action_values = ((0.0,), (1.0,))
    can_terminate = False
    period_s: float = 300.0

    def __init__(self, outside_c: float = 5.0, heating_k: float = 40.0, radiator_s: float = 2400.0) -> None:
        if not (-50 <= outside_c <= 50 and 0 <= heating_k <= 200 and 60 <= radiator_s <= DAY_S):
            raise InputError(
                "room takes an outside_c from -50 to 50, a heating_k from 0 to 200, and a radiator_s from 60 to 86400"
            )
        self._outside_c, self._heating_k, self._radiator_s = outside_c, heating_k, radiator_s
        self.time_s = self.spell_k = self.noise_k = self._warmth = 0.0
        self.air_c = self._walls_c = START_C

    @property
    def reading_c(self) -> float:
        return round(self.air_c + self.noise_k, 1)

    def reset(self, rng: np.random.Generator) -> list[float]:
        return [self.reading_c]

    def step(self, observation: Floats, action: int, rng: np.random.Generator) -> Outcome:
        for _ in range(round(self.period_s / MOMENT_S)):
            self.pass_moment(float(action), rng)
        return [self.reading_c], 0.0, False

    def pass_moment(self, power: float, rng: np.random.Generator) -> None:
        """`power` is from 0 to 1."""
        daily_k = -DAILY_SWING_K * math.cos(2 * math.pi * (self.time_s - COLDEST_S) / DAY_S)
        settled_c = self._outside_c + daily_k + self.spell_k + self._heating_k * self._warmth
        walls_k = self._walls_c - self.air_c
        self.air_c += MOMENT_S * ((settled_c - self.air_c) / LOSS_S + walls_k / TO_WALLS_S)
        self._walls_c -= MOMENT_S * walls_k / WALLS_S
        self._warmth += MOMENT_S * (power - self._warmth) / self._radiator_s
        self.spell_k += rng.normal(-self.spell_k * MOMENT_S / DAY_S, SPELL_K * math.sqrt(2 * MOMENT_S / DAY_S))
        self.noise_k = rng.normal(0, NOISE_K)
        self.time_s += MOMENT_S
