"""Reading a learner's state, which may come from anyone's folder."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rtpace.core.arrays import Arrays, Records, State
from rtpace.core.learner import Task
from rtpace.learners.stored import unpack_arrays

MAX_COUNT = 2**53
_LARGEST_VALUE = 1e150
"""Of a reward or a bound. A limit's penalty is a whole return, and so exceeds what a plant may pay."""


class Saved:
    """Each method gives one field, or raises a ValueError that names it."""

    def __init__(self, state: State) -> None:
        if not isinstance(state, dict):
            raise ValueError("a learner's state that is no table")
        self.state = state

    def _field(self, name: str, kinds: type | tuple[type, ...]) -> Any:
        self.check(name, isinstance(value := self.state.get(name), kinds))
        return value

    def check(self, name: str, is_sound: object) -> None:
        if not is_sound:
            raise ValueError(f"a learner's state whose {name} is missing or does not fit")

    def has(self, name: str) -> bool:
        return self.state.get(name) is not None

    def flag(self, name: str) -> bool:
        return bool(self._field(name, bool))

    def count(self, name: str, least: int = 0) -> int:
        self.check(name, least <= (count := self._field(name, int)) <= MAX_COUNT)
        return int(count)

    def number(self, name: str, may_be_nan: bool = False) -> float:
        number = self._field(name, (int, float))
        self.check(name, abs(number) <= _LARGEST_VALUE or (may_be_nan and type(number) is float and math.isnan(number)))
        return float(number)

    def text(self, name: str) -> str:
        return str(self._field(name, str))

    def packed(self, name: str) -> bytes:
        return bytes(self._field(name, bytes))

    def arrays(self, name: str) -> Arrays:
        """Those of a policy, as `array_parts` packs them."""
        return unpack_arrays(bytearray(self.packed(name)))

    def array(self, name: str, kind: DTypeLike, *shape: int | None, is_finite: bool = True) -> NDArray[Any]:
        """A copy. A size of None stands for any."""
        array = self._field(name, np.ndarray)
        self.check(name, array.dtype == kind and array.ndim == len(shape))
        self.check(name, all(wanted in (None, size) for wanted, size in zip(shape, array.shape, strict=True)))
        self.check(name, not is_finite or np.isfinite(array).all())
        return np.frombuffer(bytearray(array.tobytes()), array.dtype).reshape(array.shape)

    def records(self, name: str, task: Task) -> Records:
        """No copy, since they may be many."""
        layout = task.layout
        records: Records = self._field(name, np.ndarray)
        self.check(name, records.dtype == layout.dtype and records.ndim == 1)
        self.check(name, ((records["action"] >= 0) & (records["action"] < task.spec.choice_count)).all())
        self.check(name, (np.abs(records["reward"]) <= _LARGEST_VALUE).all())
        self.check(name, (records["next_bound"] >= -_LARGEST_VALUE).all())
        self.check(name, all(np.isfinite(records[one]).all() for one in layout.vector_fields if "bound" not in one))
        return records

    def part(self, name: str) -> "Saved":
        return Saved(self._field(name, dict))

    def parts(self, name: str) -> list["Saved"]:
        return [Saved(part) for part in self._field(name, list)]
