from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]

class Dynamics:
    observations: int
    actions: int
    def reset(self, rng: np.random.Generator) -> _Floats: ...
    def step(self, observation: _Floats, action: int, rng: np.random.Generator) -> tuple[tuple[float, ...], float]: ...

class HivDynamics(Dynamics):
    def __init__(
        self, k1: float, k2: float, f: float, doses: Sequence[Sequence[float]], start: Sequence[float]
    ) -> None: ...
    def advance(self, states: _Floats, actions: NDArray[np.int64], following: _Floats, rewards: _Floats) -> None: ...

class PendulumDynamics(Dynamics):
    def __init__(
        self, mass: float, forces_n: Sequence[float], noise_n: float, goal_angle: float, starts_anywhere: bool
    ) -> None: ...
    def advance(self, states: _Floats, action: int, draw: float, rewards: _Floats) -> None: ...
