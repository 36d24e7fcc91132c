"""Curves that take the same room however long a run is."""

import numpy as np
from numpy.typing import NDArray

from rtpace.core.arrays import Floats, Ints, State

BUCKETS = 1024
MAX_HOLES = 100
"""So many stretches with no stored step are marked."""

_SAVED = ("end", "counts", "sums", "peaks", "peaks_at")


class Curve:
    """Values at whole positions, in any order. Each bucket keeps its extremes, so thinning loses no spike."""

    def __init__(self, origin: int | None = None) -> None:
        """With no `origin`, it begins at the lowest of the first positions."""
        self.width, self.origin = 1, origin
        self._end = 0
        self._counts, self._sums = np.zeros(BUCKETS), np.zeros(BUCKETS)
        # The first row holds the highest values, and the second the lowest with their sign changed.
        self._peaks = np.full((2, BUCKETS), -np.inf)
        self._peaks_at = np.zeros((2, BUCKETS), np.int64)

    @property
    def count(self) -> int:
        return int(self._counts.sum())

    @property
    def total(self) -> float:
        return float(self._sums.sum())

    @property
    def highest(self) -> float:
        return float(self._peaks[0].max())

    @property
    def lowest(self) -> float:
        return float(-self._peaks[1].max())

    def add(self, positions: Ints, values: NDArray[np.generic]) -> None:
        if not len(positions):
            return
        self.origin = int(positions.min()) if self.origin is None else self.origin
        self._end = max(self._end, int(positions.max()) - self.origin + 1)
        while self._end > self.width * BUCKETS:
            self._merge_pairs()
        buckets, numbers = (positions - self.origin).clip(min=0) // self.width, values.astype(np.float64)
        self._counts += np.bincount(buckets, minlength=BUCKETS)
        self._sums += np.bincount(buckets, numbers, BUCKETS)
        for peaks, peaks_at, signed in zip(self._peaks, self._peaks_at, (numbers, -numbers), strict=True):
            before = peaks.copy()
            np.maximum.at(peaks, buckets, signed)
            peaks_at[peaks > before], is_peak = self.origin + self._end, signed == peaks[buckets]
            np.minimum.at(peaks_at, buckets[is_peak], positions[is_peak])  # of equals, the first

    def _merge_pairs(self) -> None:
        half = BUCKETS // 2
        self.width *= 2
        self._counts, self._sums = (np.pad(one[::2] + one[1::2], (0, half)) for one in (self._counts, self._sums))
        winners = np.arange(0, BUCKETS, 2) + (self._peaks[:, 1::2] > self._peaks[:, ::2])
        room = ((0, 0), (0, half))
        self._peaks = np.pad(np.take_along_axis(self._peaks, winners, 1), room, constant_values=-np.inf)
        self._peaks_at = np.pad(np.take_along_axis(self._peaks_at, winners, 1), room)

    def extremes(self) -> tuple[Ints, Floats]:
        """Each bucket's lowest and highest value, where they really were."""
        used = self._counts > 0
        positions, firsts = np.unique(self._peaks_at[:, used], return_index=True)
        return positions, (self._peaks[:, used] * [[1], [-1]]).ravel()[firsts]

    def highs(self) -> tuple[Ints, Floats]:
        used = self._counts > 0
        return self._peaks_at[0, used], self._peaks[0, used]

    def means(self, groups: int = BUCKETS) -> tuple[Floats, Floats]:
        """The middle and the mean of up to so many equal stretches."""
        used = np.flatnonzero(self._counts)
        parts = np.array_split(used, min(groups, len(used))) if len(used) else []
        middles = [(part[0] * self.width + min((part[-1] + 1) * self.width, self._end) - 1) / 2 for part in parts]
        return np.array(middles) + (self.origin or 0), np.array(
            [self._sums[part].sum() / self._counts[part].sum() for part in parts]
        )

    def sums_before(self, positions: Ints) -> Floats:
        """Exact at the buckets' edges, and interpolated between them."""
        edges = np.minimum(np.arange(-(-self._end // self.width) + 1) * self.width, self._end)
        return np.asarray(
            np.interp(positions - (self.origin or 0), edges, np.append(0.0, self._sums.cumsum())[: len(edges)])
        )

    def state(self) -> State:
        return {name: getattr(self, f"_{name}") for name in _SAVED} | {"width": self.width, "origin": self.origin}

    def restore(self, state: State) -> None:
        self.width, self.origin = state["width"], state["origin"]
        for name in _SAVED:
            setattr(self, f"_{name}", state[name])
