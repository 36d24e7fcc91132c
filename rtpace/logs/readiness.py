"""Whether logged data lets a goal start with no probing."""

from typing import Any

from rtpace.config.header import Header
from rtpace.core.arrays import Records
from rtpace.core.learner import UNTIL_CONVERGED
from rtpace.core.policy import Policy
from rtpace.learners.stored import restore
from rtpace.logs.sieve import fed
from rtpace.measure.phases import settles

Readiness = dict[str, Any]
"""As `replay.readiness` in summary.json."""


def readiness_after(header: Header, stored: bytes) -> Readiness | None:
    """Of a policy that was learned from the data. None unless it tracks a goal."""
    if not _can_tell(header):
        return None
    policy = header.epoch.recipe.policy()  # that of exploring, since a frozen one never asks for more
    restore(policy.apply, stored)
    return _readiness(policy)


def readiness_with(header: Header, samples: Records) -> Readiness | None:
    """The same, from a learner of its own, so that it is known before anything acts."""
    if not (len(samples) and _can_tell(header)):
        return None
    learner = fed(header.epoch.recipe.learner(header.task), samples)
    learner.work(UNTIL_CONVERGED)
    return _readiness(learner.policy)


def _can_tell(header: Header) -> bool:
    return header.spec.goal is not None and settles(header.epoch.recipe)


def _readiness(policy: Policy) -> Readiness:
    outlook = policy.outlook
    assert outlook is not None
    return {"enough": not outlook.is_exploring, "remarks": list(outlook.remarks)}
