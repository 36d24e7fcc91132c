"""Keeps a journal within its limit: with a retention the oldest stretches give way, and without one the newest.

Either way a stretch goes only once nothing needs it. So a full journal still holds each step until it is delivered, or
until checkpoints and totals have it, and a kill then loses no more than at any other time.
"""

import shutil
from collections.abc import Callable
from dataclasses import replace

from rtpace.config.schema.deployment import JournalSection
from rtpace.journal.store.costs import StepCosts
from rtpace.journal.store.file import SCORES, explaining_writes
from rtpace.journal.store.journal import Journal
from rtpace.journal.store.stretches import STRETCH_BYTES
from rtpace.journal.store.tally import Dropped, Tally

FULL_SHARE = 0.9
"""Of the limit. The rest is for steps that are still needed."""
ROOM_SHARE = 0.8
DISK_RESERVE_BYTES = 128 * 2**20
RETENTION_PARTS = 4
"""A stretch, and the time between two checkpoints, is at most this part of the retention."""

_LEAST_STRETCH_BYTES = 2**16

IsDoneWith = Callable[[Tally], bool]
"""Whether nothing needs the steps up to the end of a stretch any more."""


def stretch_bytes(settings: JournalSection) -> int:
    return min(max(settings.max_bytes // 16, _LEAST_STRETCH_BYTES), STRETCH_BYTES)


class Quota:
    """Its figures are as of the last `tend`, and any thread may read them."""

    def __init__(self, journal: Journal, settings: JournalSection) -> None:
        self._journal, self._settings = journal, settings
        journal.stretch_bytes = stretch_bytes(settings)
        self.is_overflowing = False
        """There is no room even for steps that are still needed."""
        self._measure()

    def _measure(self) -> None:
        journal, limit = self._journal, self._settings.max_bytes
        with explaining_writes(journal.path.parent):
            free_bytes = shutil.disk_usage(journal.path.parent).free
        self.used_bytes, self.dropped = journal.used_bytes(), journal.tally.dropped
        self._on_disk_bytes = free_bytes - DISK_RESERVE_BYTES
        is_levelling = self._settings.keep_s is not None and self.dropped.expired > 0
        fits = self._settings.keep_s is not None and self._on_disk_bytes + self.used_bytes > limit
        self.left_bytes = None if is_levelling or fits else self._left_bytes(FULL_SHARE)
        """Until it is full. None if a retention keeps it from filling."""
        slack = 0.95 if self.is_overflowing else 1
        self.is_overflowing = self.used_bytes >= slack * limit or slack * free_bytes < DISK_RESERVE_BYTES / 4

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
        if self.is_full != (self._left_bytes(ROOM_SHARE if self.is_full else FULL_SHARE) <= 0):
            journal.append(
                replace(self.dropped, passing_from=None if self.is_full else journal.numbers[-1] + 1).batch()
            )
        dropped = journal.tally.dropped
        # A learner that has lost its newest steps in a power cut asks for them again.
        passing = [n for n in journal.closed[:-1] if n >= dropped.passing_from] if dropped.passing_from else []
        expired = self._expired()
        if passing or expired:
            is_done_with = done_with()
            self._drop(expired, is_done_with, has_expired=True)
            self._drop([number for number in passing if number not in expired], is_done_with, has_expired=False)
        self._measure()

    def _expired(self) -> list[int]:
        journal, keep_s, expired = self._journal, self._settings.keep_s, list[int]()
        excess_bytes = self.used_bytes - FULL_SHARE * self._settings.max_bytes
        for number in journal.closed[:-1] if keep_s is not None else ():
            with journal.reading() as now:
                if excess_bytes <= 0 and now.running_s - journal.head(number).tally.running_s <= (keep_s or 0):
                    break
            expired.append(number)
            excess_bytes -= journal.stored_bytes(number)
        return expired

    def _drop(self, numbers: list[int], is_done_with: IsDoneWith, has_expired: bool) -> None:
        journal, dropped, gone = self._journal, self._journal.tally.dropped, []
        for number in numbers:
            with journal.reading():
                head = journal.head(number)
            if not is_done_with(head.tally):
                break
            gone.append(head)
            _count(dropped, head.steps, head.steps - head.prior_steps, has_expired)
        if gone:
            journal.drop([head.number for head in gone], dropped)
            before = [number for number in journal.closed if number < gone[0].number]
            with journal.reading():
                start = journal.head(before[-1]).tally.learners[0].mark.samples if before else 0
            StepCosts(journal.path.with_name(SCORES)).remove(start, gone[-1].tally.learners[0].mark.samples)


def _count(dropped: Dropped, steps: int, own_steps: int, has_expired: bool) -> None:
    dropped.steps += steps
    if has_expired:
        dropped.expired += own_steps
    else:
        dropped.discarded += own_steps
