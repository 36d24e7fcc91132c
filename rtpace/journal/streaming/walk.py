"""A journal's steps in the first learner's order, each marked by the learner that serves its plant."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from rtpace.config.header import Header
from rtpace.core.arrays import Flags, Ints, Records, State
from rtpace.core.errors import InputError
from rtpace.core.samples import PRIOR_PLANT, Source
from rtpace.core.snapshot import UNPUBLISHED, Publication
from rtpace.journal.store.frames import source_keys
from rtpace.journal.store.journal import Journal, Slice
from rtpace.journal.store.tally import Mark, Tally
from rtpace.learners.stored import EPOCH
from rtpace.measure.delay import DelayCounter, Intervals, StepDelays
from rtpace.measure.tce.ahead import Rows, chosen, stacked
from rtpace.measure.totals.marked import UNKNOWN, Marked

MAX_SKEW = 32_768
"""Between a step's positions in two learners' orders. With more, its delay is not known."""
MAX_SWITCHES = 1024
"""Of phase, that are remembered."""

_FIGURES = Publication._fields[:7]


def is_controllers(journal: Journal) -> bool:
    """Such a journal holds nothing of what the learner did."""
    return bool(journal.fact("role") == "controller")


def check_is_learners(journal: Journal) -> None:
    if is_controllers(journal):
        raise InputError(f"{journal.path.parent} is a controller's folder, which has only steps: name the learner's")


def sources_in(steps: Records) -> tuple[list[Source], Ints]:
    """Those that there are, and which of them each step has."""
    _, firsts, places = np.unique(source_keys(steps), return_index=True, return_inverse=True)
    return steps[["plant", "boot"]][firsts].tolist(), places


class _Side:
    """Follows one learner."""

    def __init__(self, header: Header, index: int) -> None:
        self._header, self.index = header, index
        self.mark, self.last, self.delays = Mark(), UNPUBLISHED, DelayCounter()
        self.processed = 0
        """Of the plants' own steps."""
        self.unplaced: dict[Source, int] = {}
        """The sequence number after the last step that came with no place."""
        self.switches = [(0, False)]
        """From which snapshot on it has exploited, or explored again."""
        self._units = 0

    def start_at(self, journal: Journal, tally: Tally) -> None:
        own = tally.learners[self.index]
        self.mark, self.delays = own.mark, DelayCounter(own.mark.snapshots)
        lines = journal.publications(self.index, own.mark.snapshots - 1, own.mark.snapshots)
        self.last = lines[0] if lines else UNPUBLISHED._replace(number=own.mark.snapshots, units=UNKNOWN)
        self.switches += [(number, EPOCH.validate_json(text).exploits) for number, text in own.epochs]
        self._units = self.last.units

    def exploiting(self, steps: Records) -> Flags:
        starts, frozen = map(np.array, zip(*self.switches, strict=True))
        if not frozen.any():
            return np.zeros(len(steps), bool)
        flags: Flags = frozen[(np.searchsorted(starts, steps["snapshot"], "right") - 1).clip(min=0)]
        return flags & self._header.serves(self.index, steps)

    def take(self, part: Slice, tally: Tally) -> Marked:
        lines = part.lines
        marked = Marked.bare(self.unseen(part.steps)) if part.first < 0 else self._placed(part, tally)
        for number, epoch in ((line.number, line.epoch) for line in lines if line.epoch):
            if epoch.exploits != self.switches[-1][1]:
                self.switches = [*self.switches, (number, epoch.exploits)][-MAX_SWITCHES:]
        if part.mark or part.first < 0:
            self.processed += int(np.count_nonzero(marked.steps["plant"] != PRIOR_PLANT))
        self.mark, self.last = part.mark or self.mark, lines[-1] if lines else self.last
        return replace(marked, exploiting=self.exploiting(marked.steps))

    def _placed(self, part: Slice, tally: Tally) -> Marked:
        steps, marked = part.steps, Marked.bare(part.steps, part.first)
        if part.mark and part.first > self.mark.samples:
            self._units = UNKNOWN
        figures = [(self.last.number, 0, self._units), *((one.number, one.processed, one.units) for one in part.lines)]
        numbers, processed, units = np.array(figures, np.int64).T
        following = np.append(numbers[1:], numbers[-1] + 1)[np.searchsorted(processed[1:], marked.positions, "right")]
        served, self._units = self._header.serves(self.index, steps), int(units[-1])
        if not part.mark:  # those that a later boot overtook will never be processed, and have no place
            newest_boots, (sources, places) = dict(sorted(tally.learners[self.index].counts)), sources_in(steps)
            served &= np.array([boot >= newest_boots.get(plant, 0) for plant, boot in sources])[places]
        delays, closed, rows = self.delays.add(steps, served, following * part.updating)
        return replace(
            marked,
            updating=part.updating,
            units=units[np.searchsorted(processed[1:], marked.positions + 1, "right")],
            is_known=served & (part.mark is not None),
            delays=delays,
            closed=[(closed, steps.take(rows))],
            lines=part.lines,
        )

    def unseen(self, steps: Records) -> Records:
        """Steps with no place come without a mark, and so may come again."""
        sources, places = sources_in(steps)
        ends = np.zeros(len(sources), np.int64)
        is_new = steps["sequence"] >= np.array([self.unplaced.get(source, 0) for source in sources])[places]
        np.maximum.at(ends, places, steps["sequence"] + 1)
        self.unplaced |= {
            one: max(end, self.unplaced.get(one, 0)) for one, end in zip(sources, ends.tolist(), strict=True)
        }
        return steps if is_new.all() else steps.compress(is_new)

    def state(self) -> State:
        return {
            "mark": self.mark._asdict(),
            "last_snapshot": {name: getattr(self.last, name) for name in _FIGURES},
            "units": self._units,
            "delays": self.delays.state(),
            "processed": self.processed,
            "unplaced": [(*source, count) for source, count in self.unplaced.items()],
            "switches": self.switches,
        }

    def restore(self, state: State) -> None:
        self.mark, self.last = Mark(**state["mark"]), Publication(**state["last_snapshot"])
        self._units, self.processed = state["units"], state["processed"]
        self.delays.restore(state["delays"])
        self.unplaced = {(plant, boot): count for plant, boot, count in state["unplaced"]}
        self.switches = [(number, frozen) for number, frozen in state["switches"]]


class Walk:
    """Its state is that after the last part that it gave."""

    def __init__(self, header: Header) -> None:
        self._header = header
        self._sides = [_Side(header, index) for index in range(header.learners)]
        self._ahead: Rows = {}
        """What the other learners made of the steps that the first one has yet to come to."""

    @classmethod
    def after(cls, journal: Journal, tally: Tally) -> Self:
        """One that starts where the journal once was. Only the marks of its first steps may differ."""
        walk = cls(journal.header)
        for side in walk._sides:
            side.start_at(journal, tally)
        if is_controllers(journal):
            walk._sides[0].unplaced = {source: one.steps for source, one in tally.sources.items()}
        return walk

    @property
    def marks(self) -> list[Mark]:
        return [side.mark for side in self._sides]

    @property
    def lasts(self) -> list[Publication]:
        return [side.last for side in self._sides]

    @property
    def processed(self) -> int:
        """The plants' steps that every learner has taken."""
        return min(side.processed for side in self._sides)

    def exploiting(self, steps: Records) -> Flags:
        return np.logical_or.reduce([side.exploiting(steps) for side in self._sides])  # type: ignore[no-any-return]

    def censored(self) -> list[Intervals]:
        return [side.delays.censored() for side in self._sides]

    def settled(self, journal: Journal) -> Iterator[Marked]:
        """As far as all learners have come. Nothing that they do later changes these parts."""
        return self.unlearned(journal) if is_controllers(journal) else self._learned(journal, waiting=False)

    def to_the_end(self, journal: Journal) -> Iterator[Marked]:
        """With the steps that wait for a learner, as if the run ended here. The walk cannot go on afterwards."""
        return self.unlearned(journal) if is_controllers(journal) else self._learned(journal, waiting=True)

    def unlearned(self, journal: Journal, ends: Mapping[Source, int] | None = None) -> Iterator[Marked]:
        """A controller's steps, up to so many of each source."""
        side, counts = self._sides[0], journal.step_counts()
        for steps in journal.steps_after(dict(side.unplaced), ends):
            steps, boot = side.unseen(steps), steps["boot"][0]
            passed = sum(count if one[1] < boot else side.unplaced.get(one, 0) for one, count in counts.items())
            yield Marked.bare(steps, passed - len(steps))

    def _learned(self, journal: Journal, waiting: bool) -> Iterator[Marked]:
        first, *others = self._sides
        parts = {side: journal.slices(side.index, side.mark, waiting) for side in others}
        reached = {side: side.mark.samples for side in others}

        def read_ahead(position: int) -> list[tuple[Intervals, Records]]:
            closed: list[tuple[Intervals, Records]] = []
            for side in others:
                while reached[side] < position + MAX_SKEW and (part := next(parts[side], None)):
                    closed += (marked := side.take(part, journal.tally)).closed
                    own = marked.where(self._header.serves(side.index, marked.steps))
                    self._ahead = stacked(self._ahead, _rows_of(own, reached[side]))
                    reached[side] = max(reached[side], part.first + len(part.steps))
            return closed

        for whole in journal.slices(0, first.mark, waiting):
            if not others:
                yield first.take(whole, journal.tally)
                continue
            closed = read_ahead(max(whole.first, first.mark.samples) + len(whole.steps))
            part = whole if waiting else self._as_far_as_all_came(whole, journal.tally)
            yield self._joined(first.take(part, journal.tally), closed)
            if part is not whole:
                return
        if others:
            yield replace(Marked.bare(self._header.layout.records(b"")), closed=read_ahead(first.mark.samples))

    def _as_far_as_all_came(self, part: Slice, tally: Tally) -> Slice:
        steps, (sources, places) = part.steps, sources_in(part.steps)
        done = np.array([tally.learners[self._header.learner_of(one[0])].counts.get(one, 0) for one in sources])
        waits = (steps["sequence"] >= done[places]) & (steps["plant"] != PRIOR_PLANT)
        if not (part.mark and waits.any()):
            return part
        count = int(waits.argmax())
        lines = [line for line in part.lines if line.processed <= part.first + count]
        mark = Mark(part.first + count, lines[-1].number if lines else self._sides[0].mark.snapshots)
        return Slice(steps[:count], part.updating[:count], lines, part.first, mark)

    def _joined(self, marked: Marked, closed: Sequence[tuple[Intervals, Records]]) -> Marked:
        own, ahead = _rows_of(marked, 0), self._ahead
        if ahead:
            ranks = np.unique(np.append(own["source"], ahead["source"]), return_inverse=True)[1]
            keys = np.split((ranks << 40) + np.append(own["sequence"], ahead["sequence"]), [len(marked.steps)])
            _, rows, theirs = np.intersect1d(keys[0], keys[1], assume_unique=True, return_indices=True)
            for name in ("is_known", *StepDelays._fields):
                own[name] = own[name].copy()
                own[name][rows] = ahead[name][theirs]
            is_kept = ahead["position"] + 2 * MAX_SKEW > self._sides[0].mark.samples
            is_kept[theirs] = False
            self._ahead = chosen(ahead, is_kept)
        return replace(
            marked,
            is_known=own["is_known"],
            delays=StepDelays._make(own[name] for name in StepDelays._fields),
            exploiting=self.exploiting(marked.steps),
            closed=[*marked.closed, *closed],
        )

    def state(self) -> State:
        return {"learners": [side.state() for side in self._sides], "ahead": dict(self._ahead)}

    def restore(self, state: State) -> None:
        for side, own in zip(self._sides, state["learners"], strict=True):
            side.restore(own)
        self._ahead = dict(state["ahead"])


def _rows_of(marked: Marked, position: int) -> Rows:
    """`position` stands in where none is known."""
    positions: Ints = np.maximum(marked.positions, position)
    keys = {"source": source_keys(marked.steps), "sequence": marked.steps["sequence"], "position": positions}
    return {**keys, "is_known": marked.is_known, **marked.delays._asdict()}
