from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]
_Ids = NDArray[np.int32]
_Changes = tuple[_Floats, _Ids, _Ids, _Floats, _Ids, _Ids]

def floored_log10(values: _Floats, lowest: float) -> _Floats: ...
def stream_key(seed: int, plant: int, boot: int) -> int: ...

class Space:
    dims: int
    inputs: int
    actions: int
    def __init__(self, axes: Sequence[Any], inputs: int, euclidean: bool, action_gaps: _Floats) -> None: ...
    def points(self, inputs: _Floats) -> _Floats: ...

class Units:
    space: Space
    count: int
    def __init__(self, space: Space, rule: Any) -> None: ...
    def decide(self, inputs: _Floats, mask: bytes, bound: float, key: int, sequence: int) -> int: ...
    def q_values(self, inputs: _Floats) -> _Floats: ...
    def neighbours_of(self, inputs: _Floats, actions: _Ids) -> tuple[_Ids, _Floats]: ...
    def nearest(self, inputs: _Floats, actions: _Ids) -> tuple[_Ids, _Floats]: ...
    def apply(
        self, points: _Floats, actions: _Ids, value_ids: _Ids, values: _Floats, active_ids: _Ids, active: _Ids
    ) -> None: ...
    def contents(self) -> _Changes: ...

class Solver:
    units: Units
    @property
    def converged(self) -> bool: ...
    def iterate(self, budget: int) -> int: ...
    def take_changes(self) -> _Changes: ...

class SampleSet:
    solver: Solver
    stored: int
    refused: int
    kept: NDArray[np.bool_]
    def __init__(self, space: Space, rule: Any) -> None: ...
    def ingest(
        self,
        inputs: _Floats,
        actions: NDArray[Any],
        rewards: NDArray[Any],
        next_inputs: _Floats,
        terminated: NDArray[Any],
        next_masks: NDArray[Any] | None,
        next_bounds: NDArray[Any] | None,
    ) -> NDArray[np.bool_]: ...
    def held_by(self, unit: int) -> _Ids: ...
