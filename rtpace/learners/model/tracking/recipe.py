"""What `--algorithm model` becomes for a plant with a goal."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

from rtpace.core.errors import InputError
from rtpace.core.goal.definition import Goal
from rtpace.core.learner import Learner, Recipe, Task
from rtpace.learners.model.tracking.policy import TrackingPolicy


@dataclass(frozen=True)
class TrackingRecipe(Recipe):
    name: ClassVar = "tracking"
    is_bit_exact: ClassVar = False
    screens_samples: ClassVar = True
    remembers: ClassVar = True
    relearns: ClassVar = True
    takes_box: ClassVar = True

    goal: Goal
    observations: tuple[str, ...]
    contexts: int
    explores: bool = True

    @classmethod
    def configure(cls, task: Task) -> Self:
        if task.spec.goal is None:
            raise InputError("tracking is what --algorithm model does with a [goal], and this plant has none")
        return cls(task.spec.goal, task.spec.observations, task.layout.contexts)

    def policy(self) -> TrackingPolicy:
        return TrackingPolicy(self.goal, self.observations, self.contexts, self.explores)

    def learner(self, task: Task) -> Learner:
        from rtpace.learners.model.tracking.learner import TrackingLearner  # a controller needs none of it

        return TrackingLearner(self, self.policy())

    def learned(self, task: Task) -> Recipe:
        return replace(self, explores=False)
