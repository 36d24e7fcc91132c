"""What a controller can choose from: named choices, or a box of continuous values."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rtpace.core.arrays import Flags, Floats
from rtpace.core.errors import InputError

MAX_ACTIONS = 256


@dataclass(frozen=True)
class Choices:
    """An action is an index into these."""

    names: tuple[str, ...]
    values: tuple[tuple[float, ...], ...] | None = None
    """A row of physical values for each."""

    def nearest(self, answer: Any, mask: bytes = b"") -> int:
        """The allowed action nearest to a name, to physical values if the actions have them, or to an index."""
        count = len(self.names)
        points = np.arange(count)[:, None] if self.values is None else np.array(self.values)
        is_name = isinstance(answer, str) and answer in self.names
        wanted = points[self.names.index(answer)] if is_name else self._numbers(answer, points.shape[1])
        gaps = ((points - np.clip(wanted, points.min(axis=0), points.max(axis=0))) ** 2).sum(axis=1, dtype=float)
        if is_name:
            gaps[self.names.index(answer)] = -1  # another action may have the same values
        if mask:
            gaps[~allowed(mask, count)] = np.inf
        return int(gaps.argmin())

    def _numbers(self, answer: Any, size: int) -> Floats:
        by_index = self.values is None
        try:
            numbers = np.array(answer, np.float64).reshape(size)
            # A float is a quantity, such as a PID's output in per cent, even when it happens to be whole.
            is_index = np.asarray(answer).dtype.kind in "iub" and numbers[0] in range(len(self.names))
            is_usable = is_index if by_index else not np.isnan(numbers).any()
            if is_usable and not isinstance(answer, str):
                return numbers
        except (TypeError, ValueError, OverflowError):
            pass
        other = "its index as an int" if by_index else "its value" if size == 1 else f"its {size} values"
        names = f"{', '.join(self.names):.200}"
        raise InputError(f"the fallback gave {answer!r:.80}, where an action's name ({names}) or {other} is expected")


@dataclass(frozen=True)
class Box:
    """An action is a value for each named dimension."""

    names: tuple[str, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]

    def grid(self, levels: int | Sequence[int]) -> Choices:
        """Evenly spaced, ends included. One level is the middle of the range."""
        counts = [levels] * len(self.names) if isinstance(levels, int) else levels
        if len(counts) != len(self.names):
            raise InputError(
                f"plant.action_levels has {len(counts)} numbers, but the action has {len(self.names)} dimensions"
            )
        if (total := math.prod(counts)) > MAX_ACTIONS:
            raise InputError(f"plant.action_levels gives {total:,} actions, and the limit is {MAX_ACTIONS}")
        grids = [
            np.linspace(start, stop, count).tolist() if count > 1 else [(start + stop) / 2]
            for start, stop, count in zip(self.low, self.high, counts, strict=True)
        ]
        values = tuple(itertools.product(*grids))
        names = (" ".join(f"{name}={x:.6g}" for name, x in zip(self.names, row, strict=True)) for row in values)
        return Choices(tuple(names), values)


def allowed(masks: Any, actions: int) -> Flags:
    """A flag for each action, from one mask as bytes or from the samples' rows of masks."""
    bits = np.frombuffer(masks, np.uint8) if isinstance(masks, bytes) else masks
    return np.unpackbits(bits, axis=-1, count=actions, bitorder="little").view(bool)
