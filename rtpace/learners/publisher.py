"""What surrounds any learner: counting its samples, numbering its snapshots, and building it for an epoch."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rtpace.core.arrays import Arrays, Flags, Ints, Records, State
from rtpace.core.errors import InputError
from rtpace.core.learner import UNTIL_CONVERGED, Learner, Task
from rtpace.core.samples import PRIOR_PLANT, Source
from rtpace.core.snapshot import MAX_CHANGES, Epoch, Phase, Publication, Snapshot
from rtpace.cython_ext.kernels import note_last_sequences
from rtpace.learners.experience import Experience, Fate, Fates, Listing
from rtpace.learners.saved import Saved
from rtpace.learners.screen.suspects import SLICE_ROWS, Screen, suspects
from rtpace.learners.stored import EPOCH, array_parts, restore, unpack_arrays

STATE_VERSION = 1
_GIVEN_AT_ONCE = 16_384

Slices = Callable[[int, int], Records]
"""Gives the samples from a start to a stop, in a learner's order. Where some were lost, there may be more or fewer."""


class Publisher:
    """Algorithm 2: samples in, snapshots out."""

    def __init__(self, task: Task, epoch: Epoch, stored: bytes = b"") -> None:
        self.task = task
        self.learner = epoch.recipe.learner(task)
        self.stored = b"" if epoch.recipe.is_bit_exact else stored
        """If the learner is not bit-exact: the policy that it last published or took up, packed."""
        restore(self.learner.take_up, self.stored)
        self.memory = Experience(task, epoch.recipe)
        """What later learners are built from."""
        self.includes: dict[Source, int] = {}
        self.update = False
        """The paper's update flag: the last snapshot is not the fixed point of the samples so far."""
        self.published = 0
        """The number of the last snapshot."""
        self.is_exact = True
        """False if it was `restored` with a learner that had to be built again."""
        self._first = self._unpublished_work = 0
        self._published_includes: dict[Source, int] = {}
        self._kept_given = 0
        self._kept_at_changes: list[int] = []
        """How many samples the learner had kept, each time that it was told to relearn."""
        self._enter(epoch)

    def _enter(self, epoch: Epoch) -> None:
        self.epoch, self.memory.recipe = epoch, epoch.recipe
        self._needs_memory = epoch.exploits or not epoch.recipe.remembers
        self._needs_series = self.learner.policy.new_recall() is not None
        self._unjudged = bytes([Fate.IDLE if self._needs_series else Fate.SPARE])
        """The mark of a sample that no learner has said anything of."""
        unkept = Fate.SPARE if epoch.recipe.automatic else Fate.IDLE  # the next tuning may have a use for it
        self._marks_of_kept = bytes([unkept, *[Fate.KEPT] * 255])

    @property
    def units(self) -> int:
        return self.learner.policy.size

    @property
    def processed(self) -> int:
        return self.memory.count

    @processed.setter
    def processed(self, count: int) -> None:
        """To allow for samples that were lost."""
        self.memory.count = count

    def ingest(self, records: Records) -> Flags:
        """Returns which samples are updating."""
        if self.epoch.exploits:
            self.count(records)
            return np.zeros(len(records), bool)
        updating, kept = self.learner.ingest(records), self.learner.kept
        self.count(records, None if kept is None else kept.tobytes().translate(self._marks_of_kept))
        self.update = self.update or True in updating.tobytes()
        return updating

    def sift(self, records: Records) -> tuple[Records, Flags]:
        """As `ingest`, but samples that had no effect are as if they had never come. Returns the others, numbered anew.

        That holds only under one recipe, so one that is yet to be tuned takes them all.
        """
        refused, recipe = self.learner.refused, self.epoch.recipe
        if self.epoch.exploits or recipe.automatic or self.learner.kept is None:
            return records, self.ingest(records)
        updating, kept = self.learner.ingest(records), self.learner.kept
        rows = np.flatnonzero(kept | (self.learner.refused > refused))  # since refusals are counted
        records = records.take(rows)
        for plant, boot in np.unique(records[["plant", "boot"]]).tolist():
            own = (records["plant"] == plant) & (records["boot"] == boot)
            records["sequence"][own] = self.includes.get((plant, boot), -1) + 1 + np.arange(np.count_nonzero(own))
        self.count(records, kept[rows].tobytes().translate(self._marks_of_kept))
        self.update = self.update or True in updating.tobytes()
        return records, updating[rows]

    def count(self, records: Records, marks: bytes | None = None) -> None:
        """And remember them."""
        if self._needs_memory:
            self.memory.add(records, marks or self._unjudged * len(records))
        else:
            self.memory.count += len(records)
        note_last_sequences(records, self.includes)

    def _give(self, held: Listing, left_out: Flags, changes: Iterable[int] = ()) -> Fates:
        """To a learner that is being built, which is told of each change on the way. Returns the samples' marks."""
        marks, given = np.full(len(left_out), self._unjudged[0], np.uint8), np.flatnonzero(~left_out)
        cuts = [int(np.count_nonzero(held.numbers[given] < change)) for change in changes if self.epoch.recipe.relearns]
        for part, (start, stop) in enumerate(pairwise([0, *cuts, len(given)])):
            if part:
                self.learner.relearn()
                self._kept_at_changes.append(self._kept_given)
            for first in range(start, stop, _GIVEN_AT_ONCE):
                rows = slice(first, min(first + _GIVEN_AT_ONCE, stop))
                self.learner.ingest(held.take(given[rows]))
                if (kept := self.learner.kept) is not None:
                    marks[given[rows]] = np.frombuffer(kept.tobytes().translate(self._marks_of_kept), np.uint8)
                    self._kept_given += int(np.count_nonzero(kept))
        return marks

    def _give_kept(self, kept_at_changes: list[int]) -> None:
        held = self.memory.listing()
        is_kept = (held.marks == Fate.KEPT) | (held.marks == Fate.DOUBTED)
        self._give(held._replace(numbers=is_kept.cumsum() - 1), ~is_kept, sorted(kept_at_changes))

    def legacy(self) -> "Legacy":
        learner = self.learner.state() if self.epoch.recipe.remembers else {}
        return Legacy(self.task, self.epoch, self.memory.copy(), dict(self.includes), learner, self.stored)

    def rebuilt(
        self, epoch: Epoch, stored: bytes = b"", replans: bool = False, task: Task | None = None
    ) -> "Publisher":
        """As `built`, from what this one remembers. `task` may have other settings."""
        return _solved(self.legacy().heir(epoch, stored, task), replans)

    def can_take(self, rebuilt: "Publisher") -> bool:
        """Whether `follow` would build the same now as was built from an earlier `legacy`."""
        return not rebuilt.epoch.recipe.is_bit_exact or rebuilt.memory.whole_from == self.memory.whole_from

    def revise(self, rebuilt: "Publisher") -> None:
        """Start the epoch of one that was built on the same samples. Publish next."""
        # A bit-exact learner may come back, so its memory must not depend on when the building began.
        if not (self.epoch.recipe.is_bit_exact and rebuilt.epoch.is_remembered and rebuilt._leaves_marks):
            self.memory = rebuilt.memory
        self.learner, self.stored, self.includes = rebuilt.learner, rebuilt.stored, rebuilt.includes
        self._kept_at_changes = rebuilt._kept_at_changes
        self._enter(rebuilt.epoch)
        self._first, self.update = self.published + 1, True

    @property
    def _leaves_marks(self) -> bool:
        return self.epoch.exploits and not self.epoch.recipe.is_bit_exact and self.learner.kept is None

    def follow(self, line: Publication, read: Slices) -> tuple[Snapshot, Publication]:
        """Repeat a journalled line, once the samples up to its `processed` are ingested. It never plans.

        What it returns equals the line if all is well. Raises an InputError for a stored policy that does not fit.
        """
        self.published = line.number - 1
        if epoch := line.epoch:
            if epoch.is_remembered:
                begun = self.legacy().heir(epoch)
            else:
                begun = _reading(self.task, epoch, line.processed, read, line.stored)
            self.revise(_solved(begun, replans=False, plans=epoch.recipe.is_bit_exact))
        if self.epoch.recipe.is_bit_exact:
            snapshot, ours = self.publish(line.work)
            return snapshot, ours._replace(epoch=line.epoch)
        restore(self.learner.take_up, line.stored)
        self.update, self._unpublished_work = not line.converged, line.work
        snapshot, ours = self._number(unpack_arrays(line.stored))
        self._note_due_plan()
        return snapshot, ours._replace(refused=line.refused, epoch=line.epoch)

    def _note_due_plan(self) -> None:
        """No later sample would be updating for a plan that is due already."""
        if not (self.epoch.recipe.is_bit_exact or self.epoch.exploits):
            self.update = self.update or not self.learner.work(0)[1]

    def state(self) -> State:
        """A copy. Publish first if a sample was updating since the last snapshot."""
        return {
            "version": STATE_VERSION,
            "epoch": EPOCH.dump_json(self.epoch).decode(),
            "arithmetic": self.epoch.recipe.arithmetic,
            "includes": _table_of(self.includes),
            "published_includes": _table_of(self._published_includes),
            "published": self.published,
            "first": self._first,
            "update": self.update,
            "unpublished_work": self._unpublished_work,
            "stored": self.stored,
            "memory": self.memory.state(),
            "kept_at_changes": None if self.learner.kept is None else np.array(self._kept_at_changes, np.int64),
            "learner": self.learner.state(),
        }

    @classmethod
    def restored(cls, task: Task, state: State) -> "Publisher":
        """Raises a ValueError if the state does not fit. Unless the result `is_exact`, it starts a new epoch."""
        saved, legacy = Saved(state), Legacy.restored(task, state)
        try:
            publisher = cls(task, epoch := legacy.epoch, legacy.stored)
        except InputError as error:
            raise ValueError(str(error)) from None
        publisher.memory, publisher.includes = legacy.memory, legacy.includes
        publisher._published_includes = _includes_of(saved, "published_includes")
        publisher.published, publisher._first = saved.count("published"), saved.count("first")
        publisher.update, publisher._unpublished_work = saved.flag("update"), saved.count("unpublished_work")
        own = saved.part("learner").state
        publisher.is_exact = bool(own) and saved.count("arithmetic") == epoch.recipe.arithmetic
        if publisher.is_exact or epoch.recipe.remembers:
            if saved.has("kept_at_changes"):
                publisher._give_kept(saved.array("kept_at_changes", np.int64, None)[:MAX_CHANGES].tolist())
            publisher.learner.restore(own)
            publisher._note_due_plan()
        if not publisher.is_exact:
            publisher.revise(publisher.rebuilt(epoch, publisher.stored))
        return publisher

    def publish(self, work_budget: int = UNTIL_CONVERGED) -> tuple[Snapshot, Publication]:
        """Work, and return what changed since the last snapshot."""
        return self._number(self._work(work_budget))

    def publish_news(self, work_budget: int) -> tuple[Snapshot, Publication] | None:
        """The same, but None for a slice of a plan that changed nothing, unless slices are replayed."""
        arrays = self._work(work_budget)
        is_news = arrays or not self.update or self._starts_epoch or self.epoch.recipe.is_bit_exact
        return self._number(arrays) if is_news else None

    @property
    def _starts_epoch(self) -> bool:
        return self._first > self.published

    def _work(self, budget: int) -> Arrays:
        learner, is_bit_exact = self.learner, self.epoch.recipe.is_bit_exact
        work, converged = learner.work(budget) if is_bit_exact or not self.epoch.exploits else (0, True)
        self._unpublished_work += work
        self.update, arrays = not converged, learner.changes()
        if not (is_bit_exact or arrays) and self._starts_epoch and self.units:  # what it took up is no change to it
            return Learner.changes(learner)
        return arrays

    def _number(self, arrays: Arrays) -> tuple[Snapshot, Publication]:
        epoch, converged, units = self.epoch if self._starts_epoch else None, not self.update, self.units
        work, self._unpublished_work = self._unpublished_work, 0
        self.published = number = self.published + 1
        self._published_includes = includes = dict(self.includes)
        snapshot = Snapshot(number, self._first, converged, includes, units, arrays, epoch)
        stored = b"" if self.epoch.recipe.is_bit_exact else b"".join(array_parts(arrays))
        self.stored = stored or self.stored
        refused, digest = self.learner.refused, snapshot.digest()
        return snapshot, Publication(number, self.processed, work, converged, units, refused, digest, epoch, stored)

    def whole_snapshot(self) -> Snapshot:
        """The last snapshot again, for a controller that has none. Publish first if a sample was updating since."""
        includes, arrays = self._published_includes, self.learner.policy.arrays()
        return Snapshot(self.published, self._first, not self.update, includes, self.units, arrays, self.epoch)


def _table_of(includes: dict[Source, int]) -> Ints:
    return np.array([(*source, sequence) for source, sequence in sorted(includes.items())], np.int64).reshape(-1, 3)


def _includes_of(saved: Saved, name: str) -> dict[Source, int]:
    table = saved.array(name, np.int64, None, 3)
    saved.check(name, (table >= (PRIOR_PLANT, 0, 0)).all() and (table[:, :2] < 2**31).all())
    return {(plant, boot): sequence for plant, boot, sequence in table.tolist()}


class _Begun(NamedTuple):
    """A learner that has its epoch's first samples, and has not worked yet."""

    publisher: Publisher
    take_the_rest: Callable[[], None]


def _solved(begun: _Begun, replans: bool, plans: bool = True) -> Publisher:
    if plans and (replans or not begun.publisher.stored):
        begun.publisher.learner.work(UNTIL_CONVERGED)  # the slow part of a revision, done before it is published
    begun.take_the_rest()
    return begun.publisher


@dataclass(frozen=True)
class Legacy:
    """What a publisher remembers. It shares nothing that changes with that one, so another thread can build on it."""

    task: Task
    epoch: Epoch
    memory: Experience
    includes: dict[Source, int]
    learner: State
    """If its recipe `remembers`. `memory` then matters only for what came while it was exploiting."""
    stored: bytes

    @classmethod
    def restored(cls, task: Task, state: State) -> "Legacy":
        """From a publisher's state, without the time and room that its learner takes. Raises a ValueError."""
        saved = Saved(state)
        saved.check("version", saved.count("version") == STATE_VERSION)
        epoch = EPOCH.validate_json(saved.text("epoch"))
        saved.check("epoch", not epoch.recipe.is_retired)
        memory = Experience(task, epoch.recipe)
        memory.restore(saved.part("memory"))
        learner = saved.part("learner").state if epoch.recipe.remembers else {}
        return cls(task, epoch, memory, _includes_of(saved, "includes"), learner, saved.packed("stored"))

    def built(self, epoch: Epoch, stored: bytes = b"", replans: bool = False) -> Publisher:
        return _solved(self.heir(epoch, stored), replans)

    def tuned(self, configured: Epoch) -> Epoch:
        """With what the configuration leaves open chosen from those of the samples that are not suspect."""
        memory = self.memory.copy()
        memory.recipe = configured.recipe
        return replace(configured, recipe=configured.recipe.tuned(self.task, memory.samples()[0]), samples=memory.count)

    def heir(self, epoch: Epoch, stored: bytes = b"", task: Task | None = None) -> _Begun:
        recipe, memory = epoch.recipe, self.memory.copy()
        inherits = bool(self.learner) and type(recipe) is type(self.epoch.recipe)
        epoch = replace(epoch, arithmetic=recipe.arithmetic, is_remembered=True)
        heir = Publisher(task or self.task, epoch, stored or (self.stored if inherits else b""))
        held, changes = memory.listing(), epoch.changes
        is_early, is_whole = held.numbers < epoch.samples, held.numbers >= memory.whole_from
        is_void = (held.marks == Fate.DOUBTED) | (held.numbers < epoch.forgotten)
        if inherits:
            heir.learner.restore(self.learner)
            restore(heir.learner.take_up, heir.stored)
            is_void |= held.numbers < self.epoch.samples
            changes = tuple(change for change in changes if change not in self.epoch.changes)
        if heir._needs_series:
            is_void |= ~is_whole
        left_out = is_void | ~is_early
        if not recipe.screens_samples:
            screened = is_early & is_whole
            left_out[screened] |= suspects(heir.task, recipe, held.take(np.flatnonzero(screened))).flags
        marks = heir._give(held, left_out, changes)

        def take_the_rest() -> None:
            if not epoch.exploits:
                marks[~is_early] = heir._give(held, is_void | is_early)[~is_early]
            if not heir._leaves_marks:
                marks[is_void] = Fate.IDLE
                memory.mark(marks)
            heir.memory, heir.includes = memory if heir._needs_memory else heir.memory, dict(self.includes)
            heir.memory.recipe, heir.processed = recipe, memory.count

        return _Begun(heir, take_the_rest)


def built(task: Task, epoch: Epoch, count: int, read: Slices, stored: bytes = b"", replans: bool = False) -> Publisher:
    """A new learner that has ingested `count` samples, each read once and in order.

    Of the first `epoch.samples`, it leaves out the suspects. The rest it takes as a running learner would.
    Given a `stored` policy, it holds just that one, unless it `replans` and finds that the samples have outgrown it.
    """
    return _solved(_reading(task, epoch, count, read, stored), replans)


def _reading(task: Task, epoch: Epoch, count: int, read: Slices, stored: bytes) -> _Begun:
    recipe, screen = epoch.recipe, Screen(task, epoch.recipe)
    publisher = Publisher(task, replace(epoch, arithmetic=recipe.arithmetic, is_remembered=False), stored)
    screened, left_out = min(epoch.samples, count), 0
    for start in range(0, screened, SLICE_ROWS):
        records = read(start, stop := min(start + SLICE_ROWS, screened))
        suspect = np.zeros(len(records), bool) if recipe.screens_samples else screen.judge(records).flags
        numbers = np.arange(stop - len(records), stop)
        is_void = numbers < (epoch.forgotten if 0 < epoch.forgotten <= count else -np.inf)
        changes = [change for change in epoch.changes if start < change <= stop]
        marks = publisher._give(
            Listing((records,), numbers, np.zeros(len(records), np.uint8)), suspect | is_void, changes
        )
        marks[is_void] = Fate.IDLE
        publisher.count(records, marks.tobytes())
        publisher.processed, left_out = stop, left_out + int(np.count_nonzero(suspect))
    if left_out and epoch.exploits and epoch.predates_screen:
        logging.getLogger("rtpace").warning(
            "this policy differs from the one that an earlier rtpace learned from the same run, because it leaves out "
            "suspect samples (%d). `rtpace score` names them",
            left_out,
        )

    def take_the_rest() -> None:
        for start in range(screened, count, SLICE_ROWS):
            publisher.ingest(read(start, stop := min(start + SLICE_ROWS, count)))
            publisher.processed = stop

    return _Begun(publisher, take_the_rest)


def built_on(task: Task, epoch: Epoch, steps: Records, order: Ints | None = None, stored: bytes = b"") -> Publisher:
    if order is None:
        return built(task, epoch, len(steps), lambda start, stop: steps[start:stop], stored)
    return built(task, epoch, len(order), lambda start, stop: steps[order[start:stop]], stored)


def learned_epoch(task: Task, explored: Epoch, samples: int) -> Epoch:
    """That of the learned policy: the best that the samples support, with no exploring."""
    recipe = explored.recipe.learned(task)
    return Epoch(recipe, samples, Phase.EXPLOITING, explored.arithmetic, changes=explored.changes)
