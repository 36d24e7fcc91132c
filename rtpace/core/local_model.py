"""What each action would have done at the same states, by linear fits to the samples nearby.

Units of different actions sit at different states, so comparing their values mostly compares those states. Moving
the samples onto common states removes that error. Only + − × ÷ are used, in a fixed order, so that every machine
gets the same bits.
"""

import numpy as np

from rtpace.core.arrays import Floats, Ids, Ints, Records
from rtpace.core.metric import APART, Metric
from rtpace.core.neighbours import SampleIndex, gaps_to_older, spaced, wrapped
from rtpace.core.samples import Layout

MAX_AXES = 16
"""With more, a fit needs so many samples that they are no longer nearby."""
MAX_SAMPLES = 400_000
"""Of more, an evenly spread share is used."""
MAX_MODELLED = 30_000
RIDGE = 1e-3
"""Keeps a slope at 0 along a direction in which the neighbours hardly differ."""


def modelled_samples(metric: Metric, layout: Layout, records: Records) -> Records:
    """One sample for each allowed action, at each of an evenly spaced set of the visited states."""
    space, inputs = metric.space(), layout.inputs(records)
    points = space.points(inputs)
    periods = np.array([axis.period * axis.weight for axis in metric.axes])
    outcomes = np.column_stack(
        [wrapped(space.points(layout.inputs(records, "next_")) - points, periods), records["reward"]]
    )
    index = SampleIndex(metric, inputs, records["action"], 2 * len(periods) + 8)
    common = _common_states(metric, inputs, records["action"])
    allowed = np.unpackbits(records["mask"][common], axis=1, bitorder="little")
    parts = []
    for action in range(metric.actions):
        states = common[allowed[:, action] == 1] if layout.mask_bytes else common
        near, distances = index.nearest(inputs[states], np.full(len(states), action, np.int32))
        found = near[:, 0] >= 0
        states, near, distances = states[found], near[found], distances[found]
        # Ending an episode is all or nothing, so the nearest sample decides it, and only its like set the reward.
        part = records[near[:, 0]]
        alike = (near >= 0) & (records["terminated"][near] == part["terminated"][:, None])
        rewards = np.where(alike, records["reward"][near], part["reward"][:, None])
        offsets = wrapped(points[near] - points[states, None], periods)
        fitted = fit_at_origin(offsets, distances, outcomes[near])
        part["reward"] = np.clip(fitted[:, -1], rewards.min(axis=1), rewards.max(axis=1))
        part["context"] = records["context"][states]
        field = "features" if layout.features else "obs"
        part[field] = records[field][states]
        part[f"next_{field}"] = _moved(metric, part[field], fitted[:, :-1], part[f"next_{field}"])
        parts.append(part)
    return np.concatenate(parts).astype(layout.dtype)


def _common_states(metric: Metric, inputs: Floats, actions: Ids) -> Ints:
    gaps = np.sort(gaps_to_older(metric, inputs, actions))
    spacing = float(gaps[len(gaps) // 2]) / 2 if len(gaps) else 0.0
    while True:
        rows = np.flatnonzero(spaced(metric, inputs, spacing))
        if len(rows) * metric.actions <= MAX_MODELLED or not 0 < spacing < 1e6:
            return rows[:MAX_MODELLED]
        spacing *= 1.25


def fit_at_origin(offsets: Floats, distances: Floats, outcomes: Floats) -> Floats:
    """Weighted linear regression of outcomes on offsets, read at offset 0. Both are indexed [fit, neighbour, column].

    A neighbour at infinite distance is left out.
    """
    present = distances < np.inf
    distances = np.where(present, distances, 0.0)
    widths = distances.max(axis=1, keepdims=True)
    widths[widths == 0] = 1.0
    closeness = 0.1 + (distances / widths) * (distances / widths)
    # From here on the index is [neighbour, column, fit], so that `sum` adds whole arrays, one after another.
    weights = (present / (closeness * closeness)).T[:, None]
    weights = weights / sum(weights)
    scaled = np.ascontiguousarray((offsets * present[..., None] / widths[..., None]).transpose(1, 2, 0))
    centre = np.asarray(sum(weights * scaled))
    centred = scaled - centre
    spread = sum(weight * row * row[:, None] for weight, row in zip(weights, centred, strict=True))
    direction = _solved(spread + RIDGE * np.eye(len(centre))[..., None], -centre)
    shares = weights * (1 + np.asarray(sum((centred * direction).swapaxes(0, 1))))[:, None]
    return np.asarray(sum(shares * outcomes.transpose(1, 2, 0))).T


def _solved(matrices: Floats, vectors: Floats) -> Floats:
    """Gauss-Jordan on positive definite systems, indexed [row, column, system]. LAPACK's bits vary by processor."""
    rows = np.concatenate([matrices, vectors[:, None]], axis=1)
    for pivot in range(len(rows)):
        unit = rows[pivot] / rows[pivot, pivot]
        rows -= rows[:, pivot, None] * unit
        rows[pivot] = unit
    return rows[:, -1]


def _moved(metric: Metric, inputs: Floats, changes: Floats, nearest_next: Floats) -> Floats:
    """The inputs whose points differ by `changes`. A discrete input does what it did in the nearest sample."""
    moved = nearest_next.copy()
    for axis, change in zip(metric.axes, changes.T, strict=True):
        if axis.source < inputs.shape[1] and axis.weight != APART:
            value, step = inputs[:, axis.source], change / axis.weight
            moved[:, axis.source] = np.maximum(value, axis.log_floor) * _exp10(step) if axis.log_floor else value + step
    return moved


def _exp10(exponents: Floats) -> Floats:
    small = np.clip(exponents, -30, 30) * (2.302585092994046 / 2**16)
    power = 1 + small * (1 + small * (1 / 2 + small / 6))
    for _ in range(16):
        power = power * power
    return power
