"""What a controller can choose from: named choices, or a box of continuous values."""

import contextlib
import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rtpace.core.arrays import Flags, Floats, Ints
from rtpace.core.errors import InputError

MAX_ACTIONS = 256
MAX_CONTINUOUS = 4
"""Dimensions. A box with more is cut into a grid."""
DEFAULT_LEVELS = 3

Action = int | tuple[float, ...]
"""The index of a choice, or a value for each dimension of a box, in the plant's own units."""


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

    def nearest(self, answer: Any, mask: bytes = b"") -> tuple[float, ...]:
        """The values, or those that a name spells out, clipped to the box."""
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            given = self.values_in(answer) if isinstance(answer, str) else answer
            numbers = np.array(given, np.float64).reshape(len(self.names))
            if not np.isnan(numbers).any():
                return tuple(numbers.clip(self.low, self.high).tolist())
        raise InputError(f"the fallback gave {answer!r:.80}, where a value for {', '.join(self.names)} is expected")

    def holds(self, values: Floats, tolerance: float = 1e-6) -> Flags:
        """For each row. `tolerance` is a share of each range, by default enough for single precision."""
        low, high = np.array(self.low), np.array(self.high)
        slack = tolerance * (high - low)
        return np.asarray(((low - slack <= values) & (values <= high + slack)).all(axis=-1))

    def levels_of(self, values: Floats, levels: int) -> Ints:
        """For each value, which of so many evenly spaced ones along its dimension is nearest."""
        shares = (values - self.low) / np.subtract(self.high, self.low)
        return np.asarray(np.rint(shares * (levels - 1)), np.int64)

    def name_of(self, values: Sequence[float]) -> str:
        return " ".join(f"{name}={x:.6g}" for name, x in zip(self.names, values, strict=True))

    def values_in(self, name: str) -> list[float]:
        """The reverse of `name_of`. They are NaN for any other text."""
        with contextlib.suppress(ValueError):
            if found := re.fullmatch(" ".join(rf"{re.escape(part)}=(\S+)" for part in self.names), name):
                return [float(number) for number in found.groups()]
        return [math.nan] * len(self.names)

    def __str__(self) -> str:
        sides = zip(self.names, self.low, self.high, strict=True)
        return ", ".join(f"{name} from {low:g} to {high:g}" for name, low, high in sides)

    def grid(self, levels: int | Sequence[int]) -> Choices:
        """Evenly spaced, ends included. One level is the middle of the range."""
        counts = [levels] * len(self.names) if isinstance(levels, int) else levels
        if len(counts) != len(self.names):
            raise InputError(
                f"plant.action_levels has {len(counts)} numbers, but the action has {len(self.names)} dimensions"
            )
        if (total := math.prod(counts)) > MAX_ACTIONS:
            raise InputError(
                f"plant.action_levels = {levels} gives {total:,} actions, and the limit is {MAX_ACTIONS}: "
                f"give each of the {len(counts)} dimensions its own number, where 1 holds it in the middle"
            )
        grids = [
            np.linspace(start, stop, count).tolist() if count > 1 else [(start + stop) / 2]
            for start, stop, count in zip(self.low, self.high, counts, strict=True)
        ]
        values = tuple(itertools.product(*grids))
        return Choices(tuple(map(self.name_of, values)), values)


def allowed(masks: Any, actions: int) -> Flags:
    """A flag for each action, from one mask as bytes or from the samples' rows of masks."""
    bits = np.frombuffer(masks, np.uint8) if isinstance(masks, bytes) else masks
    return np.unpackbits(bits, axis=-1, count=actions, bitorder="little").view(bool)
