"""journal.sqlite: every step, and what each learner did with it. Whatever is read is checked first."""

import contextlib
import dataclasses
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from rtpace.config.header import Header
from rtpace.core.arrays import Floats, Ints, Records
from rtpace.core.errors import RtpaceError
from rtpace.core.samples import PRIOR_PLANT, Source
from rtpace.core.snapshot import Epoch, Publication
from rtpace.journal.store.connection import Connection, header_json
from rtpace.journal.store.costs import joined_costs, load_costs, remove_costs
from rtpace.journal.store.format import FILE_NAME as FILE_NAME
from rtpace.journal.store.format import (
    FORMAT,
    GAPS_FACT,
    INTAKE,
    POLICY_TABLE,
    Intake,
    SqlRow,
    StepRows,
    find_rows,
    publication_of,
    sealed,
    source_keys,
)
from rtpace.learners.stored import EPOCH
from rtpace.measure.record import RunRecord, Schedule

_READ_ROWS = 8192
_COST_ROWS = 2**20
_FIRST_SPARE_STEPS = 1024


class Journal(Connection):
    @cached_property
    def _rows(self) -> StepRows:
        return StepRows(self.header.layout, self.format > 1)

    def _open(self) -> None:
        """A reader opens the file again if it was replaced, perhaps by one of another format, or with gaps."""
        super()._open()
        for cached in ("_rows", "_gap_ends"):
            vars(self).pop(cached, None)

    def close(self) -> None:
        try:
            if self._writable:
                with contextlib.suppress(RtpaceError):
                    if (waiting := load_costs(self.path)) is not None:
                        self.set_costs(waiting)
        finally:
            super().close()

    def has_steps(self) -> bool:
        return any(plant >= 0 for plant, _ in self.step_counts())

    def add_steps(self, records: Records) -> None:
        """Those that it holds already are left as they are."""
        if not len(records):
            return
        marks = ", ".join("?" * len(self._rows.columns))
        with self.writing() as tally:
            added = self._db.executemany(f"INSERT OR IGNORE INTO steps VALUES ({marks})", self._rows.rows(records))
            before, tally.steps = tally.steps, tally.steps + added.rowcount
            new = records[len(records) - added.rowcount :]
            tally.missed += int(new["missed"][new["plant"] != PRIOR_PLANT].sum())  # a log's gaps are no missed ticks
            has_doubled = tally.steps.bit_length() > before.bit_length() and not tally.trimmed
            if self._tally and has_doubled and tally.steps >= _FIRST_SPARE_STEPS:
                self._spare_facts()

    def add_intake(self, intake: Intake, steps: Records | None = None) -> None:
        """Record what a learner did next. Give the `steps` that it processed, unless they are journalled already."""
        learner, position, samples, snapshots, policies = intake
        with self.writing() as tally:
            if steps is not None:
                self.add_steps(steps)
            if samples:
                self._insert("intake", [sealed("intake", learner, position, samples)])
                tally.intake[learner] += len(samples) // INTAKE.itemsize
            self._insert("snapshots", snapshots)
            tally.snapshots[learner] += len(snapshots)
            tally.epochs[learner] += sum(row[8] is not None for row in snapshots)
            if policies:
                self._add_policies(policies)

    def _add_policies(self, rows: Sequence[SqlRow]) -> None:
        if self._tally is None:
            raise RtpaceError(f"{self.path} could not be given checksums, so it cannot keep this learner's policies")
        if not self._tally.policies:
            self._db.execute(POLICY_TABLE)
            self._db.execute(f"PRAGMA user_version = {FORMAT}")
        self._insert("policies", rows)
        self._tally.policies += len(rows)

    def _policies(self, clauses: str, *values: int) -> dict[int, bytes]:
        """Their packed arrays, by the snapshot's number."""
        with self.reading() as tally:
            if not (tally and tally.policies):
                return {}
            if self._db.execute("SELECT count(*) FROM policies").fetchone()[0] != tally.policies:
                raise ValueError("some of its policies are missing")
            return {number: arrays for _, number, arrays, _ in self._select("policies", clauses, values)}

    def stored_policy(self, learner: int) -> bytes:
        """The newest of the last of `epochs`, packed. Empty if there is none."""
        starts = "SELECT max(number) FROM snapshots WHERE learner = ? AND rule NOT NULL"
        with self.reading() as tally:
            if not (tally and tally.policies):
                return b""
            after = change["after"][learner] if (change := self.fact("rule")) else 0
            first = max(self._db.execute(starts, (learner,)).fetchone()[0] or 0, after + 1)
            newest = self._policies("WHERE learner = ? AND number >= ? ORDER BY number DESC LIMIT 1", learner, first)
            return b"".join(newest.values())

    def step_counts(self) -> dict[Source, int]:
        """How many steps each source has taken. It seeks from one to the next, and scans no steps."""
        following = "SELECT plant, boot FROM steps WHERE (plant, boot) >= (?, ?) ORDER BY plant, boot LIMIT 1"
        last = "SELECT * FROM steps WHERE plant = ? AND boot = ? ORDER BY sequence DESC LIMIT 1"
        with self.reading() as tally:
            rows: list[SqlRow] = []
            before = (-(2**31), 0)
            while source := self._db.execute(following, (before[0], before[1] + 1)).fetchone():
                if source <= before:
                    raise ValueError("its steps are out of order")
                rows.append(self._db.execute(last, before := source).fetchone())
            keys = self._checked(rows)[["plant", "boot", "sequence"]].tolist()
            counts = {(plant, boot): sequence + 1 for plant, boot, sequence in keys}
            if tally and sum(counts.values()) != tally.steps + tally.absent:
                raise ValueError("steps are missing at its end")
        return counts

    def missed_ticks(self) -> int:
        with self.reading() as tally:
            return tally.missed if tally else int(self._db.execute("SELECT total(missed) FROM steps").fetchone()[0])

    def plant_totals(self) -> tuple[Counter[int], Counter[int]]:
        """Each plant's steps and finished episodes."""
        steps, episodes = Counter[int](), Counter[int]()
        for records in self.steps_after({}):
            plant = int(records["plant"][0])
            steps[plant] += len(records)
            episodes[plant] += int((records["terminated"] | records["truncated"]).sum())
        return steps, episodes

    def source_steps(self, source: Source, start: int, count: int) -> Records:
        """Up to `count` of a source's steps, from sequence number `start` on."""
        query = "SELECT * FROM steps WHERE plant = ? AND boot = ? AND sequence >= ? ORDER BY sequence LIMIT ?"
        with self.reading() as tally:
            steps = self._checked(self._db.execute(query, (*source, start, count)).fetchall())
            expected = np.append(start, steps["sequence"][:-1] + 1)[: len(steps)]
            if (source_keys(steps) != source[0] * 2**32 + source[1]).any() or (steps["sequence"] < expected).any():
                raise ValueError("its steps are out of order")
            for row in np.flatnonzero(steps["sequence"] > expected).tolist():
                is_trimmed = row == 0 and (tally is None or tally.trimmed)
                if not is_trimmed and (*source, steps["sequence"][row]) not in self._gap_ends:
                    raise ValueError(f"step {expected[row]:,} of plant {source[0]} is missing")
        return steps

    @cached_property
    def _gap_ends(self) -> set[tuple[int, int, int]]:
        return {(plant, boot, stop) for plant, boot, _, stop in self.fact(GAPS_FACT) or ()}

    def steps_after(self, includes: Mapping[Source, int]) -> Iterator[Records]:
        """In slices, the steps that follow each source's included sequence number."""
        starts = {source: sequence + 1 for source, sequence in includes.items()}
        for source, count in self.step_counts().items():
            start = starts.get(source, 0)
            while start < count:
                with self.reading():
                    if not len(steps := self.source_steps(source, start, min(_READ_ROWS, count - start))):
                        raise ValueError(f"step {start:,} of plant {source[0]} is missing")
                start = int(steps["sequence"][-1]) + 1
                yield steps

    def _checked(self, rows: Sequence[SqlRow]) -> Records:
        steps, is_sound = self._rows.records(rows)
        if not is_sound.all():
            raise ValueError("a step fails its checksum")
        return steps

    def delete_steps(self, ends: Mapping[Source, int], most: int) -> dict[Source, int]:
        """Delete up to `most` of each source's oldest steps before its end, and return where each now starts."""
        starts = {}
        with self.writing() as tally:
            for source, end in ends.items():
                where = "FROM steps WHERE plant = ? AND boot = ?"
                (first,) = self._db.execute(f"SELECT min(sequence) {where}", source).fetchone()
                (last,) = self._db.execute(f"SELECT max(sequence) {where}", source).fetchone()
                if first is not None:
                    starts[source] = end if last == first else min(first + most, end)
                    gone = self._db.execute(f"DELETE {where} AND sequence < ?", (*source, min(starts[source], last)))
                    tally.steps, tally.absent = tally.steps - gone.rowcount, tally.absent + gone.rowcount
            tally.trimmed = True
            self.set_costs({})  # they are stored by the steps' places
        return starts

    def position(self, learner: int) -> tuple[int, int]:
        """How many samples a learner has processed, and the number of its last snapshot."""
        block = "SELECT position, length(samples) FROM intake WHERE learner = ? ORDER BY position DESC LIMIT 1"
        with self.reading() as tally:
            if tally:
                return tally.intake[learner], tally.snapshots[learner]
            start, size = self._db.execute(block, (learner,)).fetchone() or (0, 0)
            (number,) = self._db.execute("SELECT max(number) FROM snapshots WHERE learner = ?", (learner,)).fetchone()
        return start + size // INTAKE.itemsize, number or 0

    def processed_steps(self, learner: int, start: int, stop: int) -> Records:
        """A slice of the steps in a learner's order. `stop` is at most its position."""
        with self.reading():
            keys = self.intake(learner, start, stop)
            _, firsts, counts = np.unique(source_keys(keys), return_index=True, return_counts=True)
            parts = [
                self.source_steps((plant, boot), sequence, count).tobytes()
                for (plant, boot, sequence, _), count in zip(keys[firsts].tolist(), counts.tolist(), strict=True)
            ]
            steps = self.header.layout.records(b"".join(parts))
            return steps[_rows_of(keys, steps)]

    def intake(self, learner: int, start: int, stop: int) -> Records:
        """The keys of `processed_steps`, and which were updating."""
        first = "SELECT max(position) FROM intake WHERE learner = ? AND position <= ?"
        within = "WHERE learner = ? AND position >= ? AND position < ? ORDER BY position"
        with self.reading():
            base = end = self._db.execute(first, (learner, start)).fetchone()[0] or 0
            blocks = []
            for owner, position, block, *_ in self._select("intake", within, (learner, base, stop)):
                if (owner, position) != (learner, end):
                    break
                blocks.append(block)
                end += len(block) // INTAKE.itemsize
            if start < stop and not base <= start < stop <= end:
                raise ValueError("a part of the learner's order is missing")
            return np.frombuffer(b"".join(blocks), INTAKE)[start - base : stop - base]

    def publications(self, learner: int, after: int = 0, most: int = -1) -> list[Publication]:
        """Up to `most` of a learner's snapshots, from number `after` + 1 on."""
        following = "WHERE learner = ? AND number > ? ORDER BY number LIMIT ?"
        with self.reading():
            lines: list[Publication] = []
            last = after + most if most >= 0 else self.position(learner)[1]
            stored = self._policies("WHERE learner = ? AND number > ? AND number <= ?", learner, after, last)
            for row in self._select("snapshots", following, (learner, after, most)):
                if row[:2] != (learner, after + len(lines) + 1):
                    break
                lines.append(publication_of(row, stored.get(row[1], b"")))
            if len(lines) != most and after + len(lines) < self.position(learner)[1]:
                raise ValueError(f"snapshot {after + len(lines) + 1:,} is missing")
            return lines

    def configure(self, header: Header) -> None:
        """Take over the settings of a process that resumes. The header keeps the epoch that the run began with."""
        with self.writing():
            if header.epoch != self.configured_epoch():
                after = [self.position(learner)[1] for learner in range(header.learners)]
                self.set_fact("rule", {"rule": EPOCH.dump_json(header.epoch).decode(), "after": after})
            self.header = dataclasses.replace(header, epoch=self.header.epoch)
            self.set_fact("header", json.loads(header_json(self.header)))

    def configured_epoch(self) -> Epoch:
        with self.reading():
            change = self.fact("rule")
            return EPOCH.validate_json(change["rule"]) if change else self.header.epoch

    def epochs(self, learner: int) -> list[Epoch]:
        """The configured one, then those that a learner has started since."""
        with self.reading() as tally:
            after = change["after"][learner] if (change := self.fact("rule")) else 0
            rows = list(self._select("snapshots", "WHERE learner = ? AND rule NOT NULL ORDER BY number", [learner]))
            if tally and len({row[1] for row in rows if row[0] == learner}) != tally.epochs[learner]:
                raise ValueError("a snapshot that starts an epoch is missing")
            return [self.configured_epoch(), *(EPOCH.validate_json(row[8]) for row in sorted(rows) if row[1] > after)]

    def set_costs(self, per_plant: dict[int, Floats]) -> None:
        """Each step's TCE, in the order of the plant's steps. NaN where it was not computed."""
        with self.writing() as tally:
            self._db.execute("DELETE FROM costs")
            tally.costs = 0
            for plant, costs in per_plant.items():
                for start in range(0, len(costs), _COST_ROWS):
                    block = costs[start : start + _COST_ROWS].astype("<f8").tobytes()
                    self._insert("costs", [sealed("costs", plant, start, block)])
                    tally.costs += 1
        remove_costs(self.path)

    def stored_costs(self) -> dict[int, Floats]:
        with self.reading() as tally:
            rows = sorted(self._select("costs"))
            if tally and not len({row[:2] for row in rows}) == len(rows) == tally.costs:
                raise ValueError("some of its costs are missing")
            return joined_costs(rows)

    def costs(self, record: RunRecord) -> Floats:
        """The TCE of each of the record's steps."""
        result = np.full(len(record.steps), np.nan)
        for plant, costs in (load_costs(self.path) or self.stored_costs()).items():
            own = result[record.plant_rows.get(plant, slice(0))]
            own[: len(costs)] = costs[: len(own)]  # a live run may have been scored since the record was read
        return result

    def read(self) -> RunRecord:
        with self.reading():
            steps = self._read_steps()
            return RunRecord(self.header, steps, [self._read_schedule(n, steps) for n in range(self.header.learners)])

    def _read_steps(self) -> Records:
        count = self._tally.steps if self._tally else self._db.execute("SELECT count(*) FROM steps").fetchone()[0]
        steps, end = np.zeros(count, self.header.layout.dtype), 0
        cursor = self._db.execute("SELECT * FROM steps ORDER BY plant, boot, sequence")
        while rows := cursor.fetchmany(_READ_ROWS):
            steps[end : end + len(rows)] = self._checked(rows)
            end += len(rows)
        if end != count:
            raise ValueError(f"{count - end:,} of its steps are missing")
        sources, sequences = np.diff(source_keys(steps)), np.diff(steps["sequence"])
        follows = sequences > 0 if self._tally else sequences == 1
        if not ((sources > 0) | ((sources == 0) & follows)).all():
            raise ValueError("its steps are out of order")
        return steps

    def _read_schedule(self, learner: int, steps: Records) -> Schedule:
        intake = self.intake(learner, 0, self.position(learner)[0])
        return Schedule(_rows_of(intake, steps), intake["updating"], self.publications(learner))

    def check(self, thoroughly: bool) -> None:
        """Raise if it is damaged. Its facts and its ends take no time to check, and the rest is read in slices."""
        with self.reading() as tally:
            self.facts()
            self.step_counts()
            if not thoroughly:
                return
            if (verdict := self._db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise ValueError(verdict.splitlines()[-1])
            count = sum(map(len, self.steps_after({})))
            if tally and count != tally.steps:
                raise ValueError(f"{tally.steps - count:,} of its steps are missing")
            self.stored_costs()
            for learner in range(self.header.learners):
                samples, snapshots = self.position(learner)
                for start in range(0, samples, _READ_ROWS):
                    self.intake(learner, start, min(start + _READ_ROWS, samples))
                for after in range(0, snapshots, _READ_ROWS):
                    self.publications(learner, after, _READ_ROWS)


def _rows_of(keys: Records, steps: Records) -> Ints:
    rows, found = find_rows(keys, steps)
    if not found.all():
        raise ValueError("steps that the learner processed are missing")
    return rows


def read_run(run: Path) -> RunRecord:
    with Journal(run) as journal:
        return journal.read()
