"""The learned policy: the best that the samples support, with no optimism."""

from dataclasses import replace

from rtpace.core.arrays import Ints, Records
from rtpace.core.errors import InputError
from rtpace.core.samples import Layout
from rtpace.learners.pac.learner import Learner, fed_learner
from rtpace.learners.pac.rule import Rule


def learned_rule(rule: Rule, samples: int, pessimism: float | None = None) -> Rule:
    """`rule` is the one that explored, or an earlier result."""
    if pessimism and rule.local_model:
        raise InputError("learner.pessimism has no effect on a run with learner.local_model: give it from the start")
    return replace(rule.without_optimism(pessimism or 0.0), frozen=True, tuned_on=samples)


def learned_learner(rule: Rule, layout: Layout, steps: Records, rows: Ints, pessimism: float | None = None) -> Learner:
    """Converged and published."""
    learner = fed_learner(learned_rule(rule, len(rows), pessimism), layout, steps, rows)
    learner.publish()
    return learner
