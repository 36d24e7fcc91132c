"""Whether anything but the readings ever moved the outputs.

If not, the readings follow from the outputs by the old controller's law, read backwards. That predicts a log better
than the plant does, and has the wrong sign. A log with its reading and output swapped is of the same kind.
"""

import numpy as np

from rtpace.core.arrays import Floats
from rtpace.core.goal.definition import Goal, Output, Track
from rtpace.learners.model.tracking.history import Data

JUMP_SHARE, RARE_JUMP_SHARE = 0.45, 0.25
"""Of all that an output spans. The smaller one counts only if it is also many times the median surprise."""
_RARE_MEDIANS = 9
_BACK_STEPS = 4
_LATE_STEPS = (0, 5, 10, 20, 40)


def is_excited(goal: Goal, data: Data) -> bool:
    is_led = any(_followed(track, goal, data) for track in goal.tracks)
    return is_led or any(_jumped(output, goal, data) for output in goal.outputs)


def _followed(track: Track, goal: Goal, data: Data) -> bool:
    """The reading kept nearer to its set point than to any one value, and an output answered its steps first."""
    reading, wanted = data.rows[:, track.reading], data.rows[:, track.set_point]
    distance = min(np.abs(reading - wanted[(np.arange(len(wanted)) - late).clip(min=0)]).mean() for late in _LATE_STEPS)
    steps = 1 + np.flatnonzero(np.abs(np.diff(wanted[:-1])) > np.ptp(wanted) / 5)
    steps = np.setdiff1d(steps, data.stretches[:, 0])

    def answer(series: Floats, later: int) -> float:
        moved = (series[steps + later] - series[steps - 1]) @ np.sign(wanted[steps] - wanted[steps - 1])
        return float(abs(moved) / (np.ptp(series) or 1))

    is_second = answer(reading, 0) <= max(answer(data.rows[:, output.last], 1) for output in goal.outputs)
    return is_second and bool(distance < 0.8 * np.abs(reading - np.median(reading)).mean())


def _jumped(output: Output, goal: Goal, data: Data) -> bool:
    """In some step, by more than any linear controller would have with those readings."""
    rows = np.concatenate([np.arange(start + 1, stop) for start, stop, _ in data.stretches])
    firsts = data.stretches[np.searchsorted(data.stretches[:, 0], rows, "right") - 1, 0]
    sources, values = [*goal.readings, output.last], data.rows[rows, output.last]
    if len(rows) < 2 or not np.ptp(values):
        return False
    table = np.hstack([data.rows[np.maximum(rows - back, firsts)][:, sources] for back in range(1, _BACK_STEPS + 1)])
    table, values = table - table.mean(axis=0), values - values.mean()
    table /= np.abs(table).max(axis=0).clip(1e-300)
    surprises = np.abs(values - table @ np.linalg.lstsq(table, values)[0])
    jump = np.minimum(surprises, np.abs(data.rows[rows, output.last] - data.rows[rows - 1, output.last])).max()
    share = RARE_JUMP_SHARE if jump > _RARE_MEDIANS * np.median(surprises) else JUMP_SHARE
    return bool(jump > min(share * np.ptp(values), (output.slew_per_step or np.inf) / 2))
