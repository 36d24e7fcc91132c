"""When a learner starts a new epoch: to tune itself, to be rid of bad samples, to relearn, or to switch its phase."""

from collections.abc import Callable
from dataclasses import replace

from rtpace.core.arrays import Records, State
from rtpace.core.samples import PRIOR_PLANT
from rtpace.core.snapshot import MAX_CHANGES, Epoch, Phase
from rtpace.learners.experience import Fate
from rtpace.learners.publisher import Publisher, learned_epoch
from rtpace.learners.saved import Saved
from rtpace.learners.screen.suspects import suspects
from rtpace.learners.stored import EPOCH

FIRST_TUNING_SAMPLES = 200
TUNING_GROWTH = 1.5
"""Tunings come this factor apart, so together they cost three times the last one."""
LOOK_EVERY = 2048
LOOK_STEPS = 16
"""Of each plant, where that makes more. In a few steps of each, a real swing looks like a spike."""
REBUILD_SHARE, REBUILD_MEMORIES = 0.25, 4
"""Rebuilds are apart by this share of the samples or, if that is less, by so many times those that are remembered."""

Job = Callable[[], Publisher]


class Revisions:
    """Show it all that a learner ingests. Run each job that `start` gives, and give `finish` the result."""

    def __init__(self, publisher: Publisher, configured: Epoch, explore_steps: int | None, plants: int = 1) -> None:
        self.ordered: Phase | None = None
        """The operator's word, which overrides the budget."""
        self.changed_at = 0
        """The count of samples when the operator last said that the plant had changed."""
        self.explored = configured
        """The last epoch of exploring, which is what to go back to."""
        self._task = publisher.task
        self._configured = configured
        self._publisher = publisher
        self._explore_steps = explore_steps
        self._look_every = max(LOOK_EVERY, LOOK_STEPS * plants)
        self._steps = self._looked = 0
        self._newest_suspect = -1
        self._tune_at = FIRST_TUNING_SAMPLES
        self._was_exploring = True
        self._meanwhile: bytearray | None = None
        """The samples that have come since the revision that is under way began."""
        self._was_outrun = False

    def state(self) -> State:
        """Without the operator's orders, which the journal has at once. A revision under way will be due again."""
        return {
            "explored": EPOCH.dump_json(self.explored).decode(),
            "steps": self._steps,
            "looked": self._looked,
            "newest_suspect": self._newest_suspect,
            "tune_at": self._tune_at,
            "was_exploring": self._was_exploring,
        }

    def restore(self, state: State) -> None:
        """Raises a ValueError, and changes nothing, if it does not fit."""
        saved = Saved(state)
        explored, was_exploring = EPOCH.validate_json(saved.text("explored")), saved.flag("was_exploring")
        saved.check("explored", not explored.exploits and type(explored.recipe) is type(self._configured.recipe))
        counts = saved.count("steps"), saved.count("looked"), saved.count("newest_suspect", -1), saved.count("tune_at")
        self._steps, self._looked, self._newest_suspect, self._tune_at = counts
        self.explored, self._was_exploring = explored, was_exploring

    def follow(self, epoch: Epoch) -> None:
        """After a restart, tell it of each epoch that was journalled since its state, or else since the beginning."""
        is_sound = not epoch.predates_screen  # or else it may have been tuned to bad readings
        if self._was_exploring and not epoch.exploits and epoch.samples >= self._tune_at and is_sound:
            self._tune_at = int(TUNING_GROWTH * epoch.samples)
        if not epoch.exploits:
            self.explored = epoch
        elif epoch.changes != self.explored.changes:
            self.explored = replace(self.explored, samples=epoch.samples, changes=epoch.changes)
        self._was_exploring = not epoch.exploits

    def add(self, records: Records) -> None:
        self._steps += len(records) - records["plant"].tolist().count(PRIOR_PLANT)
        if self._meanwhile is not None:
            self._meanwhile += records.tobytes()

    def start(self) -> Job | None:
        """None unless a revision is due. The job shares nothing with the learner, so it can run on a thread."""
        if self._meanwhile is not None:
            return None
        job = self._due()
        self._meanwhile = None if job is None else bytearray()
        return job

    @property
    def wanted(self) -> Phase:
        is_spent = self._explore_steps is not None and self._steps >= self._explore_steps
        return self.ordered or (Phase.EXPLOITING if is_spent else Phase.EXPLORING)

    def _due(self) -> Job | None:
        publisher, explored = self._publisher, self.explored
        epoch, count = publisher.epoch, publisher.processed
        explores, stays = not epoch.exploits, self.wanted is epoch.phase
        if has_changed := 0 < self.changed_at <= count and max(explored.changes, default=0) < self.changed_at:
            explored = replace(explored, changes=(*explored.changes, self.changed_at)[-MAX_CHANGES:])
        if explores and count - self._looked >= self._look_every:
            self._look()
        # Samples that came all at once, as a prior or with new settings, left no time to tune before a switch.
        may_tune = explores and self._configured.recipe.automatic and (stays or not explored.samples)
        if may_tune and self._is_tuning_due():
            legacy, configured = publisher.legacy(), replace(self._configured, changes=explored.changes)
            return lambda: legacy.built(legacy.tuned(configured))
        if stays and not (explores and (has_changed or self._calls_for_rebuild(epoch.samples))):
            return None
        exploits = self.wanted is Phase.EXPLOITING
        following = learned_epoch(self._task, explored, count) if exploits else replace(explored, samples=count)
        # A frozen policy gets no later plan. And one that was fitted to bad samples must not be taken up.
        legacy, stored = publisher.legacy(), b"" if stays and not has_changed else publisher.stored
        return lambda: legacy.built(following, stored, replans=exploits)

    def _is_tuning_due(self) -> bool:
        """One that cannot make the policy smaller must not come again at once."""
        epoch, count, units = self._publisher.epoch, self._publisher.processed, self._publisher.units
        is_outgrown = epoch.recipe.is_outgrown_by(units) and count - epoch.samples >= units // 2
        return count >= self._tune_at or is_outgrown

    def _look(self) -> None:
        """For suspects that have had an effect, among the new samples and as many before as show what is usual."""
        memory, recipe = self._publisher.memory, self._configured.recipe
        unseen, self._looked = memory.count - self._looked, memory.count
        if recipe.screens_samples:
            return
        records, numbers, marks = memory.peek(unseen + self._look_every)
        if (mattered := marks != Fate.IDLE).any():
            found = numbers[suspects(self._task, recipe, records).flags & mattered]
            self._newest_suspect = int(found.max(initial=self._newest_suspect))
        self._newest_suspect = max(self._newest_suspect, memory.newest_doubted)

    def _calls_for_rebuild(self, screened: int) -> bool:
        """For a learner that was last built on so many samples."""
        if self._newest_suspect < screened:
            return False
        memory = self._publisher.memory
        return memory.count - screened >= min(REBUILD_SHARE * screened, REBUILD_MEMORIES * len(memory))

    def finish(self, rebuilt: Publisher) -> None:
        """Start the new epoch. Publish next, before the learner ingests anything else.

        If the publisher has meanwhile let go of samples that the job had, `--verify` could not repeat the job. It is
        then due again and, should that happen twice in a row, is done here and now.
        """
        meanwhile, self._meanwhile = self._task.layout.records(bytes(self._meanwhile or b"")), None
        if self._publisher.can_take(rebuilt):
            rebuilt.ingest(meanwhile)
            self._publisher.revise(rebuilt)
            self.follow(rebuilt.epoch)
            self._was_outrun = False
        elif self._was_outrun:
            self.revise_if_due()
        else:
            self._was_outrun = True

    def revise_if_due(self) -> None:
        """All of a revision at once, for a driver with no clock."""
        if job := self.start():
            self.finish(job())
