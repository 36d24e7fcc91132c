"""Likely reasons why a run does not learn, each with the setting to change. docs/tuning.md lists them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rtpace.config.header import Header
from rtpace.core.arrays import Flags, Records
from rtpace.core.learner import Recipe
from rtpace.core.metric import Metric
from rtpace.core.samples import PRIOR_PLANT
from rtpace.learners.pac.units import UnitRecipe
from rtpace.learners.screen.suspects import without
from rtpace.measure.finding import Finding
from rtpace.measure.goal.diagnosis import goal_findings
from rtpace.measure.phases import settles
from rtpace.measure.prediction import prediction_errors
from rtpace.measure.totals.signs import BadReadings, NamedGlitch
from rtpace.measure.totals.whole import RunTotals
from rtpace.measure.unit_diagnosis import at_the_bound, unit_count

MIN_STEPS = 5000
"""Before this, a healthy run has the same symptoms."""
RECENT_STEPS = 2000
UNCONVERGED_SHARE = 0.9
LATE_PLAN_SHARE = 0.5
HIDDEN_STATE_SIGNS = ((0.25, 1 / 3), (0.8, 0.6))
"""The least share of a change that the state leaves unexplained, and the most of that which the step before leaves.

The step before also helps a little on a fully observed plant, because a linear fit misses its curvature.
"""


class Exploration(NamedTuple):
    """A window of samples up to the last one that explored, in the first learner's order."""

    steps: Records
    explored: Flags
    suspect: Flags
    samples: int
    """All that the learner took while it explored."""


def diagnose(
    totals: RunTotals, recipe: Recipe, bad: BadReadings, newest: Records, exploration: Exploration
) -> list[Finding]:
    """From what the first learner did under the `recipe` that last explored, and the steps that it was taught by."""
    goal, performance = totals.header.spec.goal, totals.performance
    return [
        *_bad_readings(totals, recipe, bad),
        *(goal_findings(goal, performance, totals.counts["steps"], newest) if goal and performance else ()),
        *_late_first_plan(totals, recipe),
        *_not_learning(totals, recipe, bad, exploration),
    ]


def _bad_readings(totals: RunTotals, recipe: Recipe, bad: BadReadings) -> Iterator[Finding]:
    if not (count := bad.suspects):
        return
    parts = []
    for source, glitches in sorted(bad.counts.items(), key=lambda item: -item[1]):
        named = [f"{one.value:g} at {_place(totals, one)}" for one in bad.named[source]]
        more = f", and {glitches - len(named):,} more" if glitches > len(named) else ""
        name = "The reward" if source == "reward" else _name(totals.header, int(source))
        parts.append(f"{name} was {'; '.join(named)}{more}.")
    fate, causes = ", and left out of what is learned", "the sensors, their wiring and the reward"
    if totals.header.spec.goal:
        causes = "the sensors and their wiring"
        if recipe.screens_samples:
            fate = ". The learner passes over a lone spike, but believes one that lasts"
    yield Finding(
        "bad_readings",
        f"{count:,} of {bad.samples:,} samples {'is' if count == 1 else 'are'} suspect{fate}. {' '.join(parts)}",
        f"Unless the plant can really do that, check {causes}. The samples stay in the journal.",
    )


def _late_first_plan(totals: RunTotals, recipe: Recipe) -> Iterator[Finding]:
    waited = totals.signs.steps_before_plan
    if not totals.header.config.run.virtual and settles(recipe) and waited > LATE_PLAN_SHARE * totals.steps:
        yield Finding(
            "late_first_plan",
            f"{waited / totals.steps:.0%} of the steps were taken while the learner was making its first plan.",
            "Run for longer, lower run.rate_hz, or give a simulated plant --virtual.",
        )


def _place(totals: RunTotals, glitch: NamedGlitch) -> str:
    place = f"episode {glitch.episode}, step {glitch.step}"
    if glitch.plant == PRIOR_PLANT:
        return f"{place} of the log"
    return f"plant {glitch.plant}, {place}" if len(totals.plants) > 1 else place


def _not_learning(totals: RunTotals, recipe: Recipe, bad: BadReadings, exploration: Exploration) -> list[Finding]:
    header, counts, (steps, explored, suspect, samples) = totals.header, totals.signs.explored_units, exploration
    if explored.sum() < MIN_STEPS or counts is None:
        return []
    recent = np.zeros(len(steps), bool)
    recent[np.flatnonzero(explored)[-RECENT_STEPS:]] = True
    order = np.lexsort((steps["sequence"], steps["boot"], steps["plant"]))
    steps, recent, suspect = steps.take(order), recent[order], suspect[order]
    units, sound = recipe if isinstance(recipe, UnitRecipe) else None, without(steps, suspect)
    # One cause brings the signs of those after it, so only the root is named.
    root = (
        _flat_observation(totals)
        or (unit_count(header, units, steps, recent, counts, samples) if units else None)
        or (None if header.spec.goal else _flat_reward(totals, bad))  # within its bands, a goal pays 0
        or (at_the_bound(header, units, sound, recent[~suspect]) if units else None)
    )
    # It compares steps that took the same action, and continuous ones never repeat.
    hidden = _hidden_state(header, recipe.metric, sound) if recipe.metric and not header.spec.box else ()
    return [*filter(None, (root, _unconverged(steps[recent], header.gamma, units))), *hidden]


def _flat_observation(totals: RunTotals) -> Finding | None:
    """A table of one state, or a plant whose episodes take one step, may have nothing to observe."""
    is_one_choice = totals.header.spec.states is not None or not totals.signs.has_gone_on
    if is_one_choice or totals.signs.observation_varies:
        return None
    return Finding(
        "flat_observation",
        "Every step had the same observation, so the learner cannot tell states apart.",
        "Check the sensors, and what the plant returns as its observation.",
    )


def _flat_reward(totals: RunTotals, bad: BadReadings) -> Finding | None:
    if totals.signs.has_terminated or len(set(bad.sound_rewards)) != 1:
        return None
    return Finding(
        "flat_reward",
        f"Every step earned the same reward, {bad.sound_rewards[0]:g}, and no episode terminated.",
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


def _hidden_state(header: Header, metric: Metric, steps: Records) -> Iterator[Finding]:
    errors = prediction_errors(metric, header.layout, steps)
    if errors is None:
        return
    blind, from_state, from_history = errors
    signs = [(from_state > least * blind) & (from_history < most * from_state) for least, most in HIDDEN_STATE_SIGNS]
    hidden = np.any(signs, axis=0) & (blind > 0)
    if goal := header.spec.goal:
        hidden &= [axis.source in goal.readings for axis in metric.axes]
    if hidden.any():
        axis = int(np.where(hidden, from_history / np.where(hidden, from_state, 1), np.inf).argmin())
        yield Finding(
            "hidden_state",
            f"The observations are not the whole state: knowing the step before removes "
            f"{1 - from_history[axis] / from_state[axis]:.0%} of the error in predicting "
            f"{_name(header, metric.axes[axis].source)}.",
            "Observe what is missing, such as a speed or the last action, and keep it in metric.weights and "
            "metric.features.",
        )


def _name(header: Header, source: int) -> str:
    """A context never changes, so the input is a feature or an observation."""
    return f"feature_{source}" if header.layout.features else header.spec.observations[source]
