"""Shares out the samples. Plants learn together only if their contexts are the same."""

from collections.abc import Generator

import numpy as np

from rtpace.core.arrays import Arrays, Flags, Records
from rtpace.core.learner import Recipe
from rtpace.learners.model.slices import SlicedLearner
from rtpace.learners.model.tracking.course import LoopCourse
from rtpace.learners.model.tracking.policy import TrackingPolicy
from rtpace.learners.model.tracking.strategy import Context, arrays_of


class TrackingLearner(SlicedLearner):
    policy: TrackingPolicy

    def __init__(self, recipe: Recipe, policy: TrackingPolicy) -> None:
        super().__init__(recipe, policy)
        self._courses: dict[Context, LoopCourse] = {}

    def ingest(self, records: Records) -> Flags:
        """A sample is updating if it is the last of its kind, and a plan has come due with it."""
        updating, contexts = np.zeros(len(records), bool), records["context"]
        for context in dict.fromkeys(map(tuple, contexts.tolist())):
            rows = (contexts == context).all(axis=1).nonzero()[0]
            if context not in self._courses:
                self._courses[context] = LoopCourse(self.policy, self.policy.strategies.get(context))
            course = self._courses[context]
            was_due = course.is_due
            course.add(records[rows] if context else records)
            updating[rows[-1]] = course.is_due and not was_due
        return updating

    @property
    def is_due(self) -> bool:
        return any(course.is_due for course in self._courses.values())

    def plan(self) -> Generator[None, None, Arrays]:
        strategies = self.policy.strategies
        for context, course in list(self._courses.items()):
            if course.is_due:
                strategies[context] = yield from course.plan()
        return arrays_of(strategies)
