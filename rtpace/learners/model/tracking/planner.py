"""From fitted models to a strategy: how far to look ahead, and how hard to drive, as trials on the models show."""

import math
from collections.abc import Generator
from dataclasses import replace
from functools import cached_property

import numpy as np
import scipy

from rtpace.core.arrays import Floats, Ids
from rtpace.core.goal.recall import RECALL_STEPS
from rtpace.cython_ext.tracking import BLOCKS, Aim, Drive, Path, Reading, prediction_errors
from rtpace.learners.model.tracking.fitting import POLES, Fit
from rtpace.learners.model.tracking.policy import TrackingPolicy
from rtpace.learners.model.tracking.responses import step_responses
from rtpace.learners.model.tracking.strategy import (
    MAX_UPSETS,
    UNBOUNDED,
    LoopFigures,
    LoopStrategy,
    aims_of,
    drives_of,
    paths_of,
)
from rtpace.learners.model.tracking.trials import Trials

HORIZON_RANGE = (16, 400)
"""Steps after the dead time."""
CALMNESS_RANGE, CALMNESS_STEP = (-9.0, 7.0), 1.0
HASTE_RANGE, HASTE_STEP = (-1.0, 3.0), 0.7
MAX_TRIALS = 14
QUIET_ERRORS = 2.0


class Planner:
    def __init__(self, policy: TrackingPolicy, fits: list[Fit]) -> None:
        self._policy, self.goal, self._fits = policy, policy.goal, fits
        self._outputs = outputs = len(policy.goal.outputs)
        self._models = models = np.array([fit.model for fit in fits])
        self._usual = np.median(fits[0].data.rows[fits[0].data.counts], axis=0)
        self._drives = drives_of(self.goal)
        self._spans = self._drives[:, Drive.O_HIGH] - self._drives[:, Drive.O_LOW]
        self._usual[self._drives[:, Drive.O_SOURCE].astype(int)] = (
            self._drives[:, Drive.O_LOW] + self._spans * self._middles
        )
        each = [step_responses(models, outputs, self._usual, path) for path in range(outputs)]
        self._responses = np.stack(each, axis=1) * self._spans[:, None]
        """Of each reading, to each output's whole range."""
        self._has_effect = paths_of(models)[:, :outputs, Path.P_GAIN] != 0
        self.delay = int(paths_of(models)[:, :outputs, Path.P_DELAY].max(initial=0, where=self._has_effect))
        self.errors = np.array([fit.noise for fit in fits]) * models[:, Reading.R_SCALE]
        self.horizon = self.delay + max(self._reaching_steps(), 4 * self.goal.dwell_steps)
        self._responses = self._responses[..., : self.horizon]
        self.reaches = np.abs(self._responses).max(axis=2).sum(axis=1)
        self._weights = self._weighed()

    @cached_property
    def _middles(self) -> Floats:
        data = self._fits[0].data
        means = data.rows[data.counts][:, self._drives[:, Drive.O_SOURCE].astype(int)].mean(axis=0)
        return np.asarray(((means - self._drives[:, Drive.O_LOW]) / self._spans).clip(0.3, 0.7))

    def _reaching_steps(self) -> int:
        """Until the readings have settled or, if slow, have long been at full speed and crossed all their data."""
        steps, strengths = HORIZON_RANGE[0], np.abs(self._responses).max(axis=2)
        matters = self._has_effect & (strengths >= strengths.max(axis=1, keepdims=True) / 4)
        for reading, output in np.argwhere(matters):
            rising = self._responses[reading, output] * np.sign(self._responses[reading, output, -1])
            slopes = np.diff(rising, prepend=0.0)
            settled = np.flatnonzero(np.abs(rising - rising[-1]) > 0.1 * rising[-1]).max(initial=0)
            crossed = np.count_nonzero(rising < 8 * self._models[reading, Reading.R_SCALE])
            quickest = (slopes >= 0.8 * slopes.max()).argmax()
            steps = max(steps, int(min(settled, crossed)) - self.delay, 5 * (int(quickest) - self.delay))
        return int(min(steps, HORIZON_RANGE[1]))

    def _weighed(self) -> Floats:
        """Where the goal gives no costs, each reading counts by how far the outputs can move it."""
        goal = self.goal
        if any(track.weight for track in goal.tracks) or any(one.move or one.use for one in goal.outputs):
            return aims_of(goal)[:, Aim.A_WEIGHT]
        return np.asarray(1 / np.where(self.reaches > 0, self.reaches, self._models[:, Reading.R_SCALE]))

    @cached_property
    def doubts(self) -> Floats:
        """For each output, its responses' standard error over their size, until they have done most of their rise."""
        variances, squares = np.zeros(self._outputs), np.zeros(self._outputs)
        steps = self.delay + (self.horizon - self.delay) // 2
        for fit, weight, acts in zip(self._fits, self._weights, self._has_effect, strict=True):
            for output in acts.nonzero()[0]:
                changes, variance = fit.responses(self._usual, output, steps)
                variances[output] += weight**2 * variance.sum()
                squares[output] += weight**2 * changes @ changes
        shares: Floats = np.divide(variances, squares, out=np.ones(self._outputs), where=squares > 0)
        return np.asarray(np.sqrt(shares.clip(0, 1)))

    def tuned(self, figures: LoopFigures) -> Generator[None, None, LoopStrategy]:
        """It climbs from the earlier choice, a step at a time."""
        best = figures.calmness, figures.haste
        costs: dict[tuple[float, float], float] = {}
        trials = Trials(self._policy, self._fits, self._usual, self._responses, self.horizon + self.delay)
        moves = [(-CALMNESS_STEP, 0.0), (CALMNESS_STEP, 0.0), (0.0, HASTE_STEP), (0.0, -HASTE_STEP)]
        waiting = [(0.0, 0.0), *moves] if self._has_effect.any() else []
        while waiting and len(costs) < MAX_TRIALS:
            move = waiting.pop(0)
            tried = (
                round(float(np.clip(best[0] + move[0], *CALMNESS_RANGE)), 3),
                round(float(np.clip(best[1] + move[1], *HASTE_RANGE)), 3),
            )
            if tried not in costs:
                costs[tried] = trials.cost(self._strategy(figures._replace(calmness=tried[0], haste=tried[1])))
                yield
                if costs[tried] < costs.get(best, math.inf):
                    best, waiting = tried, [move, *moves]
        return self._guarded(self._strategy(figures._replace(calmness=best[0], haste=best[1])))

    def _strategy(self, figures: LoopFigures) -> LoopStrategy:
        goal, models, drives = self.goal, self._models.copy(), self._drives.copy()
        models[:, POLES] = (models[:, POLES] ** math.exp(figures.haste)).clip(max=0.96)
        slowest = max(models[:, POLES].max(), paths_of(models)[..., Path.P_LAG].max())
        memory = paths_of(models)[..., Path.P_DELAY].max() + 24 + 8 / (1 - slowest)
        scales, idle = models[:, Reading.R_SCALE], ~self._has_effect.any(axis=0)
        doubt = self.doubts.max(initial=0, where=~idle) if self._has_effect.any() else 1
        aims = aims_of(goal, 4 * self.errors + (0.04 + doubt / 4) * scales)
        aims[:, Aim.A_WEIGHT], aims[:, Aim.A_QUIET] = self._weights, QUIET_ERRORS * self.errors
        if (tracked := len(goal.tracks)) > 1:
            strengths = np.abs(self._responses[:tracked, :, -1])
            readings, owners = scipy.optimize.linear_sum_assignment(np.log(strengths + 1e-300), maximize=True)
            aims[readings, Aim.A_OWNER] = np.where(strengths[readings, owners] > 0, owners, -1)
        away = np.sign(1 - 2 * drives[:, Drive.O_REST]) * np.isin(drives[:, Drive.O_REST], (0, 1))
        efforts = np.sign(self._responses[..., -1]) * away
        aims[:, Aim.A_EFFORT] = np.trunc(efforts.sum(axis=1) / np.maximum(self._has_effect.sum(axis=1), 1))
        power = np.mean((self._weights[:, None, None] * self._responses[..., self.delay :]) ** 2, axis=2).sum(axis=0)
        least = [(one.move or 0.0) ** 2 for one in goal.outputs]
        drives[:, Drive.O_MOVE] = np.where(power > 0, np.maximum(power * math.exp(figures.calmness), least), 1.0)
        drives[idle, Drive.O_FLOOR] = drives[idle, Drive.O_CEILING] = drives[idle, Drive.O_REST]
        return LoopStrategy(
            models=models,
            aims=aims,
            drives=drives,
            starts=self._starts,
            usual=self._usual,
            errors=self.errors,
            doubts=self.doubts,
            probes=np.tile([-1.0, -1.0, 0.0, 1.0], (self._outputs, 1)),
            nudges=np.zeros(len(models)),
            upsets=np.zeros((MAX_UPSETS, 2)),
            figures=figures._replace(memory_steps=float(min(int(memory), RECALL_STEPS))),
        )

    @cached_property
    def _starts(self) -> Ids:
        first = self.goal.dwell_steps
        inner = np.geomspace(first, max((self.horizon - self.delay) / 2, first), BLOCKS - 1).round()
        return np.array([0, *np.maximum(inner, first + np.arange(BLOCKS - 1)), self.horizon], np.int32)

    def _guarded(self, strategy: LoopStrategy) -> LoopStrategy:
        """With the errors of prediction that its own observers make on the data."""
        data, models = self._fits[0].data, strategy.models.copy()
        errors, biases = prediction_errors(models, self._outputs, data.rows, data.stretches)
        sizes = np.abs(np.nan_to_num(errors[:, data.counts])).clip(max=UNBOUNDED)
        usual = np.maximum(np.percentile(sizes, 95, axis=1), self.errors / models[:, Reading.R_SCALE])
        is_young = data.size < 2 * RECALL_STEPS
        models[:, Reading.R_POOR] = np.maximum((6 if is_young else 3) * usual, 0.01)
        models[:, Reading.R_WILD] = np.maximum(3 * sizes.max(axis=1), np.maximum(10 * usual, 1.0 if is_young else 0.3))
        if not is_young and data.restarts < 2:  # a break will find the plant as it is now
            models[:, Reading.R_BIAS], paths_of(models)[..., Path.P_BEFORE] = np.nan_to_num(biases), 0
        return replace(strategy, models=models)
