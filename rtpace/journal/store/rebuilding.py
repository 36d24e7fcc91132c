"""Building a sound journal: from the remains of a damaged one, or from a whole one of format 1."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rtpace.config.header import Header
from rtpace.core.arrays import Records
from rtpace.core.errors import InputError
from rtpace.core.samples import Source
from rtpace.journal.store.connection import MAX_FORMAT, newer_format
from rtpace.journal.store.costs import joined_costs
from rtpace.journal.store.format import (
    APPLICATION_ID,
    FORMAT,
    GAPS_FACT,
    INTAKE,
    PAGE_BYTES,
    SPARED_FACTS,
    Intake,
    Tally,
    publication_of,
)
from rtpace.journal.store.journal import Journal
from rtpace.journal.store.mending import mend
from rtpace.journal.store.remains import Remains
from rtpace.journal.store.sqlite_pages import MAGIC, Pages
from rtpace.measure.record import Schedule

SALVAGE_FACT = "salvage"

_BLOCK_ROWS = 8192
_KEYS = np.dtype([("plant", "<i4"), ("boot", "<i4"), ("sequence", "<i8"), ("time_ns", "<i8"), ("snapshot", "<i8")])


@dataclass
class Salvage:
    """What a journal has lost, over all the times that it was salvaged."""

    lost_steps: int = 0
    lost_between: int = 0
    """Those of them that lay before a step that was saved."""
    is_count_exact: bool = True
    """If not, more may be lost at the end."""
    unordered_steps: int = 0
    """Their place in the learner's order is a guess."""
    lost_snapshots: int = 0
    lost_facts: list[str] = field(default_factory=list)
    verifiable: list[list[int]] | None = None
    """For each learner, the samples and snapshots that can be verified. None if all can."""
    had_checksums: bool = True

    @staticmethod
    def of(journal: Journal) -> "Salvage | None":
        fact = journal.fact(SALVAGE_FACT)
        return Salvage(**fact) if fact else None


@dataclass(frozen=True)
class Rebuilt:
    steps: int
    salvage: Salvage
    is_stopped: bool
    """What kept its plants safe was lost, so they are stopped."""


class NoHeaderError(InputError):
    pass


class _Draft(Journal):
    def recount(self, missed: int | None, trimmed: bool) -> list[list[int]]:
        """Note which sequence numbers have no step. Returns the gaps, which leave out what was trimmed."""
        before = "lag(sequence, 1, -1) OVER (PARTITION BY plant, boot ORDER BY sequence)"
        query = f"SELECT * FROM (SELECT plant, boot, {before} + 1 AS first, sequence FROM steps) WHERE sequence > first"
        with self.writing() as tally:
            absent = self._db.execute(query).fetchall()
            tally.absent, tally.trimmed = sum(stop - first for _, _, first, stop in absent), trimmed
            tally.missed = tally.missed if missed is None else missed
            if gaps := [list(gap) for gap in absent if gap[2] or not trimmed]:
                self.set_fact(GAPS_FACT, gaps)
        return gaps

    def keys(self) -> Records:
        with self.reading():
            query = f"SELECT {', '.join(_KEYS.names or ())} FROM steps ORDER BY plant, boot, sequence"
            return np.fromiter(self._db.execute(query), _KEYS)

    def step_count(self) -> int:
        with self.reading() as tally:
            return tally.steps if tally else 0

    def add_schedule(self, learner: int, steps: Records, schedule: Schedule) -> None:
        for start in range(0, max(len(schedule.order), len(schedule.publications)), _BLOCK_ROWS):
            part = slice(start, start + _BLOCK_ROWS)
            keys, lines = steps[schedule.order[part]], schedule.publications[part]
            self.add_intake(Intake.of(learner, start, keys, schedule.updating[part], lines))


def upgrade(old: Journal, folder: Path) -> None:
    """Copy a whole journal of format 1 into an empty folder, with checksums."""
    with old.reading(), _Draft.create(folder, old.header) as new:
        facts = old.facts()
        for name, value in facts.items():
            new.set_fact(name, value)
        for steps in old.steps_after({}):
            new.add_steps(steps)
        new.recount(None, trimmed=facts.get("role") == "controller")
        for learner in range(old.header.learners):
            samples, snapshots = old.position(learner)
            for start in range(0, max(samples, snapshots), _BLOCK_ROWS):
                keys = old.intake(learner, min(start, samples), min(start + _BLOCK_ROWS, samples))
                lines = old.publications(learner, start, _BLOCK_ROWS)
                new.add_intake(Intake.of(learner, start, keys, keys["updating"], lines))
        new.set_costs(old.stored_costs())


def rebuild(path: Path, folder: Path, stand_in: Header | None = None, role: str | None = None) -> Rebuilt:
    """Copy what is left of a journal into an empty folder. The header and the role are for if its own are lost."""
    try:
        with Pages(path, PAGE_BYTES) as pages:
            version = int.from_bytes(pages.head[60:64])
            is_ours = pages.head.startswith(MAGIC) and int.from_bytes(pages.head[68:72]) == APPLICATION_ID
            if is_ours and FORMAT < version <= MAX_FORMAT:
                raise newer_format(path, version)
            remains = Remains(pages)
            if (header := remains.header() or stand_in) is None:
                raise NoHeaderError(f"no header is left in {path}: if it is a journal, name its plant with --plant")
            with _Draft.create(folder, header) as draft:
                return _fill(draft, remains, role)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _fill(draft: _Draft, remains: Remains, role: str | None) -> Rebuilt:
    facts, doubtful = remains.facts()
    tally, header = remains.tally, draft.header
    salvage = Salvage(**facts.get(SALVAGE_FACT, {}))
    if remains.header() is None:
        doubtful.append("header")
    if role:
        facts.setdefault("role", role)
    for name, value in facts.items():
        if name not in ("header", GAPS_FACT) and (name not in doubtful or name in (*SPARED_FACTS, "memory")):
            draft.set_fact(name, value)

    for steps in remains.steps(header):
        draft.add_steps(steps)
    is_spool = facts.get("role") == "controller"
    gaps = draft.recount(tally.missed if tally else None, tally.trimmed if tally else is_spool)
    lost_at_ends = 0 if is_spool else _add_schedules(draft, remains, salvage)
    salvage.lost_between = sum(stop - first for _, _, first, stop in gaps)
    if tally:
        salvage.lost_steps += max(tally.steps - draft.step_count(), 0)
    else:
        salvage.lost_steps = max(salvage.lost_steps, salvage.lost_between + lost_at_ends)
    salvage.lost_between = min(salvage.lost_between, salvage.lost_steps)
    salvage.is_count_exact &= tally is not None and SALVAGE_FACT not in doubtful
    salvage.had_checksums &= remains.has_checksums
    if tally and tally.steps == draft.step_count() and len(costs := sorted(set(remains.rows["costs"]))) == tally.costs:
        draft.set_costs(joined_costs(costs))

    # Only the tally shows that a memory is the newest. Format 1 has none, so there one version must do.
    is_memory_lost = "memory" in doubtful or (tally is None and (remains.has_checksums or "memory" not in facts))
    is_stopped = is_memory_lost and _controls_a_rig(header, facts)
    if is_stopped:
        doubtful.append("memory")
        draft.set_fact("memory", {**(facts.get("memory") or {}), "stopped": True})
    if ("phase" in doubtful or (tally is None and "phase" not in facts)) and draft.epochs(0)[-1].exploits:
        draft.set_fact("phase", "exploit")  # a lost order must not set a plant exploring again
    salvage.lost_facts = sorted({*salvage.lost_facts, *doubtful} - {GAPS_FACT})
    draft.set_fact(SALVAGE_FACT, asdict(salvage))
    return Rebuilt(draft.step_count(), salvage, is_stopped)


def _controls_a_rig(header: Header, facts: dict[str, Any]) -> bool:
    """Whether it may have been stopped or latched. A run of simulated plants or a shadow takes no orders."""
    device, role = header.config.device, facts.get("role")
    if header.config.run.virtual:
        return False
    return role != "learner" or bool(device and not device.shadow)


def _add_schedules(draft: _Draft, remains: Remains, salvage: Salvage) -> int:
    """Returns how many steps they name beyond the last that was saved of each source."""
    steps, learners = draft.keys(), draft.header.learners
    tally = remains.tally or Tally.empty(learners)
    # Without checksums a wild number may pass, and each number below it would get a stand-in.
    most_snapshots = 2**62 if remains.has_checksums else 4 * (len(steps) + len(remains.rows["snapshots"]))
    counts, verifiable, is_exact = draft.step_counts(), [], True
    ends: dict[Source, int] = {}
    for learner in range(learners):
        blocks = {row[1]: row[2] for row in reversed(remains.rows["intake"]) if row[0] == learner}
        rows = (row for row in reversed(remains.rows["snapshots"]) if row[0] == learner and row[1] <= most_snapshots)
        stored = {number: arrays for owner, number, arrays, _ in remains.rows["policies"] if owner == learner}
        lines = list({row[1]: publication_of(row, stored.get(row[1], b"")) for row in rows}.values())
        used = steps["snapshot"][(steps["plant"] >= 0) & (steps["plant"] % learners == learner)]
        snapshots = max(tally.snapshots[learner], int(used[used <= most_snapshots].max(initial=0)))
        mended = mend(steps, blocks, draft.header.epoch, lines, tally.intake[learner], snapshots)
        draft.add_schedule(learner, steps, mended.schedule)
        salvage.unordered_steps += mended.unordered_steps
        salvage.lost_snapshots += mended.lost_snapshots
        verifiable.append([mended.exact_samples, mended.exact_snapshots])
        is_exact &= verifiable[-1] == [len(mended.schedule.order), len(mended.schedule.publications)]
        for block in blocks.values() if remains.has_checksums else ():
            for plant, boot, sequence, _ in np.frombuffer(block, INTAKE).tolist():
                ends[plant, boot] = max(ends.get((plant, boot), 0), sequence + 1)
    if remains.header() is None:  # the epoch that it began with is lost
        salvage.verifiable = [[0, -1]] * learners
    elif salvage.verifiable or not is_exact:
        salvage.verifiable = list(map(min, verifiable, salvage.verifiable or verifiable))
    return sum(max(end - counts.get(source, 0), 0) for source, end in ends.items())
