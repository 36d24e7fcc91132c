"""A learner whose plans are made in slices, between which it takes samples."""

from abc import abstractmethod
from collections.abc import Generator
from functools import cache

from threadpoolctl import ThreadpoolController

from rtpace.core.arrays import Arrays
from rtpace.core.learner import Learner

WORK_PER_PIECE = 1_500_000

_thread_pools = cache(ThreadpoolController)


class SlicedLearner(Learner):
    _planning: Generator[None, None, Arrays] | None = None
    _has_changed = False

    @property
    @abstractmethod
    def is_due(self) -> bool: ...

    @abstractmethod
    def plan(self) -> Generator[None, None, Arrays]:
        """Yields after each small piece of work. Returns the whole policy, or nothing if it stays as it is."""

    def work(self, budget: int) -> tuple[int, bool]:
        done = 0
        # More threads would only wait for each other on matrices this small, and take the controller's core.
        with _thread_pools().limit(limits=1, user_api="blas"):
            while done < budget and (self._planning or self.is_due):
                self._planning = self._planning or self.plan()
                try:
                    next(self._planning)
                except StopIteration as finished:
                    self._planning = None
                    if finished.value:
                        self.policy.apply(finished.value)
                        self._has_changed = True
                done += WORK_PER_PIECE
        return done, not (self._planning or self.is_due)

    def changes(self) -> Arrays:
        has_changed, self._has_changed = self._has_changed, False
        return self.policy.arrays() if has_changed else {}
