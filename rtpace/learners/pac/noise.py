"""Finding the inputs that are only noise."""

from dataclasses import replace

import numpy as np

from rtpace.core.arrays import Floats, Records
from rtpace.core.metric import APART, Metric
from rtpace.core.samples import Layout
from rtpace.learners.nearby.neighbours import SampleIndex, moves, wrapped
from rtpace.learners.nearby.scaling import rms, unit_of
from rtpace.learners.pac.local_fit import fit_at_origin

FORGETFUL = 1.2
"""The change in one step, in standard deviations, from which an input is suspected. For white noise it is √2."""
MAX_AXES = 16
"""With more, a fit needs so many samples that they are no longer nearby."""
TRAINING_SAMPLES = 8000
TEST_SAMPLES = 1000


def without_noise(metric: Metric, layout: Layout, records: Records) -> Metric:
    """Leaves out each input that forgets its value within a step, unless it helps to predict something else."""
    if len(metric.axes) > MAX_AXES:
        return metric
    records = records[:: len(records) // TRAINING_SAMPLES + 1]
    _, next_points, changes = moves(metric, layout, records)
    suspects = [
        axis
        for axis, values, change in zip(metric.axes, next_points.T, changes.T, strict=True)
        if axis.weight != APART and rms(change) > FORGETFUL * values.std()
    ]
    others = [axis not in suspects for axis in metric.axes]
    rewards = records["reward"] / unit_of(records["reward"])
    outcomes = np.column_stack([changes[:, others], rewards, records["terminated"]])
    for suspect in suspects:
        fewer = replace(metric, axes=tuple(axis for axis in metric.axes if axis != suspect))
        if fewer.axes and not _is_worse(*(_errors(each, layout, records, outcomes) for each in (fewer, metric))):
            metric = fewer
    return metric


def _errors(metric: Metric, layout: Layout, records: Records, outcomes: Floats) -> Floats:
    """Squared errors of local linear fits on held-out samples, as shares of each outcome's variance."""
    inputs, actions = layout.inputs(records), records["action"]
    held_out = np.arange(len(records)) % max(4, len(records) // TEST_SAMPLES) == 0
    index = SampleIndex(metric, inputs[~held_out], actions[~held_out], 2 * len(metric.axes) + 8)
    near, distances = index.nearest(inputs[held_out], actions[held_out])
    distances[near[:, 0] < 0, 0] = 0
    points = metric.space().points(inputs)
    offsets = wrapped(points[~held_out][near] - points[held_out, None], metric.periods) * (near >= 0)[..., None]
    misses = fit_at_origin(offsets, distances, outcomes[~held_out][near]) - outcomes[held_out]
    return np.asarray(np.square(misses) / np.where(np.ptp(outcomes, axis=0), outcomes.var(axis=0), np.inf))


def _is_worse(errors: Floats, baseline: Floats) -> bool:
    """For any outcome, by more than 1% of its variance and more than chance would give."""
    growth = errors - baseline
    return bool((growth.mean(axis=0) > np.maximum(0.01, 3 * growth.std(axis=0) / np.sqrt(len(growth)))).any())
