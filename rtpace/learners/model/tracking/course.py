"""The learning of one kind of plant: when to fit, when to probe, and when to forget.

It probes each output until its effect shows, nudges the set points until that is certain enough, and then only
listens. It fits again when the loop has moved, or is predicted badly. If the newest data has a model of its own that is
far better, the plant has changed, and the rest is forgotten.
"""

from collections.abc import Generator
from dataclasses import replace

import numpy as np

from rtpace.core.arrays import Floats, Records
from rtpace.core.samples import PRIOR_PLANT, Chooser
from rtpace.cython_ext.tracking import Aim, Drive, Reading, prediction_errors
from rtpace.learners.model.tracking.fitting import Fit, fitted
from rtpace.learners.model.tracking.guesses import is_disturbance
from rtpace.learners.model.tracking.history import PIECE_ROWS, WARM_UP_ROWS, Data, History
from rtpace.learners.model.tracking.planner import Planner
from rtpace.learners.model.tracking.policy import TrackingPolicy
from rtpace.learners.model.tracking.remarks import SETTLED_DOUBT
from rtpace.learners.model.tracking.strategy import (
    FIRST_HOLD_STEPS,
    FIRST_PLAN_SAMPLES,
    PROBE_SHARE,
    Strategy,
    aimed_readings,
    path_sources,
    probe_shares,
)

EXPLORING_GROWTH, SETTLED_GROWTH = 0.15, 0.2
"""The share by which the data grows between two fits."""
LOOK_SAMPLES = 16
SETTLING_ROWS = 40
"""And twice the dead time. With fewer it has not settled, whatever it thinks it knows."""
USABLE_DOUBT = 0.5
SIDE_PROBE_SAMPLES, PROBE_SAMPLES = 160, 600
"""After so many it gives up on an output if another one works, and on anything else."""
NUDGE_REACH, NUDGE_ERRORS = 0.03, 5
SURPRISE, CHANGE = 2.0, 1.5
"""Ratios of mean errors: new data's to old, and on new data, that of a model of all data to that of its own."""
CHANGE_ROWS = 30
STUCK_ROWS, STUCK_ERRORS = 10, 10
CHECK_ERRORS = 20
"""A check moves an output by what would, in the end, move a reading by about twice so many errors."""
FIRST_CHOICES = {"calmness": -2.0, "haste": 0.0}


class Course:
    def __init__(self, policy: TrackingPolicy, strategy: Strategy | None) -> None:
        self._policy, self._goal = policy, policy.goal
        self._strategy = strategy or Strategy.blank(policy.goal, len(policy.names))
        figures = self._strategy.figures
        self._history = History(self._goal, int(figures.forgotten))
        self._waiting: list[Records] = []
        self._count, self._tried = 0, figures.tried
        self._due = figures.planned + (LOOK_SAMPLES if strategy else FIRST_PLAN_SAMPLES)
        self._lively_rows = self._fitted_rows = 0
        """Both as they were at the last fit."""
        self._surprised_since: int | None = None
        self._is_checking = self.is_due = False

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
        data = history.data(WARM_UP_ROWS + 2 * PIECE_ROWS).since(history.count - LOOK_SAMPLES)
        if data.size and strategy.has_effect.any() and self._surprised_since is None:
            errors = prediction_errors(strategy.models, len(strategy.drives), data.rows, data.stretches)[0]
            sizes = np.abs(errors[:, data.counts]).mean(axis=1)
            if not (sizes < strategy.models[:, Reading.R_POOR] / 2).all():
                self._surprised_since = history.count - LOOK_SAMPLES
        if self._surprised_since is not None and history.count - self._surprised_since >= CHANGE_ROWS:
            return True
        return history.lively_rows - self._lively_rows >= max(SETTLED_GROWTH * self._fitted_rows, PIECE_ROWS // 2)

    def plan(self) -> Generator[None, None, Strategy]:
        """Yields after each small piece of work, between which samples may be added."""
        self._take_waiting()
        history, since, before = self._history, self._surprised_since, self._strategy
        data, self._lively_rows = history.data(), history.lively_rows
        figures = before.figures._replace(planned=float(history.count), tried=float(self._tried))
        self._strategy, check = replace(before, figures=figures), None
        if data.size >= FIRST_PLAN_SAMPLES - 2:
            fits = yield from self._fit(data)
            if since is not None and (newer := data.since(since)).size >= CHANGE_ROWS // 2:
                own = yield from self._fit(newer)
                if any(
                    Fit(old.model, newer, old.outputs).noise > CHANGE * new.noise
                    for old, new in zip(fits, own, strict=True)
                ):
                    fits, history.first, self._tried = own, since, 1
                    figures = figures._replace(is_exploring=1.0, forgotten=float(since), tried=1.0)
            planner = Planner(self._policy, fits)
            is_known = (before.doubts < USABLE_DOUBT).any()
            strategy = yield from planner.tuned(figures if is_known else figures._replace(**FIRST_CHOICES))
            self._strategy, self._fitted_rows = self._exploring(strategy, planner, fits[0].data), fits[0].data.size
            if since is not None and not (self._is_checking or self._strategy.figures.is_exploring):
                check = _check(self._strategy, planner, history.data(planner.delay + STUCK_ROWS))
        self._is_checking = check is not None
        gap = max(2.0, EXPLORING_GROWTH * self._fitted_rows) if self._strategy.figures.is_exploring else LOOK_SAMPLES
        self._surprised_since = None
        if check:
            self._strategy, self._surprised_since = check, history.count
            gap = max(CHANGE_ROWS, 3 * check.figures.hold_steps)
        self._due, self.is_due = figures.planned + gap, False
        return self._strategy

    def _fit(self, data: Data) -> Generator[None, None, list[Fit]]:
        goal, strategy, fits = self._goal, self._strategy, []
        sources, outputs = path_sources(goal), len(goal.outputs)
        candidates = [
            at for at, one in enumerate(sources) if at < outputs or is_disturbance(data, one, sources[:outputs])
        ]
        for reading, earlier, acts in zip(aimed_readings(goal), strategy.models, strategy.has_effect, strict=True):
            fits.append((yield from fitted(goal, reading, data, candidates, earlier if acts.any() else None, True)))
        return fits

    def _exploring(self, strategy: Strategy, planner: Planner, data: Data) -> Strategy:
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
        shares = _shares(data.rows[data.counts], drives)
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
        doubling_steps = max(FIRST_HOLD_STEPS, 2 ** int(figures.tried // 4).bit_length())
        hold_steps = doubling_steps if is_probed.any() else planner.delay + planner.horizon // 3
        figures = figures._replace(is_exploring=1.0, hold_steps=float(max(hold_steps, self._goal.dwell_steps)))
        return replace(strategy, probes=np.hstack([pairs, bounds]), nudges=nudges, figures=figures)


def _shares(rows: Floats, drives: Floats) -> Floats:
    values = rows[:, drives[:, Drive.O_SOURCE].astype(int)]
    return np.asarray((values - drives[:, Drive.O_LOW]) / (drives[:, Drive.O_HIGH] - drives[:, Drive.O_LOW]))


def _check(strategy: Strategy, planner: Planner, newest: Data) -> Strategy | None:
    """After a surprise, an output that is at its end and gains nothing is moved off it briefly.

    A large load looks just like a plant that has reversed, and an output that stands still cannot tell them apart.
    """
    rows, is_tracked = newest.rows[newest.stretches[-1, 0] :], strategy.aims[:, Aim.A_SET_POINT] >= 0
    places = strategy.models[is_tracked, Reading.R_SOURCE], strategy.aims[is_tracked, Aim.A_SET_POINT]
    errors, shares = np.abs(np.subtract(*(rows[:, own.astype(int)] for own in places))), _shares(rows, strategy.drives)
    is_lost = (errors[-1] > STUCK_ERRORS * strategy.errors[is_tracked]) & (errors[-1] > 0.9 * errors[0])
    is_stuck = (np.abs(shares - shares[-1].round()) < 0.01).all(axis=0) & strategy.has_effect[is_tracked][is_lost].any(
        axis=0
    )
    if not is_stuck.any():
        return None
    reach = min(PROBE_SHARE, CHECK_ERRORS * float((planner.errors / planner.reaches.clip(1e-300)).max()))
    probes = strategy.probes.copy()
    probes[is_stuck, :2] = probe_shares(planner.goal, shares[-1].clip(reach, 1 - reach), reach)[is_stuck]
    hold_steps = max(STUCK_ROWS, planner.horizon // 3, planner.goal.dwell_steps)
    return replace(strategy, probes=probes, figures=strategy.figures._replace(is_exploring=1.0, hold_steps=hold_steps))
