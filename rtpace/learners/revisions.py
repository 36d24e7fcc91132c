"""When a learner starts a new epoch: to tune itself, to be rid of bad samples, or to switch its phase."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rtpace.core.arrays import Records
from rtpace.core.learner import Recipe, Task
from rtpace.core.samples import PRIOR_PLANT
from rtpace.core.snapshot import Epoch, Phase
from rtpace.learners.publisher import Publisher, Slices, built, built_on, learned_epoch, tuned_epoch
from rtpace.learners.screen.suspects import suspects

FIRST_TUNING_SAMPLES = 200
TUNING_GROWTH = 1.5
"""Tunings come this factor apart, so together they cost three times the last one."""
MAX_TUNING_BYTES = 64 * 2**20
"""Of samples. Past it the recipe stays as it is, and the samples are let go."""
LOOK_EVERY = 2048
WINDOW_SAMPLES = 2 * LOOK_EVERY
REBUILD_GROWTH = 1.25
"""Rebuilds come at least this factor apart, so together they cost at most five times the last one."""


class _Lookout:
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
        return self._newest_suspect >= screened and self._count >= REBUILD_GROWTH * screened


class Revisions:
    """Show it all that a learner ingests. Run each job that `start` gives, and give `finish` the result.

    `history` gives a reader, for any thread, of the samples that the learner has ingested so far.
    """

    def __init__(
        self, publisher: Publisher, configured: Epoch, history: Callable[[], Slices], explore_steps: int | None
    ) -> None:
        self.ordered: Phase | None = None
        """The operator's word, which overrides the budget."""
        self.explored = configured
        """The last epoch of exploring, which is what to go back to."""
        self._task = publisher.task
        self._configured = configured
        self._publisher = publisher
        self._history = history
        self._steps_left = explore_steps
        self._lookout = _Lookout(publisher.task, configured.recipe)
        self._for_tuning = bytearray() if configured.recipe.automatic else None
        self._tune_at = FIRST_TUNING_SAMPLES
        self._meanwhile: bytearray | None = None
        """The samples that have come since the revision that is under way began."""

    def resume(self, explored: Epoch, processed: int) -> None:
        """Call this first for a learner that restarts with so many samples."""
        self.explored = explored
        if processed * self._task.layout.dtype.itemsize >= MAX_TUNING_BYTES:
            self._for_tuning = None

    def add(self, records: Records) -> None:
        if self._steps_left:
            self._steps_left = max(0, self._steps_left - int(np.count_nonzero(records["plant"] != PRIOR_PLANT)))
        if not self._configured.recipe.screens_samples:
            self._lookout.add(records)
        if self._meanwhile is not None:
            self._meanwhile += records.tobytes()
        if self._for_tuning is not None:
            self._for_tuning += records.tobytes()
            if len(self._for_tuning) >= MAX_TUNING_BYTES and self._publisher.epoch.exploits:
                self._for_tuning = None

    def start(self) -> Callable[[], Publisher] | None:
        """None unless a revision is due. The job shares nothing with the learner, so it can run on a thread."""
        if self._meanwhile is not None:
            return None
        task, epoch, count, kept = self._task, self._publisher.epoch, self._publisher.processed, self._for_tuning
        wanted = self.ordered or (Phase.EXPLOITING if self._steps_left == 0 else Phase.EXPLORING)
        explores, stays = not epoch.exploits, wanted is epoch.phase
        is_tuning_due = kept is not None and (count >= self._tune_at or len(kept) >= MAX_TUNING_BYTES)
        # Samples that came all at once, such as a prior, left no time to tune before a switch.
        if explores and is_tuning_due and (stays or not epoch.samples):
            return self._start_tuning()
        if stays and not (explores and self._lookout.calls_for_rebuild(epoch.samples)):
            return None
        exploits = wanted is Phase.EXPLOITING
        following = learned_epoch(task, self.explored, count) if exploits else replace(self.explored, samples=count)
        self._meanwhile, history = bytearray(), self._history()
        # A frozen policy gets no later plan. And one that was fitted to bad samples must not be taken up.
        stored = b"" if stays else self._publisher.stored
        return lambda: built(task, following, count, history, stored, replans=exploits)

    def _start_tuning(self) -> Callable[[], Publisher]:
        task, records = self._task, self._task.layout.records(bytes(self._for_tuning or b""))
        self._meanwhile, self._tune_at = bytearray(), int(TUNING_GROWTH * len(records))
        if records.nbytes >= MAX_TUNING_BYTES:
            self._for_tuning = None
        return lambda: built_on(task, tuned_epoch(task, self._configured, records), records)

    def finish(self, rebuilt: Publisher) -> None:
        """Start the new epoch. Publish next, before the learner ingests anything else."""
        rebuilt.ingest(self._task.layout.records(bytes(self._meanwhile or b"")))
        self._publisher.revise(rebuilt)
        self._meanwhile = None
        if not rebuilt.epoch.exploits:
            self.explored = rebuilt.epoch

    def revise_if_due(self) -> None:
        """All of a revision at once, for a driver with no clock."""
        if job := self.start():
            self.finish(job())
