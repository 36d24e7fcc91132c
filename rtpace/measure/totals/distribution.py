"""Quantiles in bounded room."""

from typing import Literal, NamedTuple

import numpy as np

from rtpace.core.arrays import Ints, State
from rtpace.measure.parts import InParts, NamedParts

ROOM = 4096
"""So many different values are kept exactly. With more, each loses low bits, and is then right to within 0.8%."""
ROOM_PER_PLANT = 32

_VALUE_BITS = 47
_FIRST_ROUNDED_BITS, _LEAST_BITS = 16, 4


class Histogram(NamedTuple):
    values: Ints
    counts: Ints
    highest: int
    """Exact."""

    def quantile(self, share: float) -> int:
        """The least value that this share does not exceed."""
        return self._at(share * self.counts.sum(), "left")

    def interpolated(self, share: float) -> float:
        """As `numpy.quantile`."""
        rank, part = divmod(share * max(int(self.counts.sum()) - 1, 0), 1)
        return (1 - part) * self._at(rank, "right") + part * self._at(rank + 1, "right")

    def _at(self, rank: float, side: Literal["left", "right"]) -> int:
        place = int(np.searchsorted(self.counts.cumsum(), rank, side))
        return int(self.values[place]) if place < len(self.values) else self.highest


class _Buckets:
    """The counts of whole numbers from 0, in numbered groups."""

    def __init__(self, room: int) -> None:
        self._room, self._bits = room, _VALUE_BITS
        self._keys, self._counts, self._highest = (np.zeros(0, np.int64) for _ in range(3))

    def _lost_bits(self, keys: Ints) -> Ints:
        return np.asarray(np.maximum(np.frexp(keys & (2**_VALUE_BITS - 1))[1] - self._bits, 0), np.int64)

    def add(self, groups: Ints, values: Ints, counts: Ints | None) -> None:
        self._highest = np.pad(self._highest, (0, max(int(groups.max()) + 1 - len(self._highest), 0)))
        np.maximum.at(self._highest, groups, values)
        keys = groups << _VALUE_BITS | values
        if counts is None:
            keys, counts = np.unique(keys, return_counts=True)
        self._merge(np.append(self._keys, keys), np.append(self._counts, counts))
        while len(self._keys) > self._room and self._bits > _LEAST_BITS:
            self._bits = min(self._bits - 1, _FIRST_ROUNDED_BITS)
            self._merge(self._keys, self._counts)

    def _merge(self, keys: Ints, counts: Ints) -> None:
        lost = self._lost_bits(keys)
        keys = keys >> lost << lost
        order = np.argsort(keys, kind="stable")
        firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        self._keys, self._counts = keys[order[firsts]], np.add.reduceat(counts[order], firsts)

    def of(self, group: int) -> Histogram:
        own = slice(*np.searchsorted(self._keys, [group << _VALUE_BITS, group + 1 << _VALUE_BITS]))
        keys, highest = self._keys[own], int(self._highest[group : group + 1].sum())
        middles = keys - (group << _VALUE_BITS) + (1 << self._lost_bits(keys) >> 1)
        return Histogram(np.minimum(middles, highest), self._counts[own], highest)

    def state(self) -> State:
        gaps = np.diff(self._keys, prepend=0)
        return {"bits": self._bits, "key_gaps": gaps, "counts": self._counts, "highest": self._highest}

    def restore(self, state: State) -> None:
        self._bits, self._keys = int(state["bits"]), state["key_gaps"].cumsum()
        self._counts, self._highest = state["counts"].reshape(self._keys.shape), state["highest"].copy()


class Distribution(InParts):
    """Of whole numbers from 0, for all plants and for each. Those of each share their room, and are right to 7%."""

    def __init__(self, plants: int = 1) -> None:
        self._all, self._each = _Buckets(ROOM), _Buckets(max(ROOM, ROOM_PER_PLANT * plants))

    def add(self, plants: Ints, values: Ints, counts: Ints | None = None) -> None:
        if len(values):
            values = values.clip(0, 2**_VALUE_BITS - 1)
            self._all.add(np.zeros_like(plants), values, counts)
            self._each.add(plants, values, counts)

    def of(self, plant: int | None = None) -> Histogram:
        return self._all.of(0) if plant is None else self._each.of(plant)

    def _parts(self) -> NamedParts:
        return {"all": self._all, "each": self._each}
