"""Test processes for PID tuning, mostly from the families of Åström and Hägglund's batch (2004). Times are in steps.

Each starts at rest with its outputs at 50, where its readings are 50 too.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.signal import cont2discrete, tf2ss

from bench.goals.loops import Scene
from rtpace.core.arrays import Floats

SEGMENT_STEPS = 120
SET_POINT_SPREAD, LOAD_SPREAD = 15.0, 4.0
"""A new set point comes with each segment, and an unmeasured load on the outputs in the middle of every other."""
_SUBSTEPS = 4


@dataclass(frozen=True)
class Path:
    gain: float
    lags: Sequence[float]
    dead: int = 0
    zero: float = 0.0
    """The numerator is 1 + zero·s, so a negative one gives an inverse response."""
    integrates: bool = False
    swing: tuple[float, float] | None = None
    """A time constant and a damping."""

    def discrete(self, pace: float) -> tuple[Floats, Floats, Floats]:
        below = np.array([1.0, 0.0] if self.integrates else [1.0])
        for lag in self.lags:
            below = np.polymul(below, [lag, 1])
        if self.swing:
            below = np.polymul(below, [self.swing[0] ** 2, 2 * self.swing[0] * self.swing[1], 1])
        above = self.gain * np.trim_zeros(np.array([self.zero, 1.0]), "f")
        return cont2discrete(tf2ss(above, below), pace)[:3]


@dataclass(frozen=True)
class Kind:
    paths: Sequence[Sequence[Path | None]] = ()
    """For each tracked reading: from each output, and then from each measured disturbance."""
    rates: Callable[[Floats, Floats], Floats] | None = None
    """In place of paths, the rate of change of one reading, from it and the output."""
    dead: int = 0
    valve: Callable[[Floats], Floats] = lambda opening: opening
    sensor: Callable[[Floats], Floats] = lambda value: value
    noise: float = 0.1
    resolution: float = 0.0
    idle_readings: int = 0
    """That drift, and have nothing to do with the loop."""
    signs: Sequence[float] = field(default=(1.0,))


def _one(*path: object, **kind: object) -> Kind:
    return Kind([[Path(*path)]], **kind)


def _coupled(size: int, crossing: float, disturbances: int) -> list[list[Path | None]]:
    def path(i: int, j: int) -> Path:
        gain = (1.0, crossing, crossing / 3)[min(abs(i - j), 2)]
        return Path(gain, (10 + 3 * i + 4 * abs(i - j), 2), 1 + (i + j) % 3)

    upsets = [[None if (i + j) % 2 else Path(0.8, (12,), 4) for j in range(disturbances)] for i in range(size)]
    return [[path(i, j) for j in range(size)] + upsets[i] for i in range(size)]


KINDS = {
    "lag 5, dead 1": _one(1, (5,), 1),
    "lag 10, dead 5": _one(1, (10,), 5),
    "lag 30, dead 3": _one(2, (30,), 3),
    "lag 100, dead 5": _one(5, (100,), 5),
    "lag 2, dead 12": _one(1, (2,), 12),
    "lag 8, dead 20": _one(1, (8,), 20),
    "lag 40, dead 20": _one(2, (40,), 20),
    "two lags 3, dead 6": _one(1, (3, 3), 6),
    "two lags 12, dead 2": _one(1.5, (12, 12), 2),
    "two lags 40 and 8": _one(3, (40, 8), 1),
    "three lags 10, 3, 3": _one(1, (10, 3, 3)),
    "four equal lags": _one(1, (4,) * 4),
    "eight equal lags": _one(1, (2.5,) * 8),
    "four falling lags": _one(1, (16, 8, 4, 2)),
    "damped swing": _one(1, (8,), 0, 0, False, (4, 0.7)),
    "light swing": _one(1, (), 1, 0, False, (4, 0.25)),
    "lead": _one(1, (20, 4), 2, 10),
    "inverse response, mild": _one(1, (5, 5, 5), 0, -2.5),
    "inverse response, strong": _one(1, (5, 5, 5), 0, -7),
    "integrator, dead 3": _one(0.04, (), 3, 0, True),
    "integrator, lag 6": _one(0.03, (6,), 1, 0, True),
    "integrator, dead 15": _one(0.02, (2,), 15, 0, True),
    "integrator, inverse": _one(0.03, (4,), 0, -5, True),
    "reverse action": _one(-1.2, (15, 3), 3, signs=(-1,)),
    "reverse integrator": _one(-0.03, (3,), 4, 0, True, signs=(-1,)),
    "noisy": _one(1, (15, 3), 3, noise=1.0),
    "quantised": _one(1, (15, 3), 3, resolution=1.0),
    "noisy, quantised integrator": _one(0.03, (3,), 3, 0, True, noise=0.4, resolution=0.5),
    "equal-percentage valve": _one(1, (10, 2), 3, valve=lambda opening: 50 * 20 ** (opening / 100 - 0.5)),
    "titration curve": _one(1, (10, 2), 3, sensor=lambda value: 50 + 14 * np.arcsinh((value - 50) / 7)),
    "conical tank": Kind(rates=lambda y, u: (u - 50 * np.sqrt(y / 50)) / 10 * (50 / y) ** 2, dead=2),
    "heat exchanger": Kind(rates=lambda y, u: (u * (100 - y) / 50 - y) / 25, dead=3),
    "measured disturbance": Kind([[Path(1, (15, 3), 3), Path(1, (12,), 5)]], idle_readings=1),
    "two by two": Kind(_coupled(2, 0.5, 0), signs=(1, 1)),
    "distillation column": Kind(  # Wood and Berry's (1973), by the minute, with gains in a tenth of their units
        [[Path(1.28, (16.7,), 1), Path(-1.89, (21,), 3)], [Path(0.66, (10.9,), 7), Path(-1.94, (14.4,), 3)]],
        signs=(1, -1),
    ),
    "four by eight": Kind(_coupled(4, 0.25, 2), idle_readings=2, signs=(1,) * 4),
}


class _Process:
    def __init__(self, kind: Kind, pace: float, loads: Floats, others: Floats, noise: Floats) -> None:
        self._kind, self._pace, self._loads, self._others, self._noise = kind, pace, loads, others, noise
        self._paths = [
            [i, j, path.dead, *path.discrete(pace), 0.0]
            for i, row in enumerate(kind.paths)
            for j, path in enumerate(row)
            if path
        ]
        self._level: Floats | float = 50.0
        self._past: deque[Floats] = deque(maxlen=32)

    def advance(self, outputs: Floats, step: int) -> tuple[Floats, Floats]:
        kind, copies = self._kind, outputs.shape[1]
        others = self._others[step : step + 2, :, None].repeat(copies, axis=2)
        self._past.appendleft(np.vstack([kind.valve(outputs) + self._loads[step, :, None] - 50, others[0]]))
        values = np.full(outputs.shape, 50.0)
        for path in self._paths:
            i, j, dead, a, b, c, state = path
            path[-1] = state = np.dot(a, state if step else np.zeros((len(a), copies))) + b * self._delayed(dead)[j]
            values[i] += (c @ state)[0]
        for _ in range(_SUBSTEPS if kind.rates else 0):
            rates = kind.rates(self._level, 50 + self._delayed(kind.dead)[:1])
            self._level = values = (self._level + self._pace / _SUBSTEPS * rates).clip(10, 100)
        values = kind.sensor(values)
        readings = np.vstack([values, 50 + others[1]]) + self._noise[step, :, None]
        return values, (readings / kind.resolution).round() * kind.resolution if kind.resolution else readings

    def _delayed(self, steps: int) -> Floats:
        return self._past[steps] if steps < len(self._past) else np.zeros_like(self._past[0])


def scene_of(name: str, steps: int, seed: int, draw: int = 0) -> Scene:
    """The seed also makes its lags up to a quarter longer or shorter. Another `draw` changes all but that."""
    kind, number = KINDS[name], list(KINDS).index(name)
    pace, rng = (
        1.25 ** np.random.default_rng([seed, number]).uniform(-1, 1),
        np.random.default_rng([seed, number, draw + 1]),
    )
    loops = len(kind.signs)
    disturbances = len(kind.paths[0]) - loops if kind.paths else 0

    def levels(spread: float, width: int, every: int, first: int) -> Floats:
        drawn = rng.uniform(-spread, spread, (steps // every + 2, width)).repeat(every, axis=0)
        return np.vstack([np.zeros((first, width)), drawn])[: steps + 1]

    set_points = 50 + levels(SET_POINT_SPREAD / min(loops, 2), loops, SEGMENT_STEPS, 0)[:steps]
    loads = levels(LOAD_SPREAD, loops, 2 * SEGMENT_STEPS, SEGMENT_STEPS * 5 // 3)
    drifts = rng.normal(0, 0.2, (steps + 1, kind.idle_readings)).cumsum(axis=0)
    others = np.hstack([levels(8, disturbances, 70, 30), drifts])
    noise = rng.normal(0, kind.noise, (steps, loops + others.shape[1]))
    first_readings = np.full(noise.shape[1], 50.0)
    return Scene(lambda: _Process(kind, pace, loads, others, noise), first_readings, set_points, loops, 50.0)
