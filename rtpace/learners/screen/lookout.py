"""When a learner that takes samples as they come should be built again without the bad ones."""

from rtpace.core.arrays import Records
from rtpace.core.learner import Recipe, Task
from rtpace.learners.screen.suspects import suspects

LOOK_EVERY = 2048
WINDOW_SAMPLES = 2 * LOOK_EVERY
GROWTH = 1.25
"""Rebuilds come at least this factor apart, so together they cost at most five times the last one."""


class Lookout:
    """Show it all that a learner ingests. It screens the newest samples now and then, and keeps only those."""

    def __init__(self, task: Task, recipe: Recipe) -> None:
        self._task, self._recipe = task, recipe
        self._window = bytearray()
        self._count = 0
        self._unseen = 0
        self._newest_suspect = -1

    def add(self, records: Records) -> None:
        for start in range(0, len(records), WINDOW_SAMPLES):
            part = records[start : start + WINDOW_SAMPLES]
            self._window += part.tobytes()
            self._count += len(part)
            self._unseen += len(part)
            if self._unseen >= LOOK_EVERY:
                self._look()

    def _look(self) -> None:
        window = self._task.layout.records(bytes(self._window))
        found = suspects(self._task, self._recipe, window).flags.nonzero()[0]
        if len(found):
            self._newest_suspect = max(self._newest_suspect, self._count - len(window) + int(found[-1]))
        del self._window[: -(WINDOW_SAMPLES - LOOK_EVERY) * window.itemsize]
        self._unseen = 0

    def calls_for_rebuild(self, screened: int) -> bool:
        """For a learner that was last built on so many samples."""
        return self._newest_suspect >= screened and self._count >= GROWTH * screened
