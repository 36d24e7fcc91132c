"""Many small weighted regressions at once. Only + − × ÷ are used, in a fixed order, so all machines agree on the bits.

Arguments are indexed [fit, neighbour, column]. A neighbour at infinite distance is left out, and each fit needs one.
"""

import numpy as np

from rtpace.core.arrays import Floats

FIT_RIDGE = 1e-3
"""Keeps a slope at 0 along a direction in which the neighbours hardly differ."""


def fit_at_origin(offsets: Floats, distances: Floats, outcomes: Floats) -> Floats:
    """Linear regression of outcomes on offsets, read at offset 0."""
    weights, scaled = _weighted(offsets, distances)
    shares = _centred(weights, scaled)
    return np.asarray(sum(shares[:, None] * outcomes.transpose(1, 2, 0))).T


def _weighted(offsets: Floats, distances: Floats) -> tuple[Floats, Floats]:
    """Weights, and offsets as shares of the farthest. The fit's index goes last, so `sum` adds whole arrays in turn."""
    present = distances < np.inf
    distances = np.where(present, distances, 0.0)
    widths = distances.max(axis=1, keepdims=True)
    widths[widths == 0] = 1.0
    remoteness = 0.1 + np.square(distances / widths)
    weights = np.ascontiguousarray((present / np.square(remoteness)).T)
    scaled = offsets * present[..., None] / widths[..., None]
    return weights / sum(weights), np.ascontiguousarray(scaled.transpose(1, 2, 0))


def _centred(weights: Floats, scaled: Floats) -> Floats:
    """Each neighbour's share in the fit's value at 0."""
    centre = np.asarray(sum(weights[:, None] * scaled))
    centred = scaled - centre
    spread = sum(weight * row * row[:, None] for weight, row in zip(weights, centred, strict=True))
    direction = _solved(spread + FIT_RIDGE * np.eye(len(centre))[..., None], -centre)
    return np.asarray(weights * (1 + sum((centred * direction).swapaxes(0, 1))))


def _solved(matrices: Floats, vectors: Floats) -> Floats:
    """Gauss-Jordan on positive definite systems, indexed [row, column, system]. LAPACK's bits vary by processor."""
    rows = np.concatenate([matrices, vectors[:, None]], axis=1)
    for pivot in range(len(rows)):
        unit = rows[pivot] / rows[pivot, pivot]
        rows -= rows[:, pivot, None] * unit
        rows[pivot] = unit
    return rows[:, -1]
