"""The learned policy: the run's units, solved again without optimism."""

from dataclasses import dataclass, replace

import numpy as np

from rtpace.core.arrays import Floats, Records
from rtpace.core.samples import Layout
from rtpace.learners.pac.learned import learned_learner
from rtpace.learners.pac.learner import Learner, fed_learner
from rtpace.learners.pac.rule import Rule
from rtpace.learners.screen.suspects import suspects
from rtpace.measure.record import RunRecord
from rtpace.measure.references import LearnedReference
from rtpace.measure.summary import own_value_range


def solve(record: RunRecord, rule: Rule) -> Learner:
    """Which units a sample makes or joins does not depend on values, so any such rule gets the run's units."""
    learner = fed_learner(rule, record.header.layout, record.steps, record.schedules[0].order)
    learner.publish()
    return learner


def learned_policy(record: RunRecord, pessimism: float | None = None) -> Learner:
    if pessimism is None:
        pessimism = record.header.config["learner"]["pessimism"]
    return learned_learner(record.final_rule, record.header.layout, record.steps, record.schedules[0].order, pessimism)


def learned_reference(record: RunRecord) -> LearnedReference:
    """The values of the learned policy with no pessimism, in the plant's own reward."""
    header, rule = record.header, replace(record.final_rule.without_optimism(), tuned_on=len(record.schedules[0].order))
    if rule.reward_log_floor and not rule.local_model:  # a plan is in the plant's own reward already
        lowest, highest = own_value_range(header, record.steps["reward"])
        tolerance = rule.tolerance * (highest - lowest) / (rule.highest - rule.lowest)
        rule = replace(rule, reward_log_floor=0.0, lowest=lowest, highest=highest, tolerance=tolerance)
    learner = learned_policy(record, 0.0) if rule.local_model else solve(record, rule)
    return _ScreenedReference(
        lambda steps: (_values(learner, header.layout, steps, ""), _values(learner, header.layout, steps, "next_")),
        record.final_rule,
        header.layout,
    )


@dataclass(frozen=True)
class _ScreenedReference(LearnedReference):
    rule: Rule
    layout: Layout

    def gaps(self, steps: Records, gamma: float) -> Floats:
        """A suspect sample does not say what happened, so it costs nothing."""
        return np.where(suspects(self.rule, self.layout, steps).flags, 0.0, super().gaps(steps, gamma))


def _values(learner: Learner, layout: Layout, steps: Records, prefix: str) -> Floats:
    q = learner.units.q_values(layout.inputs(steps, prefix))
    if layout.mask_bytes:
        allowed = np.unpackbits(steps[prefix + "mask"], axis=1, count=q.shape[1], bitorder="little")
        q[allowed == 0] = learner.rule.lowest
    values: Floats = q.max(axis=1)
    return np.minimum(values, steps[prefix + "bound"][:, 0]) if layout.bounds else values
