"""The learned policy of an automatic metric: it is planned once, on all the samples, and never explores."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from rtpace.core.arrays import Arrays, Flags, Records
from rtpace.core.errors import InputError
from rtpace.core.learner import Learner, Task
from rtpace.core.samples import Layout
from rtpace.learners.nearby.units import CHANGES, ReadingRecipe
from rtpace.learners.pac.planning import plan

MAX_SAMPLES = 400_000
"""Of more, an evenly spread share is used."""


@dataclass(frozen=True)
class Plan(ReadingRecipe):
    """Planning settles the reading and the radius. Planning again from those gives the same plan."""

    name: ClassVar = "plan"
    arithmetic: ClassVar = 2

    samples: int
    automatic: tuple[str, ...] = ()

    @classmethod
    def configure(cls, task: Task) -> Self:
        raise InputError("a plan does not explore, so it is no algorithm: see learner.local_model")

    def learner(self, task: Task) -> "Planner":
        return Planner(self, task.layout)


class Planner(Learner):
    recipe: Plan

    def __init__(self, recipe: Plan, layout: Layout) -> None:
        super().__init__(recipe, recipe.policy())
        self._layout = layout
        self._evidence = bytearray()

    def ingest(self, records: Records) -> Flags:
        self._evidence += records[:: self.recipe.samples // MAX_SAMPLES + 1].tobytes()
        return np.ones(len(records), bool)

    def work(self, budget: int) -> tuple[int, bool]:
        """All at once, which is why a plan is only ever made as a revision."""
        if self._evidence:
            recipe, records = self.recipe, self._layout.records(memoryview(self._evidence))
            self.policy = policy = plan(recipe.reading, recipe.gamma, recipe.max_units, self._layout, records)
            self.recipe, self._evidence = replace(recipe, reading=policy.reading, radius=policy.radius), bytearray()
        return 0, True

    def changes(self) -> Arrays:
        """All of it, since it is published once. It has the form of a change, of which journals hold the digest."""
        none = np.empty(0, np.int32)
        arrays = {"value_ids": np.arange(self.policy.size, dtype=np.int32), "active_ids": none, "active": none}
        arrays |= self.policy.arrays()
        return {name: arrays[name] for name in CHANGES}
