"""A goal's learner lets go of all but a few stretches of a long log, so a journal needs only those."""

import numpy as np

from rtpace.config.header import Header
from rtpace.core.arrays import Flags, Records
from rtpace.core.goal.definition import Goal
from rtpace.core.goal.recall import RECALL_STEPS
from rtpace.logs.sieve import Sieve

WHOLE_STEPS = 50_000
"""So many are left as they are."""
_MARGIN_STEPS = 2 * RECALL_STEPS


def thinned(header: Header, samples: Records) -> Records:
    """With a margin around each stretch, so that no cut comes near what the model is fitted to."""
    goal = header.spec.goal
    if goal is None or len(samples) <= WHOLE_STEPS or header.epoch.recipe.policy().new_recall() is None:
        return samples
    held = _held(goal, samples)
    is_kept, follows_cut = np.zeros((2, len(samples)), bool)
    for plant in np.unique(samples["boot"]).tolist():
        own = np.flatnonzero(samples["boot"] == plant)
        counts, places = np.append(0, np.cumsum(held[own])), np.arange(len(own))
        near = counts.take(places + _MARGIN_STEPS + 1, mode="clip") > counts.take(places - _MARGIN_STEPS, mode="clip")
        is_kept[own], follows_cut[own[1:]] = near, ~near[:-1]
    kept = samples[is_kept]
    kept["missed"][follows_cut[is_kept]] = 0
    return Sieve(header).add(kept)


def _held(goal: Goal, samples: Records) -> Flags:
    """Plants learn together only if their contexts are the same."""
    from rtpace.learners.model.tracking.history import LoopHistory

    held, left = np.zeros(len(samples), bool), np.arange(len(samples))
    while len(left):
        is_alike = (samples["context"][left] == samples["context"][left[0]]).all(axis=1)
        history = LoopHistory(goal, 0)
        history.add(samples if len(samples) == is_alike.sum() else samples[left[is_alike]])
        held[left[is_alike][history.data().numbers]] = True
        left = left[~is_alike]
    return held
