"""`--algorithm model`: its settings and its recipe."""

from dataclasses import dataclass, replace
from typing import ClassVar

from pydantic import Field

from rtpace.core.actions import Box
from rtpace.core.errors import InputError
from rtpace.core.learner import Learner, Recipe, Task
from rtpace.core.settings import LearnerSettings
from rtpace.learners.model.policy import NetworkPolicy
from rtpace.learners.registry import recipe_type


class ModelSettings(LearnerSettings):
    gamma: float = Field(default=0.99, ge=0, lt=1)


@dataclass(frozen=True)
class ModelRecipe(Recipe):
    name: ClassVar = "model"
    settings: ClassVar = ModelSettings
    is_bit_exact: ClassVar = False
    screens_samples: ClassVar = True
    remembers: ClassVar = True
    relearns: ClassVar = True
    takes_box: ClassVar = True

    inputs: int
    outputs: int
    """The choices, or the dimensions of the box."""
    box: Box | None
    is_grouped: bool
    explores: bool = True

    @classmethod
    def configure(cls, task: Task) -> Recipe:
        if task.spec.states is not None:
            raise InputError(
                "the model learner needs measured quantities: for a finite plant use --algorithm concurrent"
            )
        if task.layout.bounds:
            raise InputError("learner.q_bound is for the papers' learners: leave it out, or use --algorithm concurrent")
        if task.spec.goal:
            return recipe_type("tracking").configure(task)
        return cls(task.layout.input_count, len(task.spec.actions), task.spec.box, task.is_grouped)

    def policy(self) -> NetworkPolicy:
        return NetworkPolicy(self.inputs, self.outputs, self.box, self.is_grouped, self.explores)

    def learner(self, task: Task) -> Learner:
        from rtpace.learners.model.learner import ModelLearner  # a controller or a frozen policy needs none of it

        return ModelLearner(self, task, self.policy())

    def learned(self, task: Task) -> Recipe:
        return replace(self, explores=False)
