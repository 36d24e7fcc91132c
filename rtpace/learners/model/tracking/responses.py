"""What a model's readings do after a step of one input, and the figures that an engineer reads from that."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rtpace.core.arrays import Floats
from rtpace.core.goal.definition import Goal
from rtpace.cython_ext.tracking import Path, Reading, prediction_errors, responses
from rtpace.learners.model.tracking.strategy import LoopStrategy, path_sources, paths_of

RESPONSE_STEPS = 600
_SMALL = 1e-3


def step_responses(models: Floats, outputs: int, usual: Floats, path: int, steps: int = RESPONSE_STEPS) -> Floats:
    """For each model, the reading's change after each step, for each unit of a small step away from `usual`."""
    source, size = paths_of(models)[0, path, [Path.P_SOURCE, Path.P_SCALE]]
    rows = np.tile(usual, (steps + 2, 1))
    rows[1 + (path < outputs) :, int(source)] += _SMALL * size
    readings = responses(models, outputs, rows)
    return np.asarray(np.nan_to_num((readings[:, 2:] - readings[:, :1]) / (_SMALL * size)))


def offsets_after(strategy: LoopStrategy, rows: Floats, offsets: Floats) -> Floats:
    """How far the last row would have been off, had the earlier ones and the outputs been off by so much.

    It keeps its error of prediction, which holds the noise and the disturbances. Rows from before a break are NaN.
    """
    models, count, last = strategy.models, len(rows), offsets[-1].copy()
    first = int(np.isnan(rows[:, 0]).sum())
    stretches = np.array([[start + first, start + count, first > 0] for start in (0, count)], np.int32)
    errors = prediction_errors(models, len(strategy.drives), np.concatenate([rows, rows + offsets]), stretches)[0]
    changes = (errors[:, count - 1] - errors[:, -1]) * models[:, Reading.R_SCALE]
    last[models[:, Reading.R_SOURCE].astype(int)] = np.where(np.isfinite(changes), changes, 0.0)
    return np.asarray(last)


class Response(NamedTuple):
    """Of one reading to one output or measured disturbance, in the middle of the data. Times are in steps."""

    reading: str
    input: str
    is_output: bool
    changes: Floats
    """After each step, for one unit of the input."""
    integrates: bool
    gain: float
    """The final change. If it integrates, or is too slow to tell, the final change in each step."""
    dead_steps: float
    lag_steps: float | None
    """From the dead time to 63% of the gain. The dead time is where the steepest tangent begins."""
    error: float
    """Typical of a prediction of the reading one step ahead."""
    doubt: float | None
    """For an output, how uncertain its effect is, as a share."""


def responses_of(strategy: LoopStrategy, goal: Goal, names: Sequence[str]) -> Iterator[Response]:
    outputs = len(goal.outputs)
    for path, source in enumerate(path_sources(goal)):
        name, doubt = (
            (goal.outputs[path].name, float(strategy.doubts[path])) if path < outputs else (names[source], None)
        )
        each = step_responses(strategy.models, outputs, strategy.usual, path, 4 * RESPONSE_STEPS)
        for model, changes, error in zip(strategy.models, each, strategy.errors.tolist(), strict=True):
            if paths_of(model)[path, Path.P_GAIN]:
                reading = names[int(model[Reading.R_SOURCE])]
                yield Response(reading, name, path < outputs, *_figures(changes), error, doubt)


def _figures(changes: Floats) -> tuple[Floats, bool, float, float, float | None]:
    sign = np.sign(changes[-1])
    rising, slopes = sign * changes, sign * np.diff(changes, prepend=0.0)
    steepest = int((slopes >= 0.98 * slopes.max()).argmax())
    dead_steps = max(steepest + 1 - rising[steepest] / max(slopes[steepest], 1e-300), 0.0)
    if slopes[-1] > 0.02 * slopes.max():
        shown = changes[: 4 * steepest + 20]  # by its end a kick is over, and a slight leak does not tell yet
        return shown, True, float(shown[-1] - shown[-2]), float(dead_steps), None
    reached = int((rising >= 0.632 * rising[-1]).argmax())
    lag_steps = reached + 1 - (rising[reached] - 0.632 * rising[-1]) / max(slopes[reached], 1e-300) - dead_steps
    settled = np.flatnonzero(np.abs(changes - changes[-1]) > 0.02 * abs(changes[-1])).max(initial=0)
    return (
        changes[: settled + settled // 5 + 10],
        False,
        float(changes[-1]),
        float(dead_steps),
        max(float(lag_steps), 0.0),
    )
