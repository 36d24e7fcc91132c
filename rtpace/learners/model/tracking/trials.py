"""What a strategy would cost: two steps of the set points and a load, on the model and on a harder plant."""

import math
from dataclasses import replace

import numpy as np

from rtpace.core.arrays import Floats
from rtpace.core.goal.recall import RECALL_STEPS
from rtpace.cython_ext.tracking import Aim, Drive, Path, Reading, filtered
from rtpace.learners.model.tracking.fitting import POLES, Fit
from rtpace.learners.model.tracking.policy import TrackingPolicy
from rtpace.learners.model.tracking.strategy import UNBOUNDED, LoopStrategy, paths_of

TRAVEL_EXPONENT = 0.2
"""Unless moves have a cost, the error is multiplied by the travel to this power: twice as much must save an eighth."""
STEP_SHARE, LOAD_SHARE = 0.15, 0.01
"""Of the outputs' ranges."""
PART_STEPS_RANGE = (40, 150)
LEAST_DOUBT = 0.15
"""The harder plant is at least so much stronger than the model, and it is later too."""
HARDER_SHARE = 0.25
"""Of the cost."""
MAX_UPSET = 6
"""Times the upper quartile of the errors. A breakdown in the data must not decide how the loop is tuned."""


class Trials:
    """`responses` are those of each reading to each output's whole range, and `usual` the observation to start from."""

    def __init__(self, policy: TrackingPolicy, fits: list[Fit], usual: Floats, responses: Floats, steps: int) -> None:
        self._policy, goal = policy, policy.goal
        self._models = models = np.array([fit.model for fit in fits])
        self._spans = np.array([one.high - one.low for one in goal.outputs])
        self._sources, scales = models[:, Reading.R_SOURCE].astype(int), models[:, Reading.R_SCALE]
        part = int(np.clip(steps, *PART_STEPS_RANGE)) + 2 * goal.dwell_steps
        rows = np.tile(usual, (RECALL_STEPS + 3 * part, 1))

        sizes = responses[..., -1] @ np.where(np.arange(len(self._spans)) % 2, -STEP_SHARE / 2, STEP_SHARE)
        least, most = 10 * scales * [fit.noise for fit in fits], np.abs(responses).max(axis=2).sum(axis=1) / 4
        set_points = rows[:, self._sources]
        set_points[RECALL_STEPS : RECALL_STEPS + part] += np.sign(sizes) * np.abs(sizes).clip(least, most)
        self._rows = np.hstack([rows, set_points])

        paths, upsets = paths_of(models)[:, : len(self._spans)], np.zeros(set_points.shape)
        upsets[RECALL_STEPS:] = _real_errors(fits, 3 * part)
        self._loads = np.zeros(set_points.shape)
        self._loads[-part:] = paths[..., Path.P_GAIN] / paths[..., Path.P_SCALE] @ self._spans * LOAD_SHARE
        for at, poles in enumerate(models[:, POLES]):  # this undoes the observer, so the data's own upsets come again
            self._loads[:-1, at] += filtered(np.poly(poles), [1, -1], upsets[1:, at, None].copy())[:, 0]
        self._right = set_points + upsets * scales
        """What could not be predicted, such as a sensor's noise, is no strategy's fault."""

    def cost(self, strategy: LoopStrategy) -> float:
        aims, drives, goal = strategy.aims.copy(), strategy.drives.copy(), self._policy.goal
        count, width = len(goal.tracks) or len(aims), self._rows.shape[1]  # with bands alone, it holds their readings
        aims[:count, Aim.A_SET_POINT] = width - len(aims) + np.arange(count)
        aims[:, [Aim.A_HAS_SCHEDULE, Aim.A_LOW, Aim.A_HIGH]], drives[:, Drive.O_USE] = (0, -UNBOUNDED, UNBOUNDED), 0
        tracker = self._policy.tracker(replace(strategy, aims=aims), drives, width)
        harder = self._models.copy()
        paths = paths_of(harder)[:, : len(drives)]
        paths[..., [Path.P_GAIN, Path.P_KICK]] *= 1 + np.maximum(strategy.doubts, LEAST_DOUBT)[:, None]
        paths[..., Path.P_DELAY] += 0.3 + paths[..., Path.P_DELAY] / 20
        error, travels = 0.0, np.zeros(len(drives))
        for plants, share in ((self._models, 1 - HARDER_SHARE), (harder, HARDER_SHARE)):
            rows = self._rows.copy()
            tracker.rehearse(plants, rows, self._loads, goal.dwell_steps)
            misses = np.abs(rows[:, self._sources] - self._right)[RECALL_STEPS:, :count].sum(axis=0)
            error += share * float(misses @ aims[:count, Aim.A_WEIGHT])
            travels += share * np.abs(np.diff(rows[:, [one.last for one in goal.outputs]], axis=0)).sum(axis=0)
        travels /= self._spans
        priced = travels @ [one.move or 0.0 for one in goal.outputs]
        unpriced = travels @ [one.move is None for one in goal.outputs]
        return float(np.nan_to_num((error + priced) * (unpriced + STEP_SHARE / 2) ** TRAVEL_EXPONENT, nan=math.inf))


def _real_errors(fits: list[Fit], steps: int) -> Floats:
    """A stretch of the errors of prediction that is somewhat worse than most."""
    errors = np.column_stack([fit.errors for fit in fits])
    most = MAX_UPSET * np.percentile(np.abs(errors), 75, axis=0)
    stretches = np.resize(errors.clip(-most, most), (max(len(errors) // steps, 1), steps, len(fits)))
    order = np.argsort((np.abs(stretches) / [fit.noise for fit in fits]).sum(axis=(1, 2)))
    chosen = stretches[order[len(order) * 2 // 3]]
    return np.asarray(chosen - chosen.mean(axis=0))
