"""Value iteration on a local model, at an evenly spaced set of the visited states.

Units of different actions sit at different states, so comparing their values mostly compares those states. Here every
action is valued at the same states, which removes that error.
"""

from dataclasses import dataclass, replace

import numpy as np

from rtpace.core.actions import allowed
from rtpace.core.arrays import Flags, Floats, Ids, Ints, Records
from rtpace.core.samples import Layout
from rtpace.learners.nearby.local_fit import mixture_at_origin
from rtpace.learners.nearby.local_model import LocalModel, fitting_metric
from rtpace.learners.nearby.neighbours import SampleIndex, gaps_to_older, spaced
from rtpace.learners.nearby.units import Reading, UnitPolicy

MAX_STATES = 10_000
MAX_UNITS = 100_000
MAX_SWEEPS = 5_000
ACCURACY = 2e-3
"""Of the values, as a share of the largest."""
CAUTION = 0.02
"""For each spacing by which a step leaves the data, the odds that it ends as badly as can be."""


@dataclass(frozen=True)
class _Backup:
    """For one action: Q = constants + Σ shares × V[successors], summed over the first index."""

    known: Flags
    constants: Floats
    successors: Ints
    shares: Floats

    def of(self, values: Floats) -> Floats:
        terms = values.take(self.successors)
        terms *= self.shares
        return np.where(self.known, sum(terms, self.constants), -np.inf)


def plan(explored: Reading, gamma: float, max_units: int, layout: Layout, records: Records) -> UnitPolicy:
    """Values are in the plant's own reward, whatever guided the exploring."""
    metric = fitting_metric(explored.metric, layout, records)
    model = LocalModel(metric, layout, records)
    limit = max(1, min(MAX_STATES, min(MAX_UNITS, max_units) // explored.metric.actions))
    rows = _spaced_rows(model, records["action"], limit)
    states, offset = records[rows], _reward_offset(records)
    rewards, offset_value = records["reward"] - offset, offset / (1 - gamma)
    worst = float(min(rewards.min(), rewards[~records["terminated"]].min(initial=np.inf) / (1 - gamma)))
    backups = _backups(model, rows, gamma, worst, offset)
    if layout.mask_bytes:
        flags = allowed(states["mask"], len(backups)).T
        backups = [replace(backup, known=backup.known & own) for backup, own in zip(backups, flags, strict=True)]
    caps = states["bound"][:, 0] if layout.bounds else np.full(len(rows), np.inf)
    q = _solve(backups, gamma, worst, caps - offset_value) + offset_value
    worst += offset_value
    actions, places = np.nonzero(q > -np.inf)
    values, inputs = q[actions, places], layout.inputs(states)
    lowest, highest = float(values.min(initial=worst)), float(values.max(initial=worst))
    margin = highest - lowest or abs(lowest) or 1.0
    # With the margin, an action with no unit loses to all others.
    reading = replace(explored, metric=metric, lowest=lowest - margin, highest=highest + margin, neighbours=1)
    policy = UnitPolicy(reading, _spacing(SampleIndex(metric, inputs, np.zeros(len(rows), np.int32), 2), inputs, 0.9))
    policy.apply(
        {"points": metric.space().points(inputs[places]), "actions": actions.astype(np.int32), "values": values}
    )
    return policy


def _reward_offset(records: Records) -> float:
    """What every step earns anyway, if that exceeds the range of the rewards and no episode has terminated.

    It favours no action. Left in, it would swamp the differences that do, in the caution and in the accuracy.
    """
    lowest, highest = float(records["reward"].min()), float(records["reward"].max())
    nearest_to_zero = min(max(0.0, lowest), highest)
    return nearest_to_zero if 0 < highest - lowest < abs(nearest_to_zero) and not records["terminated"].any() else 0.0


def _spaced_rows(model: LocalModel, actions: Ids, limit: int) -> Ints:
    gaps = np.sort(gaps_to_older(model.metric, model.points, actions, 1))
    step = float(np.sort(np.abs(model.changes).max(axis=1))[9 * len(actions) // 10])
    spacing = max(float(gaps[len(gaps) // 2]) / 2 if len(gaps) else 0.0, step / 100) or 1e-6
    rows = np.flatnonzero(spaced(model.metric, model.points, spacing))
    while len(rows) > limit and spacing < 1e6:
        spacing *= 1.25
        rows = np.flatnonzero(spaced(model.metric, model.points, spacing))
    return rows[:limit]  # discrete states stay apart at any spacing


def _spacing(index: SampleIndex, states: Floats, share: float) -> float:
    """A distance within which this share of the states have another."""
    gaps = index.nearest(states, np.zeros(len(states), np.int32))[1][:, 1]
    gaps = np.sort(gaps[gaps < np.inf])
    return float(gaps[int(share * len(gaps))]) if len(gaps) else 0.0


def _backups(model: LocalModel, rows: Ints, gamma: float, worst: float, offset: float) -> list[_Backup]:
    points, zeros = model.points[rows], np.zeros(len(rows), np.int32)
    index = SampleIndex(model.metric, points, zeros, 2 * points.shape[1] + 4)
    spacing = _spacing(index, points, 0.5) or 1.0
    around = np.maximum(spacing, index.nearest(points, zeros)[1][:, -1])
    backups = []
    for action in range(model.metric.actions):
        step = model.predict(points, action)
        known = step.gaps < np.inf
        near, distances = index.nearest(step.next_points, zeros)
        # A step leaves the data if it ends far from all states, or if the action was never taken around its start.
        beyond = np.maximum(distances[:, 0] / spacing, np.where(known, step.gaps, 0) / around) - 1
        kept = 1 / (1 + CAUTION * np.maximum(beyond, 0))
        distances[near[:, 0] < 0, 0] = 0
        shares = mixture_at_origin(model.offsets(rows[near], step.next_points), distances)
        going_on = gamma * (1 - step.endings)
        constants = step.rewards - offset + going_on * (1 - kept) * worst
        backups.append(_Backup(known, constants, np.ascontiguousarray(near.T, np.int64), shares * (going_on * kept)))
    return backups


def _solve(backups: list[_Backup], gamma: float, worst: float, caps: Floats) -> Floats:
    """Q, indexed [action, state]. It is −∞ for an action that is not allowed, or that has no samples."""
    values = np.zeros(len(caps))
    for _ in range(MAX_SWEEPS):
        q = np.array([backup.of(values) for backup in backups])
        before, values = values, np.minimum(np.maximum(q.max(axis=0), worst), caps)
        if np.abs(values - before).max() <= ACCURACY * (1 - gamma) * np.abs(values).max():
            break
    return q
