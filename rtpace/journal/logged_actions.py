"""Takes a journal's decisions again, snapshot by snapshot, with a few steps of each plant in memory."""

import heapq
from bisect import bisect_right
from collections.abc import Mapping
from typing import Any

import numpy as np

from rtpace.config.outputs import agree
from rtpace.core.errors import RtpaceError
from rtpace.core.goal.recall import RECALL_STEPS
from rtpace.core.policy import questions
from rtpace.core.samples import PRIOR_PLANT, Chooser, Source
from rtpace.core.snapshot import HeldPolicy
from rtpace.journal.store.journal import SLICE_STEPS, Journal


def step_name(step: Any) -> str:
    return f"plant {step['plant']}, episode {step['episode']}, step {step['step']}"


class _Cursor:
    """On a source's next step that the policy chose. Its snapshots only rise."""

    def __init__(self, journal: Journal, source: Source, start: int, at_once: int) -> None:
        self._journal, self._source, self._start, self._at_once = journal, source, start, at_once
        self.rows: list[int] = []
        self.snapshots: list[int] = []
        self.place = 0

    def fill(self) -> bool:
        """False at its end."""
        while self.place == len(self.rows):
            fresh = self._journal.source_steps(self._source, self._start, self._at_once)
            if not len(fresh):
                self.let_go()
                return False
            self.steps, self._start = fresh, int(fresh["sequence"][-1]) + 1
            rows = np.flatnonzero(fresh["chooser"] == Chooser.POLICY)
            self.rows, self.snapshots, self.place = rows.tolist(), fresh["snapshot"][rows].tolist(), 0
        return True

    def let_go(self) -> None:
        """Until its turn comes."""
        if self.place < len(self.rows):
            self._start = int(self.steps["sequence"][self.rows[self.place]])
        self.steps, self.rows, self.snapshots, self.place = np.empty(0), [], [], 0

    def take(self, snapshot: int) -> list[int]:
        """Its next rows on this snapshot."""
        stop = bisect_right(self.snapshots, snapshot, self.place)
        if self.snapshots[self.place : stop].count(snapshot) != stop - self.place or stop == self.place:
            stop = next(at for at, one in enumerate([*self.snapshots, -1]) if at >= self.place and one != snapshot)
        rows, self.place = self.rows[self.place : stop], stop
        return rows

    def with_past(self, rows: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """The steps that a policy looks back on too, and those of the rows that have all of theirs stored."""
        first, last = self.steps["sequence"][[rows[0], rows[-1]]].tolist()
        start = max(first - RECALL_STEPS, 0)
        steps = self._journal.source_steps(self._source, start, last + 1 - start)
        places = np.searchsorted(steps["sequence"], wanted := self.steps["sequence"][rows])
        reach = np.minimum(wanted, RECALL_STEPS)
        return steps, places[(places >= reach) & (steps["sequence"][(places - reach).clip(min=0)] == wanted - reach)]


class LoggedActions:
    """Those of one learner's plants, beyond so many steps of each source. Show it the snapshots in turn."""

    def __init__(self, journal: Journal, learner: int, counts: Mapping[Source, int]) -> None:
        self.checked = self.unchecked = 0
        self._header, self._end = journal.header, journal.position(learner).snapshots
        self._is_whole = not journal.has_holes
        self._shown = -1
        sources = [
            one for one in journal.step_counts() if one[0] != PRIOR_PLANT and self._header.learner_of(one[0]) == learner
        ]
        at_once = SLICE_STEPS // max(len({plant for plant, _ in sources}), 1) + 1
        self._waiting: list[tuple[int, Source, _Cursor]] = []
        for source in sorted(sources, key=lambda source: source[1]):
            if (cursor := _Cursor(journal, source, counts.get(source, 0), at_once)).fill():
                heapq.heappush(self._waiting, (cursor.snapshots[0], source, cursor))
                cursor.let_go()

    def check(self, held: HeldPolicy) -> None:
        """The steps on earlier snapshots that were not shown count as unchecked."""
        self._go_to(held.snapshot, held)
        self._shown = held.snapshot

    def finish(self) -> None:
        self._go_to(self._end if self._is_whole else 2**63, None)
        if self._waiting:
            number, _, cursor = self._waiting[0]
            cursor.fill()
            raise RtpaceError(f"{self._next_name(cursor)} used snapshot {number}, which was never published")

    @staticmethod
    def _next_name(cursor: _Cursor) -> str:
        return step_name(cursor.steps[cursor.rows[cursor.place]])

    def _go_to(self, last: int, held: HeldPolicy | None) -> None:
        while self._waiting and self._waiting[0][0] <= last:
            number, source, cursor = heapq.heappop(self._waiting)
            cursor.fill()
            if number < 0 or (number <= self._shown and self._is_whole):
                why = "which was never published" if number < 0 else "after a later one"
                raise RtpaceError(f"{self._next_name(cursor)} used snapshot {number}, {why}")
            rows = cursor.take(number)
            checked = self._decide(held, cursor, rows) if held and number == last else 0
            self.checked, self.unchecked = self.checked + checked, self.unchecked + len(rows) - checked
            if cursor.fill():
                heapq.heappush(self._waiting, (cursor.snapshots[cursor.place], source, cursor))

    def _decide(self, held: HeldPolicy, cursor: _Cursor, own: list[int]) -> int:
        """Returns how many could be."""
        header, decide = self._header, held.policy.decide
        steps, rows = (cursor.steps, np.array(own)) if held.policy.new_recall() is None else cursor.with_past(own)
        rounded = header.spec.box if header.config.device else None  # a device's samples have what it reported
        asked = questions(held.policy, header.layout, header.seed, steps, rows)
        for row, logged, question in zip(rows.tolist(), header.layout.actions(steps[rows]), asked, strict=True):
            if (action := decide(*question)) != logged and not (rounded and agree(rounded, action, logged)):
                name = step_name(steps[row])
                raise RtpaceError(f"{name} logged action {logged}, but snapshot {held.snapshot} gives {action}")
        return len(rows)
