"""`rtpace replay --verify`: rebuild every snapshot from the journal, and take every decision again.

The snapshots of a learner that is not bit-exact cannot be rebuilt. They are read, and checked against their digests.
Those of a retired recipe can be neither, so they and their actions are left out.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rtpace.config.outputs import agree
from rtpace.core.arrays import Ints, Records
from rtpace.core.errors import RtpaceError
from rtpace.core.policy import questions
from rtpace.core.samples import Chooser
from rtpace.core.snapshot import HeldPolicy, Publication, Snapshot
from rtpace.journal.store.journal import Journal
from rtpace.journal.store.rebuilding import Salvage
from rtpace.learners.publisher import Publisher
from rtpace.learners.stored import unpack_arrays
from rtpace.measure.record import RunRecord, Schedule, with_epochs


@dataclass(frozen=True)
class Verified:
    actions: int
    snapshots: int
    unchecked_actions: int = 0
    unchecked_snapshots: int = 0
    """Of a salvaged run, only what came before its first loss can be rebuilt."""
    stored_snapshots: int = 0
    """Those of `snapshots` that were read and not rebuilt."""
    retired_snapshots: int = 0
    """Those of `unchecked_snapshots` that only another version can make."""


def verify(run: str | Path) -> Verified:
    """Raises an RtpaceError that names the first difference. It runs none of the user's code."""
    with Journal(Path(run)) as journal:
        record, limits = journal.read(), (Salvage.of(journal) or Salvage()).verifiable
    steps, counts = record.steps, []
    for index, schedule in enumerate(record.schedules):
        served = np.flatnonzero(record.header.serves(index, steps) & (steps["chooser"] == Chooser.POLICY))
        rows, intact = served, schedule
        if limits:
            samples, snapshots = limits[index]
            rows, lines = served[steps["snapshot"][served] <= snapshots], schedule.publications[: max(snapshots, 0)]
            intact = Schedule(schedule.order[:samples], schedule.updating[:samples], lines)
        recipes = {line.number: one.recipe for one, line in with_epochs(record.header.epoch, intact.publications)}
        retired = [number for number, recipe in recipes.items() if recipe.is_retired]
        rows = rows[~np.isin(steps["snapshot"][rows], retired)]
        _verify_learner(record, index, intact, rows)
        checked, stored = len(recipes) - len(retired), sum(not recipe.is_bit_exact for recipe in recipes.values())
        unchecked = len(served) - len(rows), len(schedule.publications) - checked
        counts.append((len(rows), checked, *unchecked, stored, len(retired)))
    return Verified(*map(sum, zip(*counts, strict=True)))


def _verify_learner(record: RunRecord, index: int, schedule: Schedule, served: Ints) -> None:
    header, steps = record.header, record.steps
    served = served[np.argsort(steps["snapshot"][served], kind="stable")]
    starts = np.searchsorted(steps["snapshot"][served], np.arange(len(schedule.publications) + 2))
    if starts[0] > 0 or starts[-1] < len(served):
        row = served[0 if starts[0] else -1]
        raise RtpaceError(f"{_name(record, row)} used snapshot {steps['snapshot'][row]}, which was never published")
    epoch = header.epoch
    learner, held = Publisher(header.task, epoch), HeldPolicy(epoch)

    def difference(what: str) -> RtpaceError:
        """Taking samples as they come is the same in every version so far. Screening them is not."""
        ours = epoch.recipe.arithmetic
        if epoch.arithmetic == ours or (epoch.arithmetic < ours and not epoch.samples):
            return RtpaceError(what)
        return RtpaceError(
            f"another version of rtpace made this run, with arithmetic {epoch.arithmetic} where this one has "
            f"{ours}, so verify it with that version. Here, {what}"
        )

    def read(start: int, stop: int) -> Records:
        return steps[schedule.order[start:stop]]

    def ingest_up_to(position: int) -> None:
        if not header.epoch.recipe.is_bit_exact:
            return
        start, rows = learner.processed, schedule.order[learner.processed : position]
        try:
            differs = learner.ingest(steps[rows]) != schedule.updating[start:position]
        except ValueError as error:
            raise RtpaceError(f"samples {start} to {position} cannot be learned from: {error}") from None
        if differs.any() and epoch.recipe.is_bit_exact and not epoch.recipe.is_retired:
            raise difference(f"{_name(record, rows[differs.argmax()])} differs in whether it was updating")

    _check_actions(record, held, served[: starts[1]])
    for number, logged in enumerate(schedule.publications, 1):
        ingest_up_to(logged.processed)
        epoch = logged.epoch or epoch
        if epoch.recipe.is_retired:
            continue
        if epoch.recipe.is_bit_exact:
            snapshot, rebuilt = learner.follow(logged, read)
            if rebuilt != logged:
                raise difference(f"snapshot {number} of learner {index} does not follow from the logged samples")
            held.adopt(snapshot)
        else:
            _adopt_stored(held, logged, index)
            if header.epoch.recipe.is_bit_exact:  # which may come back, and needs the samples meanwhile
                learner.follow(logged, read)
        _check_actions(record, held, served[starts[number] : starts[number + 1]])
    ingest_up_to(len(schedule.order))


def _adopt_stored(held: HeldPolicy, line: Publication, learner: int) -> None:
    try:
        first, arrays = line.number if line.epoch else held.first, unpack_arrays(line.stored)
        snapshot = Snapshot(line.number, first, line.converged, {}, line.units, arrays, line.epoch)
        if snapshot.digest() != line.digest:
            raise ValueError("it does not match its digest")
        held.adopt(snapshot)
    except ValueError as error:
        raise RtpaceError(f"snapshot {line.number} of learner {learner} is not as it was published: {error}") from None


def _check_actions(record: RunRecord, held: HeldPolicy, rows: Ints) -> None:
    header = record.header
    rounded = header.spec.box if header.config.device else None  # a device's samples have the values that it reported
    asked = questions(held.policy, header.layout, header.seed, record.steps, rows)
    for row, logged, question in zip(rows, header.layout.actions(record.steps[rows]), asked, strict=True):
        action = held.policy.decide(*question)
        if action != logged and not (rounded and agree(rounded, action, logged)):
            raise RtpaceError(
                f"{_name(record, row)} logged action {logged}, but snapshot {held.snapshot} gives {action}"
            )


def _name(record: RunRecord, row: int) -> str:
    step = record.steps[row]
    return f"plant {step['plant']}, episode {step['episode']}, step {step['step']}"
