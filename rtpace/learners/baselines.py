"""What the papers' learners are compared with. Each keeps the concurrent learner's units."""

from dataclasses import replace
from typing import ClassVar, Self

from rtpace.core.learner import Task
from rtpace.core.metric import APART
from rtpace.learners.pac.settings import settings_of
from rtpace.learners.pac.variants import Concurrent


class EpsilonGreedy(Concurrent):
    name: ClassVar = "epsilon-greedy"

    @classmethod
    def configure(cls, task: Task) -> Self:
        recipe = super().configure(task)
        reading = replace(recipe.reading.without_optimism(), random_share=settings_of(task).random_share)
        return replace(recipe, reading=reading)


class Random(EpsilonGreedy):
    name: ClassVar = "random"

    @classmethod
    def configure(cls, task: Task) -> Self:
        recipe = super().configure(task)
        return replace(recipe, reading=replace(recipe.reading, random_share=1.0))


class Discretised(Concurrent):
    """Cells as wide as a unit's known region, with nothing shared between them."""

    name: ClassVar = "discretised"
    has_own_neighbours: ClassVar = True

    @classmethod
    def configure(cls, task: Task) -> Self:
        recipe = super().configure(task)
        axes = tuple(
            axis if axis.weight == APART else replace(axis, cell=2 * recipe.radius / axis.weight, weight=APART)
            for axis in recipe.metric.axes
        )
        reading = replace(recipe.reading, metric=replace(recipe.metric, axes=axes, action_points=None), free_radius=0.0)
        return replace(recipe, reading=reading, radius=0.0, local_model=False)
