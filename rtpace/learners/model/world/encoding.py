"""From a plant's inputs to the states that are imagined, and from those to the features that networks read."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Self

import numpy as np

from rtpace.core.arrays import Flags, Floats, Singles
from rtpace.core.metric import Coordinate
from rtpace.learners.nearby.axes import measured_axis
from rtpace.learners.nearby.scaling import deviation

MARGIN = 0.3
"""How far an imagined state may lie outside the data, as a share of its range."""
MAX_LEVELS = 8
"""An input that takes so few evenly spaced values is a switch, and is imagined at those alone."""


@dataclass(frozen=True)
class Encoding:
    """Each array has a number for each input. A state is in turns where it wraps, and otherwise spreads about 1."""

    log_floors: Floats
    wraps: Flags
    centres: Floats
    scales: Floats
    """0 for an input that never changes."""
    spacings: Floats
    """Of a switch's values, or else 0."""
    lows: Floats
    highs: Floats
    """Of the states so far."""
    read: Flags
    """The features of other inputs are 0."""
    circles: tuple[tuple[int, int, float, float], ...]
    """Two inputs that are the sine and cosine of one angle, and the amplitude of each."""

    @classmethod
    def of(cls, before: Floats, after: Floats) -> Self:
        """From the inputs at the two ends of each step, with a row for each."""
        columns = [_measured(source, before[:, source], after[:, source]) for source in range(before.shape[1])]
        floors, wraps, centres, scales, spacings, lows, highs = np.array(columns).T
        return cls(
            floors,
            wraps > 0,
            centres,
            scales,
            spacings,
            lows,
            highs,
            scales > 0,
            _circles(after, (scales > 0) & (floors + wraps + spacings == 0)),
        )

    def reading(self, wanted: Flags) -> Self:
        return replace(self, read=self.read & wanted)

    def states(self, inputs: Floats) -> Singles:
        logs = self.log_floors > 0
        values = np.array(inputs)
        values[:, logs] = np.log10(np.maximum(values[:, logs], self.log_floors[logs]))
        return np.ascontiguousarray(((values - self.centres) * self.scales).clip(-1e6, 1e6).T, np.float32)

    def inputs(self, states: Singles) -> Floats:
        values: Floats = states.T / np.where(self.scales > 0, self.scales, np.inf) + self.centres
        values[:, self.log_floors > 0] = 10 ** values[:, self.log_floors > 0]
        return values

    def moves(self, before: Singles, after: Singles) -> Singles:
        moves = after - before
        moves[self.wraps] -= np.rint(moves[self.wraps])
        return moves

    def possible(self, states: Singles) -> Singles:
        """In place: the nearest states that may be imagined."""
        lows, highs, wrapping, switches = self._limits
        for row in wrapping:
            states[row] -= np.rint(states[row] - np.float32(0.5) - np.float32(self.lows[row]))
        np.minimum(np.maximum(states, lows, out=states), highs, out=states)
        for one, other, *amplitudes in self.circles:  # small errors would add up, and lead off the circle
            zeros = [-float(self.centres[row] * self.scales[row]) for row in (one, other)]
            x, y = states[one] - zeros[0], states[other] - zeros[1]
            radii = (
                np.hypot(x / float(amplitudes[0] * self.scales[one]), y / float(amplitudes[1] * self.scales[other]))
                + 1e-9
            )
            states[one], states[other] = zeros[0] + x / radii, zeros[1] + y / radii
        for row in switches:
            low, spacing = float(self.lows[row]), float(self.spacings[row])
            states[row] = low + spacing * np.rint((states[row] - low) / spacing)
        return states

    def features(self, states: Singles) -> Singles:
        """Each input's own, and then a cosine for each that wraps, whose own is a sine."""
        features = states if self._all_read else states * self.read[:, None]
        if not (wrapping := self._limits[2]):
            return features
        angles = np.float32(2 * math.pi) * features[wrapping]
        features = np.concatenate([features, np.cos(angles) * self.read[wrapping, None]])
        features[wrapping] = np.sin(angles)
        return features

    @cached_property
    def table(self) -> Floats:
        """The same features, as a `Perceptron` computes them from inputs."""
        sources = np.arange(len(self.scales))
        own = np.column_stack([sources, self.log_floors, self.centres, self.scales * self.read, self.wraps])
        cosines = own[self.wraps]
        cosines[:, 2] -= 0.25 / self.scales[self.wraps]
        return np.vstack([own, cosines])

    @cached_property
    def _all_read(self) -> bool:
        return bool(self.read.all())

    @cached_property
    def _limits(self) -> tuple[Singles, Singles, list[int], list[int]]:
        room = np.where(self.spacings > 0, 0, MARGIN * (self.highs - self.lows))
        lows, highs = (ends[:, None].astype(np.float32) for ends in (self.lows - room, self.highs + room))
        return lows, highs, np.flatnonzero(self.wraps).tolist(), np.flatnonzero(self.spacings).tolist()


def _circles(inputs: Floats, are_plain: Flags) -> tuple[tuple[int, int, float, float], ...]:
    found, inputs = [], inputs[:: len(inputs) // 256 + 1]
    sizes = np.abs(inputs).max(axis=0)
    plain = [
        row for row in np.flatnonzero(are_plain).tolist() if len(np.unique(np.abs(inputs[:, row]))) > 2 * MAX_LEVELS
    ]
    for pair in combinations(plain, 2):
        squares = np.square(inputs[:, pair] / sizes[[*pair]])
        weights = np.linalg.lstsq(squares, np.ones(len(squares)))[0]
        terms = squares * weights
        if (weights > 0).all() and np.abs(terms.sum(axis=1) - 1).max() < 1e-3 * np.ptp(terms[:, 0]):
            one, other = (sizes[[*pair]] / np.sqrt(weights)).tolist()
            found.append((pair[0], pair[1], one, other))
    return tuple(found)


def _measured(source: int, before: Floats, after: Floats) -> tuple[float, ...]:
    axis, values = measured_axis(Coordinate(source, 1.0), before, after), np.concatenate([before, after])
    levels = np.unique(values)
    gaps = np.diff(levels)
    is_switch = 1 < len(levels) <= MAX_LEVELS and np.allclose(gaps, gaps[0], atol=0) and (before != after).any()
    floor = 0.0 if is_switch else axis.log_floor
    values = np.log10(np.maximum(values, floor)) if floor else values
    low, high = float(values.min()), float(values.max())
    if high == low:
        return 0.0, False, low, 0.0, 0.0, 0.0, 0.0
    centre = low / 2 + high / 2
    scale = 1 / (axis.period or max(deviation(values), (high - low) / 6))
    spacing = gaps[0] * scale if is_switch else 0.0
    return floor, axis.period > 0, centre, scale, spacing, (low - centre) * scale, (high - centre) * scale
