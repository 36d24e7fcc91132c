"""Whether the step before tells something about the next state that the present state does not."""

from dataclasses import replace

import numpy as np

from rtpace.core.arrays import Floats, Ints, Records
from rtpace.core.metric import Metric
from rtpace.core.samples import Layout
from rtpace.learners.nearby.neighbours import SampleIndex, moves, wrapped

MAX_EXAMPLES = 20_000
QUESTIONS = 300
NEIGHBOURS_PER_TERM = 8
MAX_NEIGHBOURS = 256
MAX_AXES = 24
"""With more, a local fit would have too few neighbours for its terms."""
MAX_ACTION_TERMS = 8
BLOCK_STEPS = 50
"""Examples and questions come from alternate blocks, so that no step is predicted from those right beside it."""


def prediction_errors(metric: Metric, layout: Layout, steps: Records) -> Floats | None:
    """For each axis, the mean error in predicting a step's change, or None if there is too little to tell.

    The three rows predict from the action alone, from the state too, and also from the step before.
    """
    metric = replace(metric, action_points=None)
    rows = np.flatnonzero((steps["step"][1:] > 0) & (steps["next_obs"][:-1] == steps["obs"][1:]).all(axis=1)) + 1
    asked = rows // BLOCK_STEPS % 2 == 1
    examples, questions = _spread(rows[~asked], MAX_EXAMPLES), _spread(rows[asked], QUESTIONS)
    if len(metric.axes) > MAX_AXES or len(questions) < QUESTIONS or any(axis.cell for axis in metric.axes):
        return None
    rows, periods = np.concatenate([examples, questions]), metric.periods
    now, before = steps[rows], steps[rows - 1]
    inputs, actions = layout.inputs(now), np.ascontiguousarray(now["action"])
    points, _, changes = moves(metric, layout, now)
    history = wrapped(points - metric.space().points(layout.inputs(before)), periods)
    if metric.actions <= MAX_ACTION_TERMS:
        history = np.hstack([history, np.eye(metric.actions)[before["action"]]])

    neighbours = min(MAX_NEIGHBOURS, NEIGHBOURS_PER_TERM * (points.shape[1] + history.shape[1]))
    known = len(examples)
    index = SampleIndex(metric, inputs[:known], actions[:known], neighbours)
    errors = []
    for question, near in enumerate(index.nearest(inputs[known:], actions[known:])[0], known):
        if near[-1] >= 0:
            offsets = wrapped(points[near] - points[question], periods)
            guesses = (
                np.median(changes[:known][actions[:known] == actions[question]][:: known // 256 + 1], axis=0),
                _fit_at_origin(offsets, changes[near]),
                _fit_at_origin(np.hstack([offsets, history[near] - history[question]]), changes[near]),
            )
            errors.append(np.abs(np.array(guesses) - changes[question]))
    if len(errors) < QUESTIONS // 2:
        return None
    return np.asarray(np.mean(errors, axis=0))


def _spread(rows: Ints, count: int) -> Ints:
    return rows if len(rows) <= count else np.sort(np.random.default_rng(0).choice(rows, count, replace=False))


def _fit_at_origin(terms: Floats, targets: Floats) -> Floats:
    """A linear fit, with a slight ridge for terms that move together."""
    centre, spread = terms.mean(axis=0), terms.std(axis=0)
    spread[spread <= 1e-9 * np.abs(centre)] = np.inf
    scaled = (terms - centre) / spread
    slopes = np.linalg.solve(scaled.T @ scaled + 1e-4 * len(terms) * np.eye(len(centre)), scaled.T @ targets)
    return np.asarray(targets.mean(axis=0) - centre / spread @ slopes)
