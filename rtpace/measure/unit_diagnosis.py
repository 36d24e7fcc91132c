"""The causes that are particular to a learner with units: too many, too few, or values at their bound."""

import numpy as np

from rtpace.config.header import Header
from rtpace.core.arrays import Flags, Records
from rtpace.core.metric import APART
from rtpace.core.policy import questions
from rtpace.core.samples import Chooser
from rtpace.core.spec import value_range
from rtpace.learners.pac.settings import settings_of
from rtpace.learners.pac.units import UnitRecipe
from rtpace.learners.pac.variants import Cpace
from rtpace.measure.finding import Finding
from rtpace.measure.tce.ahead import episode_ends, sum_ahead

NEW_UNIT_SHARE = 0.98
NEW_UNIT_SHARE_IF_TIED = 0.9
"""Applies if some choices were random, for want of a unit nearby."""
FEW_UNITS_PER_ACTION = 8
SAMPLED_STATES = 5000
TIED_SHARE = 0.5
SOME_TIED_SHARE = 0.1
"""Enough where there is another sign too."""


def unit_count(
    header: Header, recipe: UnitRecipe, steps: Records, recent: Flags, counts: list[int], samples: int
) -> Finding | None:
    """`counts` are the units and the refused ones that so many samples made."""
    if all(axis.weight == APART and not axis.cell for axis in recipe.metric.axes):
        return None
    units, pinned = counts[0], "radius" not in recipe.automatic
    share = sum(counts) / max(samples, 1)
    is_tied = _ties(header, recipe, steps[recent]) >= SOME_TIED_SHARE * recent.sum()
    keeps_most_samples = isinstance(recipe, Cpace)  # as it is meant to
    if share >= (NEW_UNIT_SHARE_IF_TIED if is_tied else NEW_UNIT_SHARE) and not keeps_most_samples:
        unpin = "Raise metric.radius, or leave out radius and lipschitz to have them chosen. " if pinned else ""
        return Finding(
            "new_units",
            f"{share:.0%} of the samples made a new unit, so the learner hardly ever meets a state that it knows.",
            f"{unpin}Give observations that do not matter 0 in metric.weights, and name those that span decades in "
            "metric.log10.",
        )
    if units <= FEW_UNITS_PER_ACTION * recipe.metric.actions:
        states = len(np.unique(header.layout.inputs(steps[-SAMPLED_STATES:]), axis=0))
        if states > 10 * units:
            return Finding(
                "few_units",
                f"All samples fell into {units} units, for {recipe.metric.actions} actions, so the learner cannot "
                "tell states apart.",
                "Lower metric.radius, or raise the metric.weights of the observations that matter.",
            )
    return None


def at_the_bound(header: Header, recipe: UnitRecipe, steps: Records, recent: Flags) -> Finding | None:
    if not recipe.reading.optimistic or not recent.any():
        return None
    rewards = recipe.as_learned(steps["reward"])
    lowest, highest = value_range((rewards.min(), rewards.max()), recipe.gamma, bool(steps["terminated"].any()))
    last = episode_ends(steps)
    earned = sum_ahead(rewards, last, recipe.gamma)
    unplayed = sum_ahead(recipe.gamma * (last & ~steps["terminated"]), last, recipe.gamma)
    # Where the best return follows anyway, it is right that values are at the bound.
    poor = earned + unplayed * highest < highest - 0.1 * (highest - lowest)
    share = _ties(header, recipe, steps[recent & poor]) / recent.sum()
    given, most = settings_of(header.task), float((earned + unplayed * lowest).max())
    if share >= SOME_TIED_SHARE and given.q_max is not None and most > given.q_max:
        advice = f"Raise learner.q_max, or leave it out: a discounted return of {most:.3g} was really earned."
    elif share >= TIED_SHARE:
        suspects = {
            "raise learner.q_bound": given.q_bound is not None,
            "raise learner.q_max": given.q_max is not None,
            "lower learner.q_min": given.q_min is not None,
            "lower learner.exploration_bonus": recipe.reading.bonus > 0,
            "lower metric.lipschitz": recipe.radius > 0 and "radius" not in recipe.automatic,
            "run for longer": True,
        }
        advice = f"{', or '.join(change for change, applies in suspects.items() if applies).capitalize()}."
    else:
        return None
    return Finding(
        "at_the_bound",
        f"On about {min(share, 1):.0%} of the last steps the values of all actions sat at the bound, so the choice "
        "was random.",
        advice,
    )


def _ties(header: Header, recipe: UnitRecipe, steps: Records) -> float:
    """Estimates on how many of these steps all actions tied, without rebuilding a snapshot.

    An empty policy ties everywhere, so it shows which action the tie-break picks. Other steps agree only by chance.
    """
    steps = steps[(steps["chooser"] == Chooser.POLICY) & (steps["snapshot"] > 0)]  # snapshot 0 has no values yet
    empty, ties = recipe.policy(), 0.0
    for action, question in zip(
        steps["action"].tolist(), questions(empty, header.layout, header.seed, steps), strict=True
    ):
        choices = int.from_bytes(question[1]).bit_count() or recipe.metric.actions
        if choices > 1:
            ties += (choices * (empty.decide(*question) == action) - 1) / (choices - 1)
    return ties
