"""Shares out the samples. Plants learn together only if their contexts are the same."""

from collections.abc import Generator
from importlib import import_module

import numpy as np

from rtpace.core.arrays import Arrays, Flags, Records
from rtpace.learners.model.slices import SlicedLearner
from rtpace.learners.model.tracking.course import LoopCourse
from rtpace.learners.model.tracking.policy import TrackingPolicy
from rtpace.learners.model.tracking.strategy import Context, arrays_of
from rtpace.learners.saved import Saved


class TrackingLearner(SlicedLearner[Context, LoopCourse]):
    policy: TrackingPolicy

    def load_libraries(self) -> None:
        import_module("scipy.optimize")

    def take_up(self, arrays: Arrays) -> None:
        super().take_up(arrays)
        for context, strategy in self.policy.strategies.items():
            if context in self._courses:
                self._courses[context].take_up(strategy)

    def ingest(self, records: Records) -> Flags:
        """A sample is updating if it is the last of its kind, and a plan has come due with it."""
        updating, contexts = np.zeros(len(records), bool), records["context"]
        for context in dict.fromkeys(map(tuple, (contexts if contexts.size else contexts[:1]).tolist())):
            rows, course = (contexts == context).all(axis=1).nonzero()[0], self._course(context)
            was_due = course.is_due
            course.add(records[rows] if context else records)
            updating[rows[-1]] = course.is_due and not was_due
        return updating

    def _course_of(self, saved: Saved) -> LoopCourse:
        return self._course(tuple(saved.array("context", np.float64, self.policy.contexts).tolist()))

    def _course(self, context: Context) -> LoopCourse:
        if context not in self._courses:
            self._courses[context] = LoopCourse(self.policy, context)
        return self._courses[context]

    def plan(self) -> Generator[None, None, Arrays]:
        strategies = self.policy.strategies
        for context, course in list(self._courses.items()):
            if course.is_due:
                strategies[context] = yield from course.plan()
        return arrays_of(strategies)
