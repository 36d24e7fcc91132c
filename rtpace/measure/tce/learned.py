"""A run's own learned policy as its reference, for a plant with no model."""

from dataclasses import dataclass

import numpy as np

from rtpace.config.header import Header
from rtpace.core.actions import allowed
from rtpace.core.arrays import Arrays, Floats, Records
from rtpace.core.learner import Recipe, Task
from rtpace.learners.model.tracking.policy import TrackingPolicy
from rtpace.learners.screen.suspects import suspects
from rtpace.measure.goal.reference import tracking_reference
from rtpace.measure.references import LearnedReference


@dataclass(frozen=True)
class LearnedValues:
    """The learned policy with values in the plant's own reward, as plain data that can be sent to a worker."""

    header: Header
    explored: Recipe
    recipe: Recipe
    arrays: Arrays

    def reference(self) -> LearnedReference:
        layout, policy = self.header.layout, self.recipe.policy()
        policy.apply(self.arrays)
        if isinstance(policy, TrackingPolicy):
            return tracking_reference(policy, layout)

        def values(steps: Records, prefix: str) -> Floats:
            q = policy.values(layout.inputs(steps, prefix))
            if layout.mask_bytes:  # a terminal state may allow nothing, and its value is not used
                q = np.where(allowed(steps[prefix + "mask"], q.shape[1]), q, q.min(axis=1, keepdims=True))
            best: Floats = q.max(axis=1)
            return np.minimum(best, steps[prefix + "bound"][:, 0]) if layout.bounds else best

        task = self.header.task
        return _ScreenedReference(lambda steps: (values(steps, ""), values(steps, "next_")), task, self.explored)


@dataclass(frozen=True)
class _ScreenedReference(LearnedReference):
    task: Task
    recipe: Recipe

    def gaps(self, steps: Records, gamma: float) -> Floats:
        """A suspect sample does not say what happened, so it costs nothing."""
        return np.where(suspects(self.task, self.recipe, steps).flags, 0.0, super().gaps(steps, gamma))
