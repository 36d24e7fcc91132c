"""Linear regressions, which find the dead times for a fit to start from, and tell disturbances from effects."""

import math

import numpy as np

from rtpace.core.arrays import Floats
from rtpace.core.goal.definition import Goal
from rtpace.cython_ext.tracking import Path, Reading, filtered
from rtpace.learners.model.tracking.history import Data
from rtpace.learners.model.tracking.strategy import path_sources, paths_of

MAX_DEAD_STEPS = 30
_BACK_STEPS = (1, 2, 4, 8, 16, 24)
_AHEAD_STEPS = 4


def first_guess(blank: Floats, data: Data, outputs: int, candidates: list[int], has_kick: bool, pole: float) -> Floats:
    """A linear model with those of the candidate paths that help. `blank` has the centres and scales.

    The data is smoothed with three such poles.
    """
    delays, taps = min(MAX_DEAD_STEPS, max(data.size - 6, 1)), 1 + has_kick
    columns = _smoothed_columns(blank, data, outputs, candidates, delays + 1, pole)
    gram = columns.T @ columns
    gram += np.diag(1e-9 * gram.diagonal() + 1e-12)

    def terms(chosen: dict[int, int]) -> list[int]:
        return [1, 2, 3, *(4 + at * (delays + 1) + delay + tap for at, delay in chosen.items() for tap in range(taps))]

    def solved(sets: list[list[int]]) -> tuple[Floats, Floats]:
        index = np.array(sets)
        weights = np.linalg.solve(gram[index[:, :, None], index[:, None, :]], gram[index, 0][..., None])[..., 0]
        return np.maximum(gram[0, 0] - (weights * gram[index, 0]).sum(axis=1), 1e-18), weights

    chosen: dict[int, int] = {}
    for is_last in (False, False, True):
        for at in range(len(candidates)):
            others = {other: delay for other, delay in chosen.items() if other != at}
            left = solved([terms(others | {at: delay}) for delay in range(delays)])[0]
            helps = data.size * math.log(solved([terms(others)])[0][0] / left.min()) > 4 * math.log(data.size)
            chosen = others | {at: int(left.argmin())} if helps or not is_last else others
    model, (momentum, leak, _, *gains) = blank.copy(), solved([terms(chosen)])[1][0]
    model[Reading.R_MOMENTUM], model[Reading.R_LEAK] = np.clip(momentum, 0.01, 0.97), np.clip(-leak, 1e-4, 0.99)
    paths_of(model)[[path for at, path in enumerate(candidates) if at not in chosen], Path.P_BEFORE] = 0
    for (at, delay), own in zip(chosen.items(), np.reshape(gains, (-1, taps)), strict=True):
        # Half a step, so that the fit can move it either way.
        found = own.sum(), delay + 0.01 if has_kick else max(delay - 0.2, 0.2), -own[1:].sum()
        paths_of(model)[candidates[at], [Path.P_GAIN, Path.P_DELAY, Path.P_KICK]] = found
    return model


def _smoothed_columns(
    model: Floats, data: Data, outputs: int, candidates: list[int], delays: int, pole: float
) -> Floats:
    """The change of the reading, its last change, its level, a start's imbalance, and each input at each delay."""
    parts = []
    for start, stop, is_restart in data.stretches.tolist():
        rows, steps = data.rows[start:stop], np.arange(stop - start - 1)
        y = (rows[:, int(model[Reading.R_SOURCE])] - rows[0, int(model[Reading.R_SOURCE])]) / model[Reading.R_SCALE]
        changes = np.diff(y, prepend=0.0)
        columns = [np.column_stack([changes[1:], changes[:-1], y[:-1], np.full(len(steps), is_restart)])]
        for at in candidates:
            path = paths_of(model)[at]
            signal = (rows[:, int(path[Path.P_SOURCE])] - rows[0, int(path[Path.P_SOURCE])]) / path[Path.P_SCALE]
            if is_restart:
                signal[1:] -= path[Path.P_BEFORE]
            columns.append(signal[np.maximum(steps[:, None] + (at < outputs) - np.arange(delays), 0)])
        if len(steps):
            smoothed = filtered([1, -1], np.poly([pole] * 3), np.hstack(columns))
            parts.append(smoothed[data.counts[start + 1 : stop]])
    return np.concatenate(parts)


def candidate_paths(goal: Goal, data: Data) -> list[int]:
    """Those of the outputs, and of the readings that seem to be disturbances."""
    sources, outputs = path_sources(goal), len(goal.outputs)
    return [at for at, one in enumerate(sources) if at < outputs or is_disturbance(data, one, sources[:outputs])]


def is_disturbance(data: Data, reading: int, outputs: list[int]) -> bool:
    """Whether it moves, and the outputs tell nothing of its future that its own past does not."""
    rows = np.concatenate([np.arange(start + 1, stop - _AHEAD_STEPS) for start, stop, _ in data.stretches])
    firsts = data.stretches[np.searchsorted(data.stretches[:, 0], rows, "right") - 1, 0]
    series = data.rows[:, reading]
    if len(rows) < 15 * (1 + len(outputs)) or not np.ptp(series):
        return False

    def changes(column: Floats, ahead: int) -> list[Floats]:
        return [column[rows + ahead] - column[np.maximum(rows + ahead - back, firsts)] for back in _BACK_STEPS]

    def left(columns: list[Floats]) -> float:
        table, target = np.column_stack(columns), series[rows + _AHEAD_STEPS] - series[rows]
        table /= np.abs(table).max(axis=0).clip(1e-300)  # or a column in small units would pass for rounding
        return float(np.sum((target - table @ np.linalg.lstsq(table, target)[0]) ** 2))

    own = [np.ones(len(rows)), *changes(series, 0)]
    driven = [column for output in outputs for column in changes(data.rows[:, output], 1)]
    by_chance = _AHEAD_STEPS * len(driven) / len(rows)
    return left(own + driven) > left(own) * math.exp(-0.15 - by_chance)
