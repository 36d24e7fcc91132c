"""Keeps a journal within its limit: with a retention the oldest stretches give way, and without one the newest.

Either way a stretch goes only once nothing needs it. So a full journal still holds each step until it is delivered, or
until checkpoints and totals have it, and a kill then loses no more than at any other time.
"""

import functools
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from rtpace.config.schema.deployment import JournalSection
from rtpace.journal.store.costs import StepCosts
from rtpace.journal.store.file import SCORES, explaining_writes
from rtpace.journal.store.journal import Journal
from rtpace.journal.store.stretches import STRETCH_BYTES
from rtpace.journal.store.tally import Tally

FULL_SHARE = 0.9
"""Of the limit. The rest is for steps that are still needed."""
ROOM_SHARE = 0.8
"""A full journal has room again below this, or below `FULL_SHARE` when its writer starts."""
DISK_RESERVE_BYTES = 128 * 2**20
RETENTION_PARTS = 4
"""A stretch, and the time between two checkpoints, is at most this part of the retention."""

_LEAST_STRETCH_BYTES = 2**16

IsDoneWith = Callable[[Tally], bool]
"""Whether nothing needs the steps up to the end of a stretch any more."""


def stretch_bytes(settings: JournalSection, most: int = STRETCH_BYTES) -> int:
    return min(max(settings.max_bytes // 16, _LEAST_STRETCH_BYTES), most)


class Quota:
    """Its figures are as of the last `tend`, and any thread may read them."""

    def __init__(self, journal: Journal, settings: JournalSection) -> None:
        self._journal, self._settings = journal, settings
        journal.stretch_bytes = stretch_bytes(settings)
        self.is_overflowing = False
        """There is no room even for steps that are still needed."""
        self._was_full = False
        self._measure()

    def _measure(self) -> None:
        journal, limit = self._journal, self._settings.max_bytes
        with explaining_writes(journal.path.parent):
            free_bytes = shutil.disk_usage(journal.path.parent).free
        self.used_bytes, self.dropped = journal.used_bytes(), journal.dropped
        self._on_disk_bytes = free_bytes - DISK_RESERVE_BYTES
        is_levelling = self._settings.keep_s is not None and self.dropped.expired > 0
        fits = self._settings.keep_s is not None and self._on_disk_bytes + self.used_bytes > limit
        self.left_bytes = None if is_levelling or fits else self._left_bytes(FULL_SHARE)
        """Until it is full. None if a retention keeps it from filling."""
        slack = 0.95 if self.is_overflowing else 1
        ceiling_bytes = max(limit, self._lasting_bytes() + (1 - FULL_SHARE) * limit)
        is_over_limit = self.used_bytes >= ceiling_bytes - (1 - slack) * limit
        self.is_overflowing = is_over_limit or slack * free_bytes < DISK_RESERVE_BYTES / 4

    def _lasting_bytes(self) -> int:
        """Those that no delivery frees. After the limit was lowered they may exceed it, and learning must go on."""
        journal, passing_from = self._journal, self.dropped.passing_from
        if self._settings.keep_s is not None:
            return 0
        if passing_from is None or passing_from > journal.numbers[-1]:
            return self.used_bytes
        passing = set(self._passing())
        return sum(journal.stored_bytes(number) for number in journal.closed if number not in passing)

    def _passing(self) -> list[int]:
        """Not the newest, since a learner that has lost its last steps in a power cut asks for them again."""
        passing_from = self._journal.dropped.passing_from
        return [number for number in self._journal.closed[:-1] if passing_from and number >= passing_from]

    def _left_bytes(self, share: float) -> float:
        """A retention makes room under the limit, but none for whatever else fills the disk."""
        under_limit = share * self._settings.max_bytes - self.used_bytes
        on_disk = self._on_disk_bytes - (FULL_SHARE - share) * DISK_RESERVE_BYTES
        return min(on_disk, under_limit) if self._settings.keep_s is None else on_disk

    @property
    def is_full(self) -> bool:
        return self.dropped.passing_from is not None

    def tend(self, done_with: Callable[[], IsDoneWith]) -> None:
        """`done_with` is asked only if a stretch should go."""
        journal, keep_s = self._journal, self._settings.keep_s
        if keep_s is not None and journal.open_s >= keep_s / RETENTION_PARTS:
            journal.close_stretch()
        self._measure()
        self._was_full = self._left_bytes(ROOM_SHARE if self._was_full else FULL_SHARE) <= 0
        if self.is_full != self._was_full:
            passing_from = journal.numbers[-1] + 1 if self._was_full else None
            journal.append(replace(self.dropped, passing_from=passing_from).batch())
        asked_once = functools.cache(done_with)
        if keep_s is not None:
            self._drop(self._expired(keep_s), asked_once, has_expired=True)
        self._drop(self._passing(), asked_once, has_expired=False)
        self._measure()

    def _expired(self, keep_s: float) -> Iterator[int]:
        """One by one, since thousands may be waiting for a learner."""
        journal, excess_bytes = self._journal, self.used_bytes - FULL_SHARE * self._settings.max_bytes
        for number in journal.closed[:-1]:
            with journal.reading() as now:
                if excess_bytes <= 0 and now.running_s - journal.head(number).tally.running_s <= keep_s:
                    return
            yield number
            excess_bytes -= journal.stored_bytes(number)

    def _drop(self, numbers: Iterable[int], done_with: Callable[[], IsDoneWith], has_expired: bool) -> None:
        journal, dropped, gone, stop = self._journal, self._journal.dropped, [], 0
        for number in numbers:
            with journal.reading():
                head = journal.head(number)
            if not done_with()(head.tally):
                break
            gone.append(number)
            stop = head.tally.learners[0].mark.samples
            dropped.steps += head.steps
            if has_expired:
                dropped.expired += head.steps - head.prior_steps
            else:
                dropped.discarded += head.steps - head.prior_steps
        if gone:
            journal.drop(gone, dropped)
            before = [number for number in journal.closed if number < gone[0]]
            with journal.reading():
                start = journal.head(before[-1]).tally.learners[0].mark.samples if before else 0
            StepCosts(journal.path.with_name(SCORES)).remove(start, stop)
