"""Likely reasons why a run does not learn, each with the setting to change. docs/tuning.md lists them."""

from collections.abc import Iterator

import numpy as np

from rtpace.core.arrays import Flags, Ints, Records
from rtpace.core.metric import Metric
from rtpace.core.samples import PRIOR_PLANT
from rtpace.learners.pac.units import UnitRecipe
from rtpace.learners.screen.suspects import Glitch, Suspects, suspects, without
from rtpace.measure.finding import Finding
from rtpace.measure.goal.diagnosis import goal_findings
from rtpace.measure.phases import exploiting, settles
from rtpace.measure.prediction import prediction_errors
from rtpace.measure.record import RunRecord
from rtpace.measure.unit_diagnosis import at_the_bound, unit_count

MIN_STEPS = 5000
"""Before this, a healthy run has the same symptoms."""
RECENT_STEPS = 2000
UNCONVERGED_SHARE = 0.9
LATE_PLAN_SHARE = 0.5
GLITCHES_NAMED = 3
HIDDEN_STATE_SIGNS = ((0.25, 1 / 3), (0.8, 0.6))
"""The least share of a change that the state leaves unexplained, and the most of that which the step before leaves.

The step before also helps a little on a fully observed plant, because a linear fit misses its curvature.
"""


def diagnose(record: RunRecord) -> list[Finding]:
    """From what the first learner did, and the steps that it was taught by."""
    order = record.full_order()
    found = suspects(record.header.task, record.explored.recipe, record.steps, order)
    suspect = np.zeros(len(record.steps), bool)
    suspect[order] = found.flags
    goal = record.header.spec.goal
    return [
        *_bad_readings(record, order, found),
        *(goal_findings(record, goal) if goal else ()),
        *_late_first_plan(record),
        *_not_learning(record, order, suspect),
    ]


def _bad_readings(record: RunRecord, order: Ints, found: Suspects) -> Iterator[Finding]:
    count = int(found.flags.sum())
    if not count:
        return
    by_source: dict[int | None, list[Glitch]] = {}
    for glitch in found.glitches:
        by_source.setdefault(glitch.source, []).append(glitch)
    parts = []
    for source, glitches in sorted(by_source.items(), key=lambda item: -len(item[1])):
        named = [f"{one.value:g} at {_place(record, order[one.row])}" for one in glitches[:GLITCHES_NAMED]]
        more = f", and {len(glitches) - len(named):,} more" if len(glitches) > len(named) else ""
        parts.append(f"{'The reward' if source is None else _name(record, source)} was {'; '.join(named)}{more}.")
    fate, causes = ", and left out of what is learned", "the sensors, their wiring and the reward"
    if record.header.spec.goal:
        causes = "the sensors and their wiring"
        if record.explored.recipe.screens_samples:
            fate = ". The learner passes over a lone spike, but believes one that lasts"
    yield Finding(
        "bad_readings",
        f"{count:,} of {len(order):,} samples {'is' if count == 1 else 'are'} suspect{fate}. {' '.join(parts)}",
        f"Unless the plant can really do that, check {causes}. The samples stay in the journal.",
    )


def _late_first_plan(record: RunRecord) -> Iterator[Finding]:
    schedule, steps = record.schedules[0], record.steps
    if record.header.config.run.virtual or not settles(record.explored.recipe) or not schedule.updating.any():
        return
    since = schedule.order[schedule.updating.argmax() :]
    first = next((line.number for line in schedule.publications if line.stored), np.inf)
    waited = (record.header.serves(0, steps) & (steps["snapshot"] < first))[since].sum()
    if waited > LATE_PLAN_SHARE * (produced := record.produced.sum()):
        yield Finding(
            "late_first_plan",
            f"{waited / produced:.0%} of the steps were taken while the learner was making its first plan.",
            "Run for longer, lower run.rate_hz, or give a simulated plant --virtual.",
        )


def _place(record: RunRecord, row: int) -> str:
    step = record.steps[row]
    place = f"episode {step['episode']}, step {step['step']}"
    if step["plant"] == PRIOR_PLANT:
        return f"{place} of the log"
    return f"plant {step['plant']}, {place}" if len(record.plant_rows) > 1 else place


def _not_learning(record: RunRecord, order: Ints, suspect: Flags) -> list[Finding]:
    schedule = record.schedules[0]
    explored = record.produced & ~exploiting(record)
    if explored.sum() < MIN_STEPS or not schedule.publications:
        return []
    recent = np.zeros(len(record.steps), bool)
    recent[order[explored[order]][-RECENT_STEPS:]] = True
    recipe, sound = record.explored.recipe, without(record.steps, suspect)
    units = recipe if isinstance(recipe, UnitRecipe) else None
    # One cause brings the signs of those after it, so only the root is named.
    root = (
        _flat_observation(record)
        or (unit_count(record, units, recent) if units else None)
        or (None if record.header.spec.goal else _flat_reward(sound))  # within its bands, a goal pays 0
        or (at_the_bound(record.header, units, sound, recent[~suspect]) if units else None)
    )
    # It compares steps that took the same action, and continuous ones never repeat.
    hidden = _hidden_state(record, recipe.metric, sound) if recipe.metric and not record.header.spec.box else ()
    return [*filter(None, (root, _unconverged(record.steps[recent], record.header.gamma, units))), *hidden]


def _flat_observation(record: RunRecord) -> Finding | None:
    """A table of one state, or a plant whose episodes take one step, may have nothing to observe."""
    steps = record.steps
    is_one_choice = record.header.spec.states is not None or (steps["terminated"] | steps["truncated"]).all()
    if is_one_choice or np.ptp(steps["obs"], axis=0).any():
        return None
    return Finding(
        "flat_observation",
        "Every step had the same observation, so the learner cannot tell states apart.",
        "Check the sensors, and what the plant returns as its observation.",
    )


def _flat_reward(steps: Records) -> Finding | None:
    if steps["terminated"].any() or np.ptp(steps["reward"]) > 0:
        return None
    return Finding(
        "flat_reward",
        f"Every step earned the same reward, {steps['reward'][0]:g}, and no episode terminated.",
        "Check the reward. If the goal was just never reached, run for longer, raise plant.episode_steps, or reward "
        "progress.",
    )


def _unconverged(recent: Records, gamma: float, units: UnitRecipe | None) -> Finding | None:
    share = float(np.mean(recent["snapshot"] != recent["settled"]))
    if share < UNCONVERGED_SHARE:
        return None
    advice = "Its plans come ever more seldom, so run for longer, or lower run.rate_hz."
    if units:
        advice = (
            f"Raise learner.tolerance (now {units.tolerance:.3g}), or lower learner.gamma "
            f"(a horizon of {1 / (1 - gamma):,.0f} steps) or run.rate_hz."
        )
    return Finding(
        "never_converges", f"{share:.0%} of the last steps were taken on values that had not converged.", advice
    )


def _hidden_state(record: RunRecord, metric: Metric, steps: Records) -> Iterator[Finding]:
    errors = prediction_errors(metric, record.header.layout, steps)
    if errors is None:
        return
    blind, from_state, from_history = errors
    signs = [(from_state > least * blind) & (from_history < most * from_state) for least, most in HIDDEN_STATE_SIGNS]
    hidden = np.any(signs, axis=0) & (blind > 0)
    if goal := record.header.spec.goal:
        hidden &= [axis.source in goal.readings for axis in metric.axes]
    if hidden.any():
        axis = int(np.where(hidden, from_history / np.where(hidden, from_state, 1), np.inf).argmin())
        yield Finding(
            "hidden_state",
            f"The observations are not the whole state: knowing the step before removes "
            f"{1 - from_history[axis] / from_state[axis]:.0%} of the error in predicting "
            f"{_name(record, metric.axes[axis].source)}.",
            "Observe what is missing, such as a speed or the last action, and keep it in metric.weights and "
            "metric.features.",
        )


def _name(record: RunRecord, source: int) -> str:
    """A context never changes, so the input is a feature or an observation."""
    header = record.header
    return f"feature_{source}" if header.layout.features else header.spec.observations[source]
