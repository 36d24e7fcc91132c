"""The step responses that a run has learned, in seconds and the plant's units."""

import math
from typing import Any, NamedTuple

from rtpace.core.arrays import Floats
from rtpace.core.learner import Recipe
from rtpace.learners.model.tracking.recipe import TrackingRecipe
from rtpace.learners.model.tracking.responses import responses_of
from rtpace.learners.stored import restore


class LearnedResponse(NamedTuple):
    figures: dict[str, Any]
    """As in `goal.responses` of summary.json."""
    changes: Floats
    """Of the reading, after each step."""


def learned_responses(recipe: Recipe, stored: bytes) -> list[LearnedResponse] | None:
    """From a journalled policy. None for a learner that has no model of the loops."""
    if not isinstance(recipe, TrackingRecipe):
        return None
    policy, period_s, found = recipe.policy(), recipe.goal.period_s, []
    restore(policy.apply, stored)
    for context, strategy in policy.strategies.items():
        for one in responses_of(strategy, recipe.goal, recipe.observations):
            figures = {
                "reading": one.reading,
                "input": one.input,
                "context": list(context),
                "integrates": one.integrates,
                "gain": one.gain / period_s if one.integrates else one.gain,
                "lag_s": None if one.lag_steps is None else one.lag_steps * period_s,
                "dead_time_s": one.dead_steps * period_s,
                "prediction_error": one.error,
                "uncertainty": one.doubt,
            }
            if all(math.isfinite(value) for value in figures.values() if isinstance(value, float)):
                found.append(LearnedResponse(figures, one.changes))
    return found
