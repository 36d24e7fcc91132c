"""Samples that stand for all so far: the newest whole, and of the older ones those that are sound and of use.

What is held depends on the samples' order and their marks, and not on how they were batched, nor on the processor.
"""

import copy
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rtpace.core.arrays import Flags, Ints, Records, State
from rtpace.core.learner import Recipe, Task
from rtpace.learners.saved import Saved
from rtpace.learners.screen.suspects import suspects

RECENT_SAMPLES = 16_384
"""From so many to twice as many are held whole, since the screen needs unbroken series."""
OLDER_SAMPLES = 32_768
"""Of the spare ones."""
LEVELS = 8
"""Of each input, in judging where samples are crowded."""
_TIMINGS = ("time_ns", "lateness_ns", "decide_ns")

Fates = NDArray[np.uint8]


class Fate(IntEnum):
    """What becomes of a sample once it is old. States hold these numbers."""

    IDLE = 0
    """It had no effect on the learner, and is let go."""
    KEPT = 1
    """The learner is made of it, so it stays."""
    SPARE = 2
    """It stays if it is sound, until its place is crowded."""
    DOUBTED = 3
    """It was kept, and then found suspect. No later learner gets it."""


class Held(NamedTuple):
    records: Records
    numbers: Ints
    marks: Fates

    def only(self, flags: Flags) -> "Held":
        """Records move as plain bytes, which is many times quicker, and copies their padding."""
        kind = self.records.dtype
        return Held(self.records.view(f"V{kind.itemsize}")[flags].view(kind), self.numbers[flags], self.marks[flags])

    def copy(self) -> "Held":
        return self.only(np.ones(len(self.marks), bool))

    def followed_by(self, later: "Held") -> "Held":
        kind = self.records.dtype
        records = np.concatenate([one.records.view(f"V{kind.itemsize}") for one in (self, later)]).view(kind)
        return Held(records, np.append(self.numbers, later.numbers), np.append(self.marks, later.marks))


class Listing(NamedTuple):
    """Samples that lie in several arrays, one after another."""

    parts: tuple[Records, ...]
    numbers: Ints
    marks: Fates

    def take(self, rows: Ints) -> Records:
        """The rows rise."""
        kind, starts = self.parts[0].dtype, np.cumsum([0, *map(len, self.parts)])
        own = np.split(rows, np.searchsorted(rows, starts[1:-1]))
        taken = [part.take(its - start) for part, its, start in zip(self.parts, own, starts[:-1], strict=True)]
        records: Records = np.concatenate([part.view(f"V{kind.itemsize}") for part in taken]).view(kind)
        return records


class Experience:
    """A sample's number is its place among all that were counted."""

    def __init__(self, task: Task, recipe: Recipe) -> None:
        self.count = 0
        self.first = 0
        """Samples before this one are of a plant that has changed since, and are forgotten."""
        self.recipe = recipe
        """As whose the screen looks at states."""
        self._task = task
        self._recent_marks = bytearray()
        self._hold_recent(task.layout.records(b""))
        self._older = self.newest(0)
        self._room: Records | None = None
        """The older records are its start, so that more can follow them without a copy."""

    def _hold_recent(self, records: Records) -> None:
        """In room for all, which is used again and again: fresh pages cost more than the screen does."""
        self._recent = np.empty(2 * RECENT_SAMPLES, self._task.layout.dtype)
        self._recent_bytes = self._recent.view(np.uint8).data
        self._recent_bytes[: records.nbytes] = records.tobytes()

    def __len__(self) -> int:
        return len(self._older.marks) + len(self._recent_marks)

    @property
    def whole_from(self) -> int:
        """The number of the first of the recent samples."""
        return self.count - len(self._recent_marks)

    @property
    def newest_doubted(self) -> int:
        return int(self._older.numbers.max(initial=-1, where=self._older.marks == Fate.DOUBTED))

    def add(self, records: Records, marks: bytes | None = None) -> None:
        """By default they are spare."""
        marks = bytes([Fate.SPARE]) * len(records) if marks is None else marks
        packed: bytes | memoryview = records.tobytes()
        while (room := 2 * RECENT_SAMPLES - len(self._recent_marks)) <= len(marks):
            packed, cut = memoryview(packed), room * records.itemsize
            self._append(packed[:cut], marks[:room])
            self._retire()
            packed, marks = packed[cut:], marks[room:]
        self._append(packed, marks)

    def _append(self, packed: bytes | memoryview, marks: bytes) -> None:
        start = len(self._recent_marks) * self._recent.itemsize
        self._recent_bytes[start : start + len(packed)] = packed
        self._recent_marks += marks
        self.count += len(marks)

    def newest(self, count: int) -> Held:
        """No more than the recent ones."""
        return self.peek(count).copy()

    def peek(self, count: int) -> Held:
        """The same, but the records are no copy, and the next `add` may change them."""
        start = max(len(self._recent_marks) - count, 0)
        records = self._recent[start : len(self._recent_marks)]
        marks = np.frombuffer(self._recent_marks[start:], np.uint8)
        return Held(records, np.arange(self.count - len(marks), self.count), marks)

    def listing(self) -> "Listing":
        """All that it holds, in their order, until the next `add`."""
        older, recent = self._older, self.peek(2 * RECENT_SAMPLES)
        numbers, marks = np.append(older.numbers, recent.numbers), np.append(older.marks, recent.marks)
        return Listing((older.records, recent.records), numbers, marks)

    def samples(self) -> tuple[Records, Ints]:
        """The sound ones, with their numbers."""
        recent, older = self.peek(2 * RECENT_SAMPLES), self._older
        sound = recent.only(~suspects(self._task, self.recipe, recent.records).flags)
        held = older.only(older.marks != Fate.DOUBTED).followed_by(sound)
        return held.only(held.numbers >= self.first)[:2]

    def mark(self, marks: Fates) -> None:
        """New ones for all in its `listing`."""
        old = len(self._older.marks)
        self._older = self._older._replace(marks=marks[:old])
        if not (stays := marks[:old] != Fate.IDLE).all():
            self._older = self._older.only(stays)
        self._recent_marks = bytearray(marks[old:].tobytes())

    def copy(self) -> Self:
        """The older samples are never changed in place."""
        twin = copy.copy(self)
        twin._recent_marks, twin._room = self._recent_marks.copy(), None
        twin._hold_recent(self._recent[: len(self._recent_marks)])
        return twin

    def state(self) -> State:
        recent = self.newest(2 * RECENT_SAMPLES)
        return {
            "count": self.count,
            "older": self._older._asdict(),
            "recent": {"records": recent.records, "marks": recent.marks},
        }

    def restore(self, saved: Saved) -> None:
        older, recent = saved.part("older"), saved.part("recent")
        old, new = (part.records("records", self._task) for part in (older, recent))
        old_marks, marks = older.array("marks", np.uint8, len(old)), recent.array("marks", np.uint8, len(new))
        saved.check("marks", len(new) < 2 * RECENT_SAMPLES and np.append(old_marks, marks).max(initial=0) <= max(Fate))
        self.count, self._older = saved.count("count"), Held(old, older.array("numbers", np.int64, len(old)), old_marks)
        self._recent_marks = bytearray(marks.tobytes())
        self._hold_recent(new)

    def _retire(self) -> None:
        """The older half of the recent samples is screened together with the newer."""
        if self._recent_marks.count(Fate.IDLE, 0, RECENT_SAMPLES) < RECENT_SAMPLES:
            recent = self.peek(2 * RECENT_SAMPLES)
            suspect, marks = suspects(self._task, self.recipe, recent.records).flags, recent.marks
            marks[suspect] = np.where(marks[suspect] == Fate.KEPT, Fate.DOUBTED, Fate.IDLE)
            marks[RECENT_SAMPLES:] = Fate.IDLE
            retired = recent.only(marks != Fate.IDLE)
            for name in _TIMINGS:  # which no learner reads, and no state could compress
                retired.records[name] = 0
            self._older = self._thinned(self._older_with(retired))
        half = len(self._recent_bytes) // 2
        self._recent_bytes[:half] = self._recent_bytes[half:]
        del self._recent_marks[:RECENT_SAMPLES]

    def _older_with(self, later: Held) -> Held:
        (records, numbers, marks), whole = self._older, f"V{later.records.itemsize}"
        count = len(records) + len(later.records)
        if self._room is None or records.base is not self._room or count > len(self._room):
            self._room = np.empty(2 * count, records.dtype)
            self._room.view(whole)[: len(records)] = records.view(whole)
        self._room.view(whole)[len(records) : count] = later.records.view(whole)
        return Held(self._room[:count], np.append(numbers, later.numbers), np.append(marks, later.marks))

    def _thinned(self, older: Held) -> Held:
        stays = (older.marks != Fate.SPARE) | (older.numbers >= self.first)
        if np.count_nonzero(is_spare := stays & (older.marks == Fate.SPARE)) > OLDER_SAMPLES:
            stays[is_spare] = _least_crowded(self._task, older.only(is_spare))
        return older if stays.all() else older.only(stays)


def _least_crowded(task: Task, spare: Held) -> Flags:
    """Crowded places give way, and the oldest samples there first, so a week at the goal erases no way to it."""
    levels = task.layout.inputs(spare.records)
    if task.spec.states is None:
        halves = levels / 2 - levels.min(axis=0) / 2
        levels = np.floor(halves / np.where(halves.any(axis=0), halves.max(axis=0), 1) * LEVELS)
    places = spare.records["action"].astype(np.uint64)
    for column in np.ascontiguousarray(levels.T).view(np.uint64):
        places = _mixed(_mixed(places) ^ column)
    order = len(places) - 1 - np.argsort(places[::-1], kind="stable")
    newer = np.empty(len(order), np.int64)
    newer[order] = np.arange(len(order)) - np.searchsorted(places[order], places[order])
    kept = np.zeros(len(order), bool)
    kept[np.lexsort((_mixed(spare.numbers.astype(np.uint64)), newer))[:OLDER_SAMPLES]] = True
    return kept


def _mixed(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """A hash, since NumPy's generators may give other numbers in another version."""
    words = (words ^ (words >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return words ^ (words >> np.uint64(29))
