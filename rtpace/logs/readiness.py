"""Whether logged data lets a goal start with no probing."""

from typing import Any

from rtpace.config.header import Header
from rtpace.core.arrays import Records
from rtpace.core.learner import UNTIL_CONVERGED
from rtpace.core.policy import Policy
from rtpace.learners.model.tracking.policy import TrackingPolicy
from rtpace.learners.stored import restore
from rtpace.measure.phases import settles

Readiness = dict[str, Any]
"""As `replay.readiness` in summary.json."""

ERROR_SHARE = 2 / 3
"""Of the naive forecast's error, that a model may have. On pure noise the best one has 0.71."""
_UNEXCITED = (
    "no output ever jumped, and no reading followed a moving set point, so the model may be the old controller's "
    "mirror image, however well it predicts. Are reading and output swapped, or is a set point's column missing?"
)


def readiness_after(header: Header, stored: bytes, samples: Records) -> Readiness | None:
    """Of a policy that was learned from the samples. None unless it tracks a goal."""
    if not _can_tell(header):
        return None
    policy = header.epoch.recipe.policy()  # that of exploring, since a frozen one never asks for more
    restore(policy.apply, stored)
    return _readiness(policy, header, samples)


def readiness_with(header: Header, samples: Records) -> Readiness | None:
    """The same, from a learner of its own, so that it is known before anything acts."""
    if not (len(samples) and _can_tell(header)):
        return None
    learner = header.epoch.recipe.learner(header.task)
    learner.ingest(samples)
    learner.work(UNTIL_CONVERGED)
    return _readiness(learner.policy, header, samples)


def _can_tell(header: Header) -> bool:
    return header.spec.goal is not None and settles(header.epoch.recipe)


def _readiness(policy: Policy, header: Header, samples: Records) -> Readiness:
    from rtpace.measure.goal.excitation import is_excited  # a run with no goal needs no fitting
    from rtpace.measure.goal.held_out import data_of, held_out

    outlook, goal = policy.outlook, header.spec.goal
    assert outlook is not None and goal is not None
    samples = samples[(samples["context"] == samples["context"][0]).all(axis=1)]
    data = data_of(goal, samples)
    check = held_out(goal, header.spec.observations, samples, data)
    # A model that it is unsure of does no harm, unless it has come to believe in some effect.
    is_misleading = _has_effect(policy) and not is_excited(goal, data)
    doubts = [_UNEXCITED] * is_misleading + ["there are too few steps to hold some out"] * (check is None)
    for reading in check["readings"] if check else ():
        if not reading["error"] < ERROR_SHARE * reading["naive_error"]:
            doubts.append(f"the model foretells {reading['name']} little better than a guess that it stays where it is")
    return {
        "enough": not (outlook.is_exploring or doubts),
        "probes": outlook.is_exploring or is_misleading,
        "misleading": is_misleading,
        "remarks": list(outlook.remarks),
        "doubts": doubts,
        "held_out": check,
    }


def _has_effect(policy: Policy) -> bool:
    return isinstance(policy, TrackingPolicy) and any(one.has_effect.any() for one in policy.strategies.values())
