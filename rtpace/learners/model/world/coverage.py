"""Where there is data: cells around a few visited states that are spread evenly."""

import numpy as np

from rtpace.core.arrays import Ids, Singles
from rtpace.cython_ext.networks import least_in_columns

MAX_CELLS = 256
SAMPLES_PER_CELL = 4
MAX_CANDIDATES = 8192
LEAST_RADIUS = 0.05


class Cells:
    """Every sample lies within about `radius` of a centre."""

    def __init__(self, centres: Singles, radius: float) -> None:
        self.centres, self.radius = centres, radius
        self._doubled = np.hstack([-2 * centres, np.square(centres).sum(axis=1, keepdims=True)])

    @classmethod
    def over(
        cls,
        features: Singles,
        rng: np.random.Generator,
        per_cell: int = SAMPLES_PER_CELL,
        least_radius: float = LEAST_RADIUS,
    ) -> "Cells":
        """Each new centre is the state that is farthest from the others."""
        count = min(MAX_CELLS, max(1, features.shape[1] // per_cell))
        candidates = features.take(rng.permutation(features.shape[1])[:MAX_CANDIDATES], axis=1)
        chosen: list[int] = []
        gaps = np.full(candidates.shape[1], np.inf, np.float32)
        while len(chosen) < count and gaps.max() > 0:
            chosen.append(int(gaps.argmax()))
            np.minimum(gaps, np.square(candidates - candidates[:, chosen[-1], None]).sum(axis=0), out=gaps)
        return cls(np.ascontiguousarray(candidates[:, chosen].T), max(float(np.sqrt(gaps.max())), least_radius))

    def locate(self, features: Singles) -> tuple[Ids, Singles]:
        """Each state's cell, and its distance from that centre in radii."""
        with_constant = np.ones((len(features) + 1, features.shape[1]), np.float32)
        with_constant[:-1] = features
        least, cells = least_in_columns(self._doubled @ with_constant)
        least += np.square(features).sum(axis=0)
        return cells, np.sqrt(np.maximum(least, 0)) / np.float32(self.radius)
