"""A learner whose plans are made in slices, between which it takes samples."""

from abc import abstractmethod
from collections.abc import Generator
from functools import cache
from typing import Generic, Protocol, TypeVar

from threadpoolctl import ThreadpoolController

from rtpace.core.arrays import Arrays, State
from rtpace.core.learner import Learner, Recipe
from rtpace.core.policy import Policy
from rtpace.learners.saved import Saved
from rtpace.learners.stored import array_parts

WORK_PER_PIECE = 1_500_000

_thread_pools = cache(ThreadpoolController)


class _AnyCourse(Protocol):
    """The learning of the plants that share a model."""

    @property
    def is_due(self) -> bool: ...

    def progress(self) -> State:
        """What a plan changes."""

    def state(self) -> State:
        """The rest."""

    def restore(self, saved: Saved) -> None: ...

    def relearn(self) -> None: ...

    def allow_for_losses(self) -> None:
        """A strategy that was taken up may count more samples than there still are."""


_Key = TypeVar("_Key")
_Course = TypeVar("_Course", bound=_AnyCourse)


class SlicedLearner(Learner, Generic[_Key, _Course]):
    def __init__(self, recipe: Recipe, policy: Policy) -> None:
        super().__init__(recipe, policy)
        self._courses: dict[_Key, _Course] = {}
        self._planning: Generator[None, None, Arrays] | None = None
        self._before_plan: dict[_Key, State] = {}
        """A plan that is under way is not saved, but the progress that it began from."""
        self._has_changed = False

    @property
    def is_due(self) -> bool:
        return any(course.is_due for course in self._courses.values())

    @abstractmethod
    def _course_of(self, saved: Saved) -> _Course:
        """The one that a state names."""

    @abstractmethod
    def plan(self) -> Generator[None, None, Arrays]:
        """Yields after each small piece of work. Returns the whole policy, or nothing if it stays as it is."""

    def work(self, budget: int) -> tuple[int, bool]:
        done = 0
        for course in self._courses.values():
            course.allow_for_losses()
        if not (self._planning or self.is_due):
            return 0, True
        self.load_libraries()  # first, since only a BLAS that is loaded can be limited
        # More threads would only wait for each other on matrices this small, and take the controller's core.
        with _thread_pools().limit(limits=1, user_api="blas"):
            while done < budget and (self._planning or self.is_due):
                if self._planning is None:
                    self._before_plan = {key: course.progress() for key, course in self._courses.items()}
                    self._planning = self.plan()
                try:
                    next(self._planning)
                except StopIteration as finished:
                    self._planning, self._before_plan = None, {}
                    if finished.value:
                        self.policy.apply(finished.value)
                        self._has_changed = True
                done += WORK_PER_PIECE
        return done, not (self._planning or self.is_due)

    def changes(self) -> Arrays:
        has_changed, self._has_changed = self._has_changed, False
        return self.policy.arrays() if has_changed else {}

    def relearn(self) -> None:
        for course in self._courses.values():
            course.relearn()

    def state(self) -> State:
        courses = [one.state() | (self._before_plan.get(key) or one.progress()) for key, one in self._courses.items()]
        policy = b"".join(array_parts(self.policy.arrays()))
        return {"policy": policy, "has_changed": self._has_changed, "courses": courses}

    def restore(self, state: State) -> None:
        saved = Saved(state)
        try:
            self.policy.apply(saved.arrays("policy"))
        except KeyError as error:
            raise ValueError(f"a policy without the array {error}") from None
        self._has_changed = saved.flag("has_changed")
        for part in saved.parts("courses"):
            self._course_of(part).restore(part)
