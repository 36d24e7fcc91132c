"""A run's own learned policy as its reference, for a plant with no model."""

from dataclasses import dataclass, replace

import numpy as np

from rtpace.core.actions import allowed
from rtpace.core.arrays import Floats, Records
from rtpace.core.learner import Recipe, Task
from rtpace.learners.model.tracking.policy import TrackingPolicy
from rtpace.learners.screen.suspects import suspects
from rtpace.measure.goal.reference import tracking_reference
from rtpace.measure.record import RunRecord, built_once
from rtpace.measure.references import LearnedReference
from rtpace.measure.summary import own_value_range


def learned_reference(record: RunRecord) -> LearnedReference:
    """The values of the learned policy, in the plant's own reward."""
    header, explored, order = record.header, record.explored, record.schedules[0].order
    recipe = explored.recipe.reference(header.task, own_value_range(header, record.steps["reward"]))
    epoch = replace(explored, recipe=recipe, samples=len(order))
    policy = built_once(header.task, epoch, record.steps, order, record.schedules[0].stored).learner.policy
    if isinstance(policy, TrackingPolicy):
        return tracking_reference(policy, header.layout)

    def values(steps: Records, prefix: str) -> Floats:
        q = policy.values(header.layout.inputs(steps, prefix))
        if header.layout.mask_bytes:  # a terminal state may allow nothing, and its value is not used
            q = np.where(allowed(steps[prefix + "mask"], q.shape[1]), q, q.min(axis=1, keepdims=True))
        best: Floats = q.max(axis=1)
        return np.minimum(best, steps[prefix + "bound"][:, 0]) if header.layout.bounds else best

    return _ScreenedReference(lambda steps: (values(steps, ""), values(steps, "next_")), header.task, explored.recipe)


@dataclass(frozen=True)
class _ScreenedReference(LearnedReference):
    task: Task
    recipe: Recipe

    def gaps(self, steps: Records, gamma: float) -> Floats:
        """A suspect sample does not say what happened, so it costs nothing."""
        return np.where(suspects(self.task, self.recipe, steps).flags, 0.0, super().gaps(steps, gamma))
