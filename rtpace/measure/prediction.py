"""Whether the step before tells something about the next state that the present state does not."""

from dataclasses import replace

import numpy as np

from rtpace.core.arrays import Floats, Ints, Records
from rtpace.core.metric import Metric
from rtpace.core.samples import Layout
from rtpace.learners.nearby.neighbours import SampleIndex, moves, wrapped

MAX_EXAMPLES = 20_000
QUESTIONS = 300
QUESTIONS_AT_ONCE = 30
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
    now, before = steps.take(rows), steps.take(rows - 1)
    inputs, actions = layout.inputs(now), np.ascontiguousarray(now["action"])
    points, _, changes = moves(metric, layout, now)
    history = wrapped(points - metric.space().points(layout.inputs(before)), periods)
    if metric.actions <= MAX_ACTION_TERMS:
        history = np.hstack([history, np.eye(metric.actions)[before["action"]]])

    neighbours = min(MAX_NEIGHBOURS, NEIGHBOURS_PER_TERM * (points.shape[1] + history.shape[1]))
    known = len(examples)
    index = SampleIndex(metric, inputs[:known], actions[:known], neighbours)
    nearest = index.nearest(inputs[known:], actions[known:])[0]
    answered = np.flatnonzero(nearest[:, -1] >= 0)
    if len(answered) < QUESTIONS // 2:
        return None
    usual = {
        action: np.median(changes[:known][actions[:known] == action][:: known // 256 + 1], axis=0)
        for action in set(actions[known + answered].tolist())
    }
    errors = []
    for part in np.array_split(answered, QUESTIONS // QUESTIONS_AT_ONCE):
        near, own = nearest[part], known + part
        offsets = wrapped(points[near] - points[own, None], periods)
        guesses = (
            [usual[action] for action in actions[own].tolist()],
            _fits_at_origin(offsets, changes[near]),
            _fits_at_origin(np.dstack([offsets, history[near] - history[own, None]]), changes[near]),
        )
        errors.append(np.abs(np.array(guesses) - changes[own]))
    return np.asarray(np.hstack(errors).mean(axis=1))


def _spread(rows: Ints, count: int) -> Ints:
    return rows if len(rows) <= count else np.sort(np.random.default_rng(0).choice(rows, count, replace=False))


def _fits_at_origin(terms: Floats, targets: Floats) -> Floats:
    """A linear fit for each question, over its neighbours, with a slight ridge for terms that move together."""
    centre, spread = terms.mean(axis=1, keepdims=True), terms.std(axis=1, keepdims=True)
    spread[spread <= 1e-9 * np.abs(centre)] = np.inf
    scaled, (_, neighbours, count) = (terms - centre) / spread, terms.shape
    across = scaled.transpose(0, 2, 1)
    slopes = np.linalg.solve(across @ scaled + 1e-4 * neighbours * np.eye(count), across @ targets)
    return np.asarray(targets.mean(axis=1) - (centre / spread @ slopes)[:, 0])
