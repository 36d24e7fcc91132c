"""The model learner shares out samples and work among the groups of plants, which learn nothing from each other."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from rtpace.core.arrays import Arrays, Flags, Records
from rtpace.core.learner import Learner, Recipe, Task
from rtpace.learners.model.course import Course
from rtpace.learners.model.policy import NetworkPolicy, arrays_of

WORK_PER_PIECE = 1_500_000

_thread_pools = cache(ThreadpoolController)


class ModelLearner(Learner):
    policy: NetworkPolicy

    def __init__(self, recipe: Recipe, task: Task, policy: NetworkPolicy) -> None:
        super().__init__(recipe, policy)
        self._task = task
        self._courses: dict[int, Course] = {}
        self._planning: Iterator[bool] | None = None
        self._has_changed = False

    def ingest(self, records: Records) -> Flags:
        """A sample is updating if it is a group's last, and a plan has come due with it."""
        updating = np.zeros(len(records), bool)
        groups = records["context"][:, -1] if self._task.is_grouped else np.zeros(len(records))
        for group in set(groups.tolist()):
            rows, course = (groups == group).nonzero()[0], self._course(int(group))
            was_due = course.is_due
            course.add(records[rows] if self._task.is_grouped else records)
            updating[rows[-1]] = course.is_due and not was_due
        return updating

    def work(self, budget: int) -> tuple[int, bool]:
        done = 0
        # More threads would only wait for each other on matrices this small, and take the controller's core.
        with _thread_pools().limit(limits=1, user_api="blas"):
            while done < budget and self._has_work:
                self._planning = self._planning or self._plan_all()
                if not next(self._planning, False):
                    self._planning = None
                done += WORK_PER_PIECE
        return done, not self._has_work

    def changes(self) -> Arrays:
        has_changed, self._has_changed = self._has_changed, False
        return self.policy.arrays() if has_changed else {}

    @property
    def _has_work(self) -> bool:
        return self._planning is not None or any(course.is_due for course in self._courses.values())

    def _course(self, group: int) -> Course:
        if group not in self._courses:
            policy = self.policy
            self._courses[group] = Course(self._task, self.recipe, group, policy.explores, policy.strategies.get(group))
        return self._courses[group]

    def _plan_all(self) -> Iterator[bool]:
        """A snapshot holds every group, so groups plan together and publish once."""
        before, planned = self.policy.strategies, {}
        for group, course in list(self._courses.items()):
            if course.is_nearly_due:
                earlier = course.strategy
                yield from (True for _ in course.plan())
                if course.strategy is not None and course.strategy is not earlier:
                    planned[group] = course.strategy
        if planned:
            self.policy.apply(arrays_of(before | planned))
            self._has_changed = True
