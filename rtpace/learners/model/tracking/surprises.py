"""What a stretch of poor predictions means: a changed plant, a passing upset, or too little to tell."""

from dataclasses import replace

import numpy as np

from rtpace.core.arrays import Flags, Floats
from rtpace.cython_ext.tracking import Aim, Path, Reading, prediction_errors
from rtpace.learners.model.tracking.fitting import Fit
from rtpace.learners.model.tracking.history import Data
from rtpace.learners.model.tracking.planner import Planner
from rtpace.learners.model.tracking.responses import step_responses
from rtpace.learners.model.tracking.strategy import PROBE_SHARE, LoopStrategy, paths_of, probe_shares, shares_of

CLEAR_RATIO = 1.5
"""Of two models' mean errors."""
CLEAR_DEVIATIONS, CLEAR_SHARE = 5, 0.4
"""Two step responses differ if they are so many standard errors apart, and this share of their size."""
COMPARED_STEPS = 12
TELLING_ROWS = 8
"""Fewer are no surprise, however badly they were predicted."""
STUCK_ROWS, STUCK_ERRORS = 10, 10
CHECK_ERRORS = 20
"""A check moves an output by what would, in the end, move a reading by about twice so many errors."""


def mean_errors(models: Floats, outputs: int, data: Data) -> Floats:
    """In each reading's own units."""
    errors = prediction_errors(models, outputs, data.rows, data.stretches)[0][:, data.counts]
    return np.asarray(np.abs(errors).mean(axis=1) * models[:, Reading.R_SCALE])


def is_surprising(strategy: LoopStrategy, newest: Data) -> bool:
    usual = strategy.models[:, Reading.R_POOR] * strategy.models[:, Reading.R_SCALE] / 2
    if newest.size < TELLING_ROWS:
        return False
    return not (mean_errors(strategy.models, len(strategy.drives), newest) < usual).all()


def is_change(before: Floats, whole: Fit, own: Fit, is_excited: bool) -> bool:
    """Whether the newer data's `own` model is far better there than that of all data, or unlike the one before."""
    if Fit(whole.model, own.data, own.outputs).noise * whole.model[Reading.R_SCALE] > (
        CLEAR_RATIO * own.noise * own.model[Reading.R_SCALE]
    ):
        return True
    if not is_excited:  # while a loop only answers a load, its data shows the controller as much as the plant
        return False
    usual = np.median(own.data.rows[own.data.counts], axis=0)
    for output in (path for path in own.paths if path < own.outputs):
        steps = int(paths_of(own.model)[output, Path.P_DELAY]) + COMPARED_STEPS
        changes, variance = own.responses(usual, output, steps)
        gaps = changes - step_responses(before[None], own.outputs, usual, output, steps)[0]
        if paths_of(before)[output, Path.P_GAIN] and gaps @ gaps > max(
            CLEAR_DEVIATIONS**2 * variance.sum(), CLEAR_SHARE**2 * changes @ changes
        ):
            return True
    return False


def is_spoiled(strategy: LoopStrategy, fits: list[Fit], older: Data) -> bool:
    """Whether fitting the newer data too has cost much on the older."""
    after, before = (
        mean_errors(models, len(strategy.drives), older)
        for models in (np.array([fit.model for fit in fits]), strategy.models)
    )
    return bool((after > CLEAR_RATIO * np.maximum(before, 0.8 * strategy.errors)).any())


def check_of(strategy: LoopStrategy, planner: Planner, newest: Data, was_checked: Flags) -> LoopStrategy | None:
    """An output that is at its end and gains nothing is moved off it, briefly and a little.

    A large load looks just like a plant that has reversed, and an output that stands still cannot tell them apart.
    """
    rows, is_tracked = newest.rows[newest.stretches[-1, 0] :], strategy.aims[:, Aim.A_SET_POINT] >= 0
    places = strategy.models[is_tracked, Reading.R_SOURCE], strategy.aims[is_tracked, Aim.A_SET_POINT]
    errors, shares = np.abs(np.subtract(*(rows[:, own.astype(int)] for own in places))), shares_of(rows, strategy)
    is_lost = (errors[-1] > STUCK_ERRORS * strategy.errors[is_tracked]) & (errors[-1] > 0.9 * errors[0])
    ends = shares[-1].round()
    is_at_an_end = was_checked | (np.abs(shares - ends) < 0.01).all(axis=0)
    if not (is_stuck := is_at_an_end & strategy.has_effect[is_tracked][is_lost].any(axis=0)).any():
        return None
    reach = min(PROBE_SHARE, CHECK_ERRORS * float((planner.errors / np.maximum(planner.reaches, planner.errors)).max()))
    probes = strategy.probes.copy()
    probes[is_stuck, :2] = probe_shares(planner.goal, ends.clip(reach, 1 - reach), reach)[is_stuck]
    hold_steps = max(STUCK_ROWS, planner.horizon // 3, planner.goal.dwell_steps)
    return replace(strategy, probes=probes, figures=strategy.figures._replace(is_exploring=1.0, hold_steps=hold_steps))
