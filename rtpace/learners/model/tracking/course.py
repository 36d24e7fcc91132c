"""The learning of one kind of plant: when to fit, when to probe, and when to forget.

It probes each output until its effect shows, nudges the set points until that is certain enough, and then only
listens. It fits again when the loop has moved, or is predicted badly. If the newest data has a model of its own that is
far better, the plant has changed, and the rest is forgotten.
"""

from collections.abc import Generator
from dataclasses import replace

import numpy as np

from rtpace.core.arrays import Records
from rtpace.core.goal.recall import RECALL_STEPS
from rtpace.core.samples import PRIOR_PLANT, Chooser
from rtpace.cython_ext.tracking import Drive
from rtpace.learners.model.tracking.fitting import Fit, fitted
from rtpace.learners.model.tracking.guesses import is_disturbance
from rtpace.learners.model.tracking.history import PIECE_ROWS, Data, LoopHistory
from rtpace.learners.model.tracking.planner import Planner
from rtpace.learners.model.tracking.policy import TrackingPolicy
from rtpace.learners.model.tracking.remarks import SETTLED_DOUBT
from rtpace.learners.model.tracking.strategy import (
    FIRST_HOLD_STEPS,
    FIRST_PLAN_SAMPLES,
    PROBE_SHARE,
    LoopStrategy,
    aimed_readings,
    path_sources,
    probe_shares,
    shares_of,
)
from rtpace.learners.model.tracking.surprises import STUCK_ROWS, check_of, is_change, is_spoiled, is_surprising

EXPLORING_GROWTH, SETTLED_GROWTH = 0.15, 0.2
"""The share by which the data grows between two fits."""
LOOK_SAMPLES = 16
SETTLING_ROWS = 40
"""And twice the dead time. With fewer it has not settled, whatever it thinks it knows."""
USABLE_DOUBT = 0.5
MAX_HOLD_STEPS = 64
SIDE_PROBE_SAMPLES, PROBE_SAMPLES = 160, 600
"""After so many it gives up on an output if another one works, and on anything else."""
FRUITLESS_SAMPLES = 300
"""While nothing has an effect, older ones are forgotten, so that a fault does not outlast its repair."""
NUDGE_REACH, NUDGE_ERRORS = 0.03, 5
CHANGE_ROWS = 30
"""After a surprise, it waits for so many before it judges."""
FIRST_CALMNESS = -2.0


class LoopCourse:
    def __init__(self, policy: TrackingPolicy, strategy: LoopStrategy | None) -> None:
        self._policy, self._goal = policy, policy.goal
        self._strategy = strategy or LoopStrategy.blank(policy.goal, len(policy.names))
        figures = self._strategy.figures
        self._history = LoopHistory(self._goal, int(figures.forgotten))
        self._waiting: list[Records] = []
        self._count, self._tried = 0, figures.tried
        self._due = figures.planned + (LOOK_SAMPLES if strategy else FIRST_PLAN_SAMPLES)
        self._lively_rows = self._fitted_rows = 0
        """Both as they were at the last fit."""
        self._surprised_since: int | None = None
        self._is_checking = self.is_due = False
        if policy.explores and not (figures.is_exploring or self._strategy.has_effect.any(axis=0).all()):
            self._tried = 1  # a restart tries an idle output again, since its wiring may have been mended
            self._amend(
                is_exploring=1, forgotten=figures.forgotten if self._strategy.has_effect.any() else figures.planned
            )
            self._history.first = int(self._strategy.figures.forgotten)

    def add(self, records: Records) -> None:
        figures = self._strategy.figures
        if figures.is_exploring:
            new = records[max(int(figures.planned) - self._count, 0) :]
            self._tried += np.count_nonzero((new["chooser"] == Chooser.POLICY) & (new["plant"] != PRIOR_PLANT))
        self._waiting.append(records.copy())
        self._count += len(records)
        if self._count >= self._due or self._count - self._history.count >= 16 * PIECE_ROWS:
            self._take_waiting()
        if self._count >= self._due and not self.is_due:
            self._due = self._count + LOOK_SAMPLES
            self.is_due = bool(figures.is_exploring) or self._has_news()

    def _take_waiting(self) -> None:
        if self._waiting:
            self._history.add(np.concatenate(self._waiting, dtype=self._waiting[0].dtype))
            self._waiting.clear()

    def _has_news(self) -> bool:
        history, strategy = self._history, self._strategy
        if strategy.has_effect.any() and self._surprised_since is None:
            since = history.count - LOOK_SAMPLES
            if is_surprising(strategy, history.data(RECALL_STEPS + LOOK_SAMPLES).since(since)):
                self._surprised_since = since
        if self._surprised_since is not None and history.count - self._surprised_since >= CHANGE_ROWS:
            return True
        return history.lively_rows - self._lively_rows >= max(SETTLED_GROWTH * self._fitted_rows, PIECE_ROWS // 2)

    def plan(self) -> Generator[None, None, LoopStrategy]:
        """Yields after each small piece of work, between which samples may be added."""
        self._take_waiting()
        history, since, was_checking = self._history, self._surprised_since, self._is_checking
        if self._tried > FRUITLESS_SAMPLES and not self._strategy.has_effect.any():
            history.first = max(history.first, history.count - FRUITLESS_SAMPLES)
            self._amend(forgotten=history.first)
        data, self._lively_rows, planned = history.data(), history.lively_rows, history.count
        self._amend(planned=planned, tried=self._tried)
        self._surprised_since, self._is_checking = None, False
        if data.size >= FIRST_PLAN_SAMPLES - 2:
            fits = yield from self._fit(data)
            if since is not None and data.since(since).size >= CHANGE_ROWS // 2:
                fits = yield from self._explained(fits, since, was_checking)
            planner, figures = Planner(self._policy, fits), self._strategy.figures
            is_known = (self._strategy.doubts < USABLE_DOUBT).any()
            strategy = yield from planner.tuned(
                figures if is_known else figures._replace(calmness=FIRST_CALMNESS, haste=0)
            )
            self._strategy, self._fitted_rows = self._exploring(strategy, planner, fits[0].data), fits[0].data.size
            may_check = since is not None and not (was_checking or self._strategy.figures.is_exploring)
            if may_check and (check := check_of(self._strategy, planner, history.data(planner.delay + STUCK_ROWS))):
                self._strategy, self._surprised_since, self._is_checking = check, planned, True
        figures = self._strategy.figures
        gap = max(2.0, EXPLORING_GROWTH * self._fitted_rows) if figures.is_exploring else LOOK_SAMPLES
        self._due = planned + (max(CHANGE_ROWS, 3 * figures.hold_steps) if self._is_checking else gap)
        self.is_due = False
        return self._strategy

    def _amend(self, **figures: float) -> None:
        self._strategy = replace(self._strategy, figures=self._strategy.figures._replace(**figures))

    def _explained(self, whole: list[Fit], since: int, was_checking: bool) -> Generator[None, None, list[Fit]]:
        """The fits to go on with, after the samples from `since` on were a surprise."""
        history, data = self._history, whole[0].data
        own, older = (yield from self._fit(data.since(since))), data.without(since, history.count)
        set_points = own[0].data.rows[own[0].data.counts][:, [track.set_point for track in self._goal.tracks]]
        is_excited = was_checking or bool(np.ptp(set_points, axis=0).any())
        if any(is_change(*each, is_excited) for each in zip(self._strategy.models, whole, own, strict=True)):
            history.first, self._tried = since, 1
            self._amend(is_exploring=1, forgotten=since, tried=1)
            return own
        if older.size >= CHANGE_ROWS and is_spoiled(self._strategy, whole, older):
            history.upsets.append((since, history.count))
            return (yield from self._fit(older))
        return whole

    def _fit(self, data: Data) -> Generator[None, None, list[Fit]]:
        goal, strategy, fits = self._goal, self._strategy, []
        sources, outputs = path_sources(goal), len(goal.outputs)
        candidates = [
            at for at, one in enumerate(sources) if at < outputs or is_disturbance(data, one, sources[:outputs])
        ]
        for reading, earlier, acts in zip(aimed_readings(goal), strategy.models, strategy.has_effect, strict=True):
            fits.append((yield from fitted(goal, reading, data, candidates, earlier if acts.any() else None)))
        return fits

    def _exploring(self, strategy: LoopStrategy, planner: Planner, data: Data) -> LoopStrategy:
        """With the probes and nudges that are still needed."""
        figures, drives, doubts = strategy.figures, strategy.drives, strategy.doubts
        acts, is_usable = strategy.has_effect.any(axis=0), doubts < USABLE_DOUBT
        if not figures.is_exploring and (acts >= (self._strategy.doubts < USABLE_DOUBT)).all():
            return strategy
        is_probed = ~is_usable & (figures.tried < (SIDE_PROBE_SAMPLES if is_usable.any() else PROBE_SAMPLES))
        is_nudged = bool((doubts[is_usable] > SETTLED_DOUBT).any()) and figures.tried < PROBE_SAMPLES
        is_young = data.size < SETTLING_ROWS + 2 * planner.delay
        if not (is_probed.any() or is_nudged or is_young):
            return replace(strategy, figures=figures._replace(is_exploring=0.0, tried=figures.tried))
        shares = shares_of(data.rows[data.counts], strategy)
        is_from_rest = figures.tried >= figures.planned
        recent = np.median(shares[-PIECE_ROWS:], axis=0).clip(PROBE_SHARE, 1 - PROBE_SHARE)
        middles = drives[:, Drive.O_REST].clip(2 * PROBE_SHARE, 1 - 2 * PROBE_SHARE) if is_from_rest else recent
        pairs = np.where(is_probed[:, None], probe_shares(self._goal, middles, PROBE_SHARE), -1.0)
        bounds = np.column_stack([shares.min(axis=0) - PROBE_SHARE * 2, shares.max(axis=0) + PROBE_SHARE * 2]).clip(
            0, 1
        )
        nudges = np.maximum(NUDGE_REACH * planner.reaches, NUDGE_ERRORS * planner.errors)
        if is_probed.any() or not is_nudged:
            nudges[:] = 0
        doubling_steps = min(max(FIRST_HOLD_STEPS, 2 ** int(figures.tried // 4).bit_length()), MAX_HOLD_STEPS)
        hold_steps = doubling_steps if is_probed.any() else planner.delay + planner.horizon // 3
        figures = figures._replace(is_exploring=1.0, hold_steps=float(max(hold_steps, self._goal.dwell_steps)))
        return replace(strategy, probes=np.hstack([pairs, bounds]), nudges=nudges, figures=figures)
