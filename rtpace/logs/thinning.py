"""A goal's learner lets go of all but a few stretches of a long log, so a journal needs only those."""

from collections.abc import Iterable

import numpy as np

from rtpace.config.header import Header
from rtpace.core.arrays import Flags, Records
from rtpace.core.goal.definition import Goal
from rtpace.core.goal.recall import RECALL_STEPS

WHOLE_STEPS = 50_000
"""So many are left as they are."""
_MARGIN_STEPS = 2 * RECALL_STEPS


def recalls(header: Header) -> bool:
    """Whether its learner looks at a plant's recent past."""
    return header.spec.goal is not None and header.epoch.recipe.policy().new_recall() is not None


def thinned(header: Header, batches: Iterable[Records]) -> Records:
    """For a learner that `recalls`. It holds only a few times what it gives."""
    goal, layout, collected, thin_at = header.spec.goal, header.layout, bytearray(), 4 * WHOLE_STEPS
    assert goal is not None
    for records in batches:
        collected += records.tobytes()
        if len(collected) >= thin_at * layout.dtype.itemsize:
            collected = bytearray((kept := _thinned(goal, layout.records(bytes(collected)))).tobytes())
            thin_at = max(thin_at, 2 * len(kept))
    samples = layout.records(memoryview(collected))
    samples = _thinned(goal, samples) if len(samples) > WHOLE_STEPS else samples
    for plant in np.unique(samples["boot"]).tolist():  # a journal wants no gaps
        own = samples["boot"] == plant
        samples["sequence"][own] = np.arange(np.count_nonzero(own))
    return samples


def _thinned(goal: Goal, samples: Records) -> Records:
    """With a margin around each stretch, so that no cut comes near what the model is fitted to."""
    held = _held(goal, samples)
    is_kept, follows_cut = np.zeros((2, len(samples)), bool)
    for plant in np.unique(samples["boot"]).tolist():
        own = np.flatnonzero(samples["boot"] == plant)
        counts, places = np.append(0, np.cumsum(held[own])), np.arange(len(own))
        near = counts.take(places + _MARGIN_STEPS + 1, mode="clip") > counts.take(places - _MARGIN_STEPS, mode="clip")
        is_kept[own], follows_cut[own[1:]] = near, ~near[:-1]
    kept = samples[is_kept]
    kept["missed"][follows_cut[is_kept]] = 0
    return kept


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
