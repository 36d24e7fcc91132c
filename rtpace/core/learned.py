"""The learned policy: the best that the samples support, with no optimism."""

from dataclasses import replace

from rtpace.core.arrays import Ints, Records
from rtpace.core.learner import Learner, fed_learner
from rtpace.core.rule import Rule
from rtpace.core.samples import Layout


def learned_rule(rule: Rule, samples: int, pessimism: float | None = None) -> Rule:
    """`rule` is the one that explored, or an earlier result. Pessimism is a way to read the run's own units."""
    local_model = rule.local_model and not pessimism
    return replace(rule.without_optimism(pessimism or 0.0), frozen=True, tuned_on=samples, local_model=local_model)


def learned_learner(rule: Rule, layout: Layout, steps: Records, rows: Ints, pessimism: float | None = None) -> Learner:
    """Converged and published."""
    learner = fed_learner(learned_rule(rule, len(rows), pessimism), layout, steps, rows)
    learner.publish()
    return learner
