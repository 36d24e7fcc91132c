"""A learner's checkpoints, and bringing one up to date with what the journal has since."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from rtpace.core.arrays import Records, State
from rtpace.core.learner import Task
from rtpace.core.samples import Source
from rtpace.core.snapshot import Epoch, Publication
from rtpace.journal.store.journal import Journal
from rtpace.journal.store.quota import IsDoneWith
from rtpace.journal.store.saves import Save, Saves
from rtpace.journal.store.tally import Mark, Tally
from rtpace.learners.publisher import Legacy, Publisher, Slices
from rtpace.learners.stored import EPOCH

KEPT_CHECKPOINTS = 6
TOTALS = "totals"


class Checkpoint(NamedTuple):
    mark: Mark
    publisher: Publisher
    revisions: State
    configured: Epoch
    """The one that the settings gave."""


class Checkpoints:
    def __init__(self, journal: Journal, learner: int, task: Task | None = None) -> None:
        self.saves = Saves(journal, f"learner{learner}")
        self._learner, self._learners, self._task = learner, journal.header.learners, task or journal.header.task

    def write(self, mark: Mark, publisher: State, revisions: State, configured: Epoch, since: int) -> int:
        """Any thread may. Returns its size."""
        marks = [mark if learner == self._learner else Mark() for learner in range(self._learners)]
        state = {"publisher": publisher, "revisions": revisions, "configured": EPOCH.dump_json(configured).decode()}
        return self.saves.write(marks, state, KEPT_CHECKPOINTS, since)

    def useful_since(self, journal: Journal) -> int:
        """Nothing can be verified from a checkpoint whose next steps have expired, or are about to."""
        with journal.reading() as tally:
            oldest = journal.tally_after(journal.numbers[0]) if tally.dropped.expired else None
            return oldest.learners[self._learner].mark.samples if oldest else 0

    def first_sound(self, saves: list[Save] | None = None) -> Checkpoint | None:
        """By default the newest."""

        def restore(state: State) -> tuple[Publisher, State, Epoch]:
            configured = EPOCH.validate_json(state["configured"])
            return Publisher.restored(self._task, state["publisher"]), state["revisions"], configured

        for save, parts in self.saves.sound(restore, saves):
            return Checkpoint(save.marks[self._learner], *parts)
        return None


class Taken(NamedTuple):
    """Samples that a learner took, with no snapshot between them."""

    steps: Records
    updating: Records
    first: int
    """Their position, or -1 if that is lost."""


def schedule(journal: Journal, learner: int, after: Mark, cuts: Sequence[int] = ()) -> Iterator[Taken | Publication]:
    """What a learner did, in turn. No samples that come together lie on both sides of one of the `cuts`."""
    for part in journal.slices(learner, after, waiting=False):
        start, own_cuts = 0, [cut - part.first for cut in cuts if part.mark and cut > part.first]
        for line in [*part.lines, None]:
            stop = len(part.steps) if line is None else min(line.processed - part.first, len(part.steps))
            for end in [*(cut for cut in own_cuts if cut < stop), stop]:
                if end > start:
                    yield Taken(part.steps[start:end], part.updating[start:end], part.first + start)
                    start = end
            if line:
                yield line


def reader_of(journal: Journal, learner: int, on_progress: Callable[[int], None] = lambda samples: None) -> Slices:
    def read(start: int, stop: int) -> Records:
        on_progress(start)
        return journal.processed_steps(learner, start, stop)

    return read


def catch_up(journal: Journal, learner: int, checkpoint: Checkpoint, on_progress: Callable[[int], None]) -> Publisher:
    """Repeat all that came after it. Unless the result `is_exact`, its snapshots are not those that were published."""
    publisher, read = checkpoint.publisher, reader_of(journal, learner, on_progress)
    for done in schedule(journal, learner, checkpoint.mark):
        if isinstance(done, Taken):
            on_progress(publisher.processed)
            if done.first != publisher.processed:
                publisher.is_exact, publisher.processed = False, max(done.first, publisher.processed)
            publisher.ingest(done.steps)
            if done.first < 0:
                publisher.processed -= len(done.steps)
        elif not (done.epoch or publisher.epoch).recipe.is_retired:
            follows = (done.number, done.processed) == (publisher.published + 1, publisher.processed)
            publisher.is_exact &= publisher.follow(done, read)[1] == done and follows
    end = journal.position(learner)
    publisher.is_exact &= (publisher.processed, publisher.published) == end
    publisher.processed, publisher.published = end
    return publisher


def restored_learner(journal: Journal) -> Publisher | None:
    """The first, as it last was. None if it has no sound checkpoint."""
    checkpoint = Checkpoints(journal, 0).first_sound()
    return checkpoint and catch_up(journal, 0, checkpoint, lambda _: None)


def legacy_of(journal: Journal) -> Legacy | None:
    """What the first learner remembers. None if it has no sound checkpoint."""
    checkpoints, task = Checkpoints(journal, 0), journal.header.task
    at_end = [save for save in checkpoints.saves.usable() if save.marks[0] == journal.position(0)]
    for _, legacy in checkpoints.saves.sound(lambda state: Legacy.restored(task, state["publisher"]), at_end):
        return legacy
    learner = restored_learner(journal)
    return learner.legacy() if learner else None


def covered_by_saves(journal: Journal) -> IsDoneWith:
    """A stretch is needed until two checkpoints of each learner and two totals are past it: one may be damaged."""
    covers, totals = [], Saves(journal, TOTALS).usable()
    for learner in range(journal.header.learners):
        own = Checkpoints(journal, learner).saves.usable()
        if min(len(own), len(totals)) < 2:
            return lambda tally: False
        mark = Mark(*map(min, own[-2].marks[learner], totals[-2].marks[learner]))
        with journal.reading():
            covers.append((mark, journal.counts_at(learner, mark)))
    return lambda tally: all(
        mark.reaches(its.mark) and _is_done_with(counts, tally)
        for its, (mark, counts) in zip(tally.learners, covers, strict=True)
    )


def _is_done_with(counts: dict[Source, int], tally: Tally) -> bool:
    """Steps that a later boot has overtaken were lost to damage, and will never be taken."""
    newest_boots = dict(sorted(source for source, count in counts.items() if count))
    return all(
        one.steps <= counts.get((plant, boot), 0) or boot < newest_boots.get(plant, 0)
        for (plant, boot), one in tally.sources.items()
    )
