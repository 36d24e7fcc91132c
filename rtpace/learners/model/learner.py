"""The model learner shares out samples and work among the groups of plants, which learn nothing from each other."""

from collections.abc import Generator

import numpy as np

from rtpace.core.arrays import Arrays, Flags, Records
from rtpace.core.learner import Recipe, Task
from rtpace.learners.model.course import Course
from rtpace.learners.model.policy import MAX_GROUPS, NetworkPolicy, arrays_of
from rtpace.learners.model.slices import SlicedLearner
from rtpace.learners.saved import Saved


class ModelLearner(SlicedLearner[int, Course]):
    policy: NetworkPolicy

    def __init__(self, recipe: Recipe, task: Task, policy: NetworkPolicy) -> None:
        super().__init__(recipe, policy)
        self._task = task

    def take_up(self, arrays: Arrays) -> None:
        super().take_up(arrays)
        for group, strategy in self.policy.strategies.items():
            if group in self._courses:
                self._courses[group].take_up(strategy)

    def ingest(self, records: Records) -> Flags:
        """A sample is updating if it is a group's last, and a plan has come due with it."""
        updating = np.zeros(len(records), bool)
        groups = records["context"][:, -1] if self._task.is_grouped else np.zeros(len(records))
        for group in set(groups.tolist() if self._task.is_grouped else groups[:1]):
            rows, course = (groups == group).nonzero()[0], self._course(int(group))
            was_due = course.is_due
            course.add(records[rows] if self._task.is_grouped else records)
            updating[rows[-1]] = course.is_due and not was_due
        return updating

    def _course_of(self, saved: Saved) -> Course:
        saved.check("group", (group := saved.count("group")) < (MAX_GROUPS if self._task.is_grouped else 1))
        return self._course(group)

    def _course(self, group: int) -> Course:
        if group not in self._courses:
            policy = self.policy
            self._courses[group] = Course(self._task, self.recipe, group, policy.explores, policy.strategies.get(group))
        return self._courses[group]

    def plan(self) -> Generator[None, None, Arrays]:
        """A snapshot holds every group, so groups plan together and publish once."""
        before, planned = self.policy.strategies, {}
        for group, course in list(self._courses.items()):
            if course.is_nearly_due:
                earlier = course.strategy
                yield from course.plan()
                if course.strategy is not None and course.strategy is not earlier:
                    planned[group] = course.strategy
        return arrays_of(before | planned) if planned else {}
