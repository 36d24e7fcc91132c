"""A run's journal: every step, and what each learner did with it. Whatever is read is checked first."""

import dataclasses
import json
import math
from collections.abc import Callable, Iterator, Mapping
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from rtpace.config.header import Header
from rtpace.core.arrays import Flags, Records
from rtpace.core.samples import Source, joined
from rtpace.core.snapshot import Epoch, Publication
from rtpace.journal.store import file
from rtpace.journal.store.costs import StepCosts
from rtpace.journal.store.file import FILE_NAME as FILE_NAME
from rtpace.journal.store.file import SCORES, STRETCHES, explaining_reads, header_json, journal_path
from rtpace.journal.store.frames import INTAKE, Batch, BySource, source_keys, source_turn
from rtpace.journal.store.old.conversion import converted_copy
from rtpace.journal.store.stretch import BLOCK_STEPS
from rtpace.journal.store.stretches import Stretches
from rtpace.journal.store.tally import Mark, Tally
from rtpace.learners.stored import EPOCH

SLICE_STEPS = 32_768
SALVAGE_FACT = "salvage"


class Slice(NamedTuple):
    """Some steps that follow one another in a learner's order, and what it published meanwhile.

    Every snapshot that the steps were taken on, and every one that was published before one of them was processed, is
    in this slice or an earlier one. Positions and snapshots' numbers skip whatever is not stored.
    """

    steps: Records
    updating: Flags
    lines: list[Publication]
    first: int
    """The first step's position. It is provisional for steps that wait for the learner, and -1 if it is not known."""
    mark: Mark | None
    """Where `slices` can go on from. None if the steps wait for the learner, or their place is not known."""


class Journal(Stretches):
    def __init__(self, run: Path, writable: bool = False) -> None:
        """Open a run folder's. One of an earlier format is read from a converted copy, and is left as it is."""
        path = journal_path(run)
        with explaining_reads(path):
            self._copy = converted_copy(path) if file.is_one_database(path) else None
        assert not (writable and self._copy), "it must be converted in place first"
        super().__init__(path, (self._copy.folder if self._copy else path.parent) / STRETCHES, writable)

    @classmethod
    def create(cls, folder: Path, header: Header) -> Self:
        cls.begin(folder, header)
        return cls(folder, writable=True)

    def _refresh(self) -> None:
        if self._copy and not file.is_one_database(self.path):  # it has been converted in place
            self._copy, self._folder, self._inode = None, self.path.with_name(STRETCHES), -1
            self._forget_files()
        super()._refresh()

    def step_costs(self) -> StepCosts:
        """To read. A journal of an earlier format has its own, until the run is scored again."""
        scores = self.path.with_name(SCORES)
        return StepCosts(self._copy.folder / SCORES if self._copy and not any(scores.glob("costs-*")) else scores)

    def remove(self) -> None:
        """Delete a closed journal, and its folder unless that holds something else."""
        try:
            file.remove_journal(self.path.parent)
            self.path.parent.rmdir()
        except OSError:
            return

    def fact(self, name: str) -> Any:
        with self.reading() as tally:
            return tally.fact(name)

    def step_counts(self) -> dict[Source, int]:
        """How many steps each source has taken, those that are no longer stored included."""
        with self.reading() as tally:
            return {source: tally.count(source) for source in sorted(tally.sources)}

    def has_steps(self) -> bool:
        return any(plant >= 0 for plant, _ in self.step_counts())

    def position(self, learner: int) -> Mark:
        with self.reading() as tally:
            return tally.learners[learner].mark

    @property
    def has_holes(self) -> bool:
        """Whether a retention, a full journal or damage has taken some of it."""
        tally = self.tally
        return bool(tally.dropped.stretches or tally.dropped.steps or SALVAGE_FACT in tally.facts)

    def add_steps(self, records: Records) -> None:
        for start in range(0, len(records), BLOCK_STEPS):
            self.append(Batch(steps=records[start : start + BLOCK_STEPS].tobytes()))

    def configure(self, header: Header) -> None:
        """Take over the settings of a process that resumes. The header keeps the epoch that the run began with."""
        with self.writing():
            if header.epoch != self.configured_epoch():
                after = [one.mark.snapshots for one in self.tally.learners]
                self.set_fact("rule", {"rule": EPOCH.dump_json(header.epoch).decode(), "after": after})
            self.header = dataclasses.replace(header, epoch=self.header.epoch)
            self.set_fact("header", json.loads(header_json(self.header)))

    def configured_epoch(self) -> Epoch:
        with self.reading():
            change = self.fact("rule")
            return EPOCH.validate_json(change["rule"]) if change else self.header.epoch

    def configured_after(self, learner: int) -> int:
        """The learner's last snapshot under settings that have changed since."""
        return int(change["after"][learner]) if (change := self.fact("rule")) else 0

    def epochs(self, learner: int, as_configured: bool = True) -> list[Epoch]:
        """The configured one and, of those that a learner has started since, the last that explored and the last.

        Unless `as_configured`, they are those that it really ran, even if its settings have changed since.
        """
        with self.reading() as tally:
            first = self.configured_epoch() if as_configured else self.header.epoch
            after, started = self.configured_after(learner) * as_configured, tally.learners[learner].epochs
            return [first, *(EPOCH.validate_json(text) for number, text in started if number > after)]

    def stored_policy(self, learner: int) -> bytes | None:
        """The newest of the last epoch, packed. Empty if it has none, and None if that is no longer stored."""
        with self.reading() as tally:
            if not (number := tally.learners[learner].policy):
                return b""
            return next((line.stored for line in self.publications(learner, number - 1, number)), None)

    def publications(self, learner: int, after: int, last: int) -> list[Publication]:
        """Those of a learner's snapshots from number `after` + 1 to `last` that are stored."""
        with self.reading():
            lines: list[Publication] = []
            number = 0
            while after < last and (number := self.first_where(_has_published(learner, after), number) or 0):
                lines += [line for block in self.blocks(number) for line in block.publications(learner, after, last)]
                after = tally.learners[learner].mark.snapshots if (tally := self.tally_after(number)) else after
            return lines

    def source_steps(self, source: Source, start: int, count: int, stretches: float = math.inf) -> Records:
        """Up to `count` of a source's stored steps, from sequence number `start` on, out of so many stretches."""
        with self.reading():
            parts, number = [], 0
            while count and stretches and (number := self.first_where(_has_taken(source, start), number) or 0):
                for block in self.blocks(number):
                    parts.append(part := block.source_steps(source, start, count))
                    count -= len(part)
                stretches -= any(map(len, parts))
                start = max(start, tally.count(source)) if (tally := self.tally_after(number)) else start
            return self.header.layout.joined(parts)

    def steps_after(self, counts: Mapping[Source, int], ends: Mapping[Source, int] | None = None) -> Iterator[Records]:
        """In slices, the steps that follow so many of each source's, boot by boot and then by their times."""
        ends = self.step_counts() if ends is None else ends
        left = [source for source, end in ends.items() if end > counts.get(source, 0)]
        left.sort(key=source_turn)
        for _, sources in groupby(left, source_turn):
            starts = {source: counts.get(source, 0) for source in sources}
            while starts:
                with self.reading():
                    steps = self._earliest(starts, ends)
                if len(steps):
                    yield steps

    def _earliest(self, starts: dict[Source, int], ends: Mapping[Source, int]) -> Records:
        """The sources' next steps, as far as none of theirs can come between. It moves `starts` on."""
        parts, horizon_ns = {}, 2**63 - 1
        for source, start in starts.items():
            part = self.source_steps(source, start, min(SLICE_STEPS // len(starts) + 1, ends[source] - start))
            if len(part := part[: np.searchsorted(part["sequence"], ends[source])]):
                parts[source] = part, np.maximum.accumulate(part["time_ns"])
                if part["sequence"][-1] + 1 < ends[source]:
                    horizon_ns = min(horizon_ns, parts[source][1][-1])
        taken, times_ns = [], []
        for source in list(starts):
            if source in parts and (count := np.searchsorted(parts[source][1], horizon_ns, "right")):
                taken.append(parts[source][0][:count])
                times_ns.append(parts[source][1][:count])
                starts[source] = int(taken[-1]["sequence"][-1]) + 1
            if source not in parts or starts[source] >= ends[source]:
                del starts[source]
        steps = self.header.layout.joined(taken)
        return steps.take(np.argsort(np.concatenate(times_ns), kind="stable")) if len(taken) > 1 else steps

    def slices(self, learner: int = 0, after: Mark | None = None, waiting: bool = True) -> Iterator[Slice]:
        """Every stored step once, in a learner's order, from a mark on. Those that are `waiting` for it come last.

        It ends where the journal did when it began, and takes the same memory however long that is.
        """
        with self.reading() as tally:
            mark, end, number = after or Mark(), tally.learners[learner].mark, 0
            done, ends = dict(tally.learners[learner].counts), self.step_counts()
            counts = self.counts_at(learner, mark) if self.has_holes else None
        while not mark.reaches(end):
            with self.reading():
                if not (number := self.first_where(_is_past(learner, mark), number) or 0):
                    break
                intake, blocks = self._intake(learner, number), self.blocks(number)
                intake = intake[slice(*np.searchsorted(intake["position"], [mark.samples, end.samples]))]
                lines = [one for block in blocks for one in block.publications(learner, mark.snapshots, end.snapshots)]
            for part in self._cut(intake, lines, mark):
                if counts is not None and len(part.steps):
                    if part.first > mark.samples:  # a boot may have ended within the hole
                        with self.reading():
                            passed = self.counts_at(learner, Mark(part.first))
                        yield from map(_unplaced, self.steps_after(counts, passed))
                        counts |= passed
                    yield from self._passed_over(part.steps, counts)
                mark = part.mark or mark
                yield part
        if counts is not None:
            yield from map(_unplaced, self.steps_after(counts, done))
        position = end.samples
        for steps in self.steps_after(done, ends) if waiting else ():
            yield _unplaced(steps)._replace(first=position)
            position += len(steps)

    def processed_steps(self, learner: int, start: int, stop: int) -> Records:
        """Those that are stored, of a part of a learner's order."""
        parts = []
        with self.reading():  # a year of steps that have expired must be quick to pass
            number = start and self.first_where(lambda tally: tally.learners[learner].mark.samples >= start)
            if number and self.has_holes and (self._intake(learner, number)["position"][:1] >= stop).any():
                return self.header.layout.joined([])
        for part in self.slices(learner, Mark(start, self.position(learner).snapshots), waiting=False):
            if part.first >= stop:
                break
            parts.append(part.steps[: stop - part.first] if part.mark else part.steps)
            if part.mark and part.mark.samples >= stop:
                break
        return self.header.layout.joined(parts)

    def _intake(self, learner: int, number: int) -> Records:
        parts = [block.intake for block in self.blocks(number)]
        intake = parts[0] if len(parts) == 1 else joined(parts, INTAKE)
        return intake if self.header.learners == 1 else intake[intake["learner"] == learner]

    def _cut(self, intake: Records, lines: list[Publication], mark: Mark) -> Iterator[Slice]:
        """One stretch, into slices that have no hole."""
        processed, given = np.array([line.processed for line in lines], np.int64), 0
        for start in range(0, len(intake), SLICE_STEPS):
            with self.reading():
                steps, entries = self._steps_named(intake[start : start + SLICE_STEPS])
            bounds = [0, *(np.flatnonzero(np.diff(entries["position"]) != 1) + 1).tolist(), len(entries)]
            for part in map(slice, bounds[:-1], bounds[1:]) if len(entries) else ():
                first, stop = int(entries["position"][part.start]), int(entries["position"][part.stop - 1]) + 1
                own = lines[given : (given := int(np.searchsorted(processed, stop, "right")))]
                mark = Mark(stop, own[-1].number if own else mark.snapshots)
                yield Slice(steps[part], entries["updating"][part], own, first, mark)
        if own := lines[given:]:
            yield Slice(
                self.header.layout.joined([]),
                np.zeros(0, bool),
                own,
                mark.samples,
                mark._replace(snapshots=own[-1].number),
            )

    def _steps_named(self, entries: Records) -> tuple[Records, Records]:
        """Also gives the entries whose steps are stored."""
        steps, is_found = np.empty(len(entries), self.header.layout.dtype), np.zeros(len(entries), bool)
        whole, left = np.dtype((np.void, steps.itemsize)), np.arange(len(entries))
        while len(left):
            plant, boot, sequence = entries[["plant", "boot", "sequence"]][left[0]].tolist()
            number = self.first_where(_has_taken((plant, boot), sequence))
            for block in self.blocks(number) if number else ():
                rows, are_there = block.find(entries if len(left) == len(entries) else entries.take(left))
                if len(left) == len(entries) and are_there.all():  # as a rule
                    return block.steps.take(rows), entries
                steps.view(whole)[left[are_there]] = block.steps.view(whole).take(rows[are_there])
                is_found[left[are_there]] = True
            is_settled = is_found[left]
            if not is_settled[0]:  # and so are all that this stretch would have had of the same source
                tally, keys = number and self.tally_after(number), source_keys(entries)[left]
                stop = tally.count((plant, boot)) if tally else sequence + 1 if number else 2**62
                is_settled |= (keys == keys[0]) & (entries["sequence"][left] < stop)
            left = left[~is_settled]
        return (steps, entries) if is_found.all() else (steps.compress(is_found), entries.compress(is_found))

    def counts_at(self, learner: int, mark: Mark) -> dict[Source, int]:
        """How many of each source's first steps the learner was done with."""
        if not mark.samples:
            return {}
        number = self.first_where(lambda tally: tally.learners[learner].mark.samples >= mark.samples)
        if number is None or (tally := self.tally_after(number)) is None:
            return dict(self.tally.learners[learner].counts)
        later = (intake := self._intake(learner, number))[intake["position"] >= mark.samples]
        return tally.learners[learner].counts | BySource(later).first_sequences()

    def _passed_over(self, steps: Records, counts: dict[Source, int]) -> Iterator[Slice]:
        """Stored steps before these whose place in the order is not stored. It moves `counts` on past all of them."""
        each = BySource(steps)
        yield from map(_unplaced, self.steps_after(counts, each.first_sequences()))
        counts |= each.next_sequences()

    def check(self) -> None:
        """Raise if any of it is damaged. Opening it has checked its facts, its log and that no file is missing."""
        with self.reading():
            for number in self.closed:
                self.blocks(number)


def _unplaced(steps: Records) -> Slice:
    return Slice(steps, np.zeros(len(steps), bool), [], -1, None)


def _has_taken(source: Source, sequence: int) -> Callable[[Tally], bool]:
    return lambda tally: tally.count(source) > sequence


def _has_published(learner: int, after: int) -> Callable[[Tally], bool]:
    return lambda tally: tally.learners[learner].mark.snapshots > after


def _is_past(learner: int, mark: Mark) -> Callable[[Tally], bool]:
    return lambda tally: not mark.reaches(tally.learners[learner].mark)
