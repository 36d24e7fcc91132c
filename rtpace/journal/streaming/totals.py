"""A run's totals, kept up with its journal, and its diagnosis."""

import contextlib
import copy
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rtpace.config.header import Header
from rtpace.core.arrays import Flags, Ints, Records, State
from rtpace.core.errors import RtpaceError
from rtpace.core.learner import Recipe
from rtpace.core.samples import PRIOR_PLANT
from rtpace.core.snapshot import last_explored
from rtpace.host.progress import Meter
from rtpace.journal.checkpoints import TOTALS
from rtpace.journal.store.file import CHECKPOINTS
from rtpace.journal.store.journal import Journal
from rtpace.journal.store.tally import Mark
from rtpace.journal.streaming.keeping import Keeper
from rtpace.journal.streaming.walk import Walk, is_controllers
from rtpace.learners.screen.suspects import SLICE_ROWS, Screen
from rtpace.measure.diagnosis import Exploration, diagnose
from rtpace.measure.finding import Finding
from rtpace.measure.phases import Settling
from rtpace.measure.totals.marked import Marked
from rtpace.measure.totals.signs import BadReadings
from rtpace.measure.totals.whole import RunTotals

VERSION = 1
"""Every later rtpace must read every earlier version."""

WINDOW_BYTES = 8 * 2**20
LEAST_WINDOW_STEPS = 8192
"""The screen and the diagnosis look at a window of steps at a time."""

_STEPS_BEFORE, _STEPS_AFTER = 4096, 64
"""The screen judges steps by those around them."""


class _Window(NamedTuple):
    steps: Records
    positions: Ints


def explored_recipe(journal: Journal) -> Recipe:
    return last_explored(journal.epochs(0, as_configured=False)).recipe


class KeptTotals:
    def __init__(self, header: Header) -> None:
        self.walk, self.totals = Walk(header), RunTotals(header)
        self._window_steps = int(np.clip(WINDOW_BYTES // header.layout.dtype.itemsize, LEAST_WINDOW_STEPS, SLICE_ROWS))
        self._held: deque[_Window] = deque()
        self._held_from = self._end = 0
        """The newest steps stay in memory, between these positions."""
        self._saved_marks = self.walk.marks

    @classmethod
    def of(cls, journal: Journal) -> "KeptTotals":
        """From the newest sound save, or else from the start."""

        def restored(state: State) -> "KeptTotals":
            kept = cls(journal.header)
            kept.walk.restore(state["walk"])
            kept.totals.restore(state["totals"])
            kept._saved_marks = kept.walk.marks
            kept._held_from = kept._end = kept.walk.marks[0].samples
            return kept

        return Keeper(journal, TOTALS, VERSION, CHECKPOINTS).newest(restored) or cls(journal.header)

    @property
    def has_missed(self) -> bool:
        """Whether steps went before it came to them."""
        return self.totals.steps + self.totals.prior_samples < self._end

    def meter(self, journal: Journal) -> Meter:
        return Meter("counting", sum(journal.step_counts().values()) - self._end)

    def follow(self, journal: Journal) -> Iterator[int]:
        """Goes on as far as the learners have come, and yields how many steps each part had."""
        return self._add(journal, self.walk.settled(journal))

    def save(self, journal: Journal) -> None:
        """If there is news. Once two saves have passed a stretch, it may be deleted."""
        if self.walk.marks == self._saved_marks:
            return
        if journal.header.config.journal.keep_s is not None or journal.tally.dropped.passing_from is not None:
            self._screen(journal, self.totals.bad_readings, self._end - _STEPS_AFTER)
        state = {"walk": self.walk.state(), "totals": self.totals.state()}
        Keeper(journal, TOTALS, VERSION, CHECKPOINTS).write(self.walk.marks, state, kept=2)
        self._saved_marks = self.walk.marks

    def finish(self, journal: Journal) -> None:
        """As if the run ended here. It can then neither go on nor be saved."""
        meter = self.meter(journal)
        for count in self._add(journal, self.walk.to_the_end(journal)):
            meter.add(count)
        for intervals in self.walk.censored():
            self.totals.add_censored(intervals)

    def _add(self, journal: Journal, parts: Iterable[Marked]) -> Iterator[int]:
        bad = self.totals.bad_readings
        for marked in parts:
            self.totals.add(marked)
            if len(marked.steps) and (first := int(marked.positions[0])) >= 0:
                if first > self._end:  # a hole
                    self._screen(journal, bad, self._end)
                    bad.until = first
                self._held.append(_Window(marked.steps, marked.positions))
                self._end = first + len(marked.steps)
                while self._end - bad.until >= self._window_steps + _STEPS_AFTER:
                    self._screen(journal, bad, bad.until + self._window_steps)
                while self._held[0].positions[-1] < self._end - self._window_steps - _STEPS_BEFORE - _STEPS_AFTER:
                    self._held_from = int(self._held.popleft().positions[-1]) + 1
            yield len(marked.steps)

    def _window(self, journal: Journal, start: int, stop: int) -> _Window:
        """Those that are stored or held, between these positions."""
        start, parts = max(start, 0), list[_Window]()
        if start < (stored_until := min(stop, self._held_from)):
            for part in journal.slices(0, Mark(start, journal.position(0).snapshots), waiting=False):
                if part.mark:
                    count = min(max(stored_until - part.first, 0), len(part.steps))
                    parts.append(_Window(part.steps[:count], part.first + np.arange(count)))
                    if part.mark.samples >= stored_until:
                        break
        for steps, positions in self._held:
            own = slice(*np.searchsorted(positions, [start, stop]))
            parts.append(_Window(steps[own], positions[own]))
        steps = self.totals.header.layout.joined(part.steps for part in parts)
        return _Window(steps, np.concatenate([np.zeros(0, np.int64), *(part.positions for part in parts)]))

    def _screen(self, journal: Journal, bad: BadReadings, stop: int) -> None:
        if stop > bad.until:
            self._judged(journal, self._window(journal, bad.until - _STEPS_BEFORE, stop + _STEPS_AFTER), bad, stop)

    def _judged(self, journal: Journal, window: _Window, bad: BadReadings, stop: int) -> Flags:
        """Which are suspect. What is new to `bad`, up to the position `stop`, is added to it."""
        found = Screen(self.totals.header.task, explored_recipe(journal)).judge(window.steps)
        bad.add(window.steps, found, (bad.until <= window.positions) & (window.positions < stop))
        bad.until = stop
        return found.flags

    def findings(self, journal: Journal) -> list[Finding]:
        bad, until, size = copy.deepcopy(self.totals.bad_readings), self.totals.signs.explored_until, self._window_steps
        newest = window = self._window(journal, min(self._end - size, bad.until - _STEPS_BEFORE), self._end)
        suspect = self._judged(journal, newest, bad, self._end)
        if size < self._end != until:
            window = self._window(journal, until - size, until)
            suspect = self._judged(journal, window, bad, self._end)
        explored = (window.steps["plant"] != PRIOR_PLANT) & ~self.walk.exploiting(window.steps)
        last = journal.epochs(0, as_configured=False)[-1]
        samples = last.samples if last.exploits else self.walk.marks[0].samples
        exploration = Exploration(window.steps, explored, suspect, samples)
        return diagnose(self.totals, explored_recipe(journal), bad, newest.steps, exploration)


def _caught_up(journal: Journal) -> KeptTotals:
    kept = KeptTotals.of(journal)
    meter = kept.meter(journal)
    for count in kept.follow(journal):
        meter.add(count)
    return kept


def keep_totals(run: Path) -> None:
    """Bring a learner's saved totals up to its journal's present marks. It opens its own reader."""
    with Journal(run) as journal, journal.still():
        if not is_controllers(journal):
            _caught_up(journal).save(journal)


def settling_of(journal: Journal) -> Settling:
    """As of the last step that the learners have processed."""
    with journal.still():
        return _caught_up(journal).totals.settling


def whole_totals(journal: Journal) -> KeptTotals:
    """Of the run as it stands. Call it inside `journal.still()`."""
    kept = _caught_up(journal)
    with contextlib.suppress(RtpaceError):  # a folder that cannot be written to only costs time
        kept.save(journal)
    kept.finish(journal)
    return kept
