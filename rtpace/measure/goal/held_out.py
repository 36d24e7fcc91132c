"""How well a model of a log's earlier part foretells the rest, from the outputs alone."""

from typing import Any

import numpy as np
from scipy.ndimage import uniform_filter1d

from rtpace.core.arrays import Floats, Ints, Records
from rtpace.core.goal.definition import Goal
from rtpace.core.goal.recall import RECALL_STEPS
from rtpace.cython_ext.tracking import Path, Reading, prediction_errors
from rtpace.learners.model.tracking.fitting import fitted
from rtpace.learners.model.tracking.guesses import candidate_paths
from rtpace.learners.model.tracking.history import Data, LoopHistory, noise_of
from rtpace.learners.model.tracking.strategy import paths_of

FITTED_SHARE = 0.7
"""Of the readings' movement, so that neither part is one in which the loop sat still."""
AHEAD_STEPS = 20
"""After the dead time."""
LEAST_STEPS = 15
"""In each part."""
AMPLE_STEPS = 100
"""So many are fitted to, or a third of all, even if a start from cold is nearly all the movement."""
MAX_SHOWN_STEPS = 1000
_MOVE_STEPS = 8


def held_out(goal: Goal, names: tuple[str, ...], samples: Records, whole: Data) -> dict[str, Any] | None:
    """As `replay.readiness.held_out` in summary.json, or None if there are too few steps. `whole` is their data."""
    if whole.size < 2 * LEAST_STEPS:
        return None
    cut = _first_held_out(goal, whole)
    earlier, later = data_of(goal, samples[:cut]), whole.since(cut)
    if min(earlier.size, later.size) < LEAST_STEPS:
        return None
    models = np.array([_model(goal, reading, earlier) for reading in judged_readings(goal)])
    delays = paths_of(models)[:, : len(goal.outputs), Path.P_DELAY]
    ahead = AHEAD_STEPS + int(delays.max())
    rows, starts, foretold = _forecasts(models, len(goal.outputs), later, ahead)
    shown, readings = slice(MAX_SHOWN_STEPS), []
    firsts = np.flatnonzero((rows - starts)[shown] == 1)
    for reading, own in zip(judged_readings(goal), foretold, strict=True):
        measured, last_seen = later.rows[rows, reading], later.rows[starts, reading]
        errors = {"error": _root_mean_square(own - measured), "naive_error": _root_mean_square(last_seen - measured)}
        curves = {"measured": _listed(measured[shown]), "predicted": _listed(own[shown])}
        curves["last_seen"] = _listed(last_seen[firsts])
        readings.append({"name": names[reading], **errors, **curves})
    return {
        "fitted_steps": earlier.size,
        "steps": len(rows),
        "ahead_steps": int((rows - starts).max()),
        "period_s": goal.period_s,
        "starts": firsts.tolist(),
        "readings": readings,
        "outputs": [{"name": one.name, "values": _listed(later.rows[rows[shown], one.last])} for one in goal.outputs],
    }


def judged_readings(goal: Goal) -> list[int]:
    """One that only has a limit need not follow any output."""
    return [track.reading for track in goal.tracks] or list(dict.fromkeys(band.reading for band in goal.bands))


def data_of(goal: Goal, samples: Records) -> Data:
    history = LoopHistory(goal, 0)
    history.add(samples)
    return history.data()


def _first_held_out(goal: Goal, data: Data) -> int:
    """A sample's number."""
    movement = np.full(len(data.rows), 1e-9 / len(data.rows))
    for reading in judged_readings(goal):
        series, own = data.rows[:, reading], np.zeros(len(data.rows))
        for start, stop, _ in data.stretches.tolist():
            changes = np.diff(series[start:stop], prepend=series[start])
            own[start:stop] = np.abs(uniform_filter1d(changes, _MOVE_STEPS)) * _MOVE_STEPS
        own = np.sqrt((own - 4 * noise_of(series)).clip(min=0)) * data.counts  # so that no one move is nearly all
        movement += own / (own.sum() or 1)
    order = np.flatnonzero(data.counts)[np.argsort(data.numbers[data.counts], kind="stable")]
    place = np.searchsorted(movement[order].cumsum(), FITTED_SHARE * movement[order].sum())
    least = np.clip(len(order) // 3, LEAST_STEPS, AMPLE_STEPS)
    return int(data.numbers[order[np.clip(place, least, len(order) - LEAST_STEPS)]])


def _model(goal: Goal, reading: int, data: Data) -> Floats:
    fitting = fitted(goal, reading, data, candidate_paths(goal, data), None)
    while True:
        try:
            next(fitting)
        except StopIteration as done:
            return np.asarray(done.value.model)


def _forecasts(models: Floats, outputs: int, data: Data, ahead: int) -> tuple[Ints, Ints, Floats]:
    """The rows that count, the last row that each one's forecast has seen, and each model's forecasts.

    A forecast sees as much of the past as a controller does. Each reading after that gives way to its own prediction.
    """
    pasts, spans = [], []
    for first, stop, is_restart in data.stretches.tolist():
        counted = first + np.flatnonzero(data.counts[first:stop])
        for start in range(counted[0] - 1, stop - 1, ahead) if len(counted) else ():
            begin = max(first, start - RECALL_STEPS)
            pasts.append(np.arange(begin, min(start + ahead + 1, stop)))
            spans.append((start, start - begin, is_restart and begin == first))
    starts, seen, restarts = np.array(spans, np.int64).T
    sizes, places = np.array([len(past) for past in pasts]), np.concatenate(pasts)
    begins, rows = sizes.cumsum() - sizes, data.rows[places]
    sources = models[:, Reading.R_SOURCE].astype(int)
    for step in range(1, ahead + 1):
        is_on = seen + step < sizes
        lasts = (begins + seen + step)[is_on]
        stretches = np.column_stack([begins[is_on], lasts + 1, restarts[is_on]]).astype(np.int32)
        errors = prediction_errors(models, outputs, rows, stretches)[0][:, lasts]
        rows[np.ix_(lasts, sources)] -= np.nan_to_num(errors, nan=1e3).clip(-1e3, 1e3).T * models[:, Reading.R_SCALE]
    is_foretold = places > starts.repeat(sizes)
    return places[is_foretold], starts.repeat(sizes)[is_foretold], rows[is_foretold][:, sources].T


def _root_mean_square(errors: Floats) -> float:
    return float(np.hypot.reduce(errors) / len(errors) ** 0.5)


def _listed(values: Floats) -> list[float]:
    return [float(f"{value:.7g}") for value in values.tolist()]
