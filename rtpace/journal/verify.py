"""`rtpace replay --verify`: rebuild every snapshot from the journal, and take every decision again."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rtpace.core.arrays import Ints
from rtpace.core.errors import RtpaceError
from rtpace.core.policy import Policy
from rtpace.core.samples import Chooser
from rtpace.cython_ext.kernels import stream_key
from rtpace.journal.store.journal import read_run
from rtpace.learners.pac.learner import Learner, fed_learner
from rtpace.learners.pac.rule import ARITHMETIC
from rtpace.measure.record import RunRecord


@dataclass(frozen=True)
class Verified:
    actions: int
    snapshots: int


def verify(run: str | Path) -> Verified:
    """Raises an RtpaceError that names the first difference. It runs none of the user's code."""
    record = read_run(Path(run))
    checked = [_verify_learner(record, learner) for learner in range(record.header.learners)]
    return Verified(sum(checked), sum(len(schedule.publications) for schedule in record.schedules))


def _verify_learner(record: RunRecord, index: int) -> int:
    header, steps, schedule = record.header, record.steps, record.schedules[index]
    plants = steps["plant"]
    served = np.flatnonzero((plants >= 0) & (plants % header.learners == index) & (steps["chooser"] == Chooser.POLICY))
    served = served[np.argsort(steps["snapshot"][served], kind="stable")]
    starts = np.searchsorted(steps["snapshot"][served], np.arange(len(schedule.publications) + 2))
    if starts[0] > 0 or starts[-1] < len(served):
        row = served[0 if starts[0] else -1]
        raise RtpaceError(f"{_name(record, row)} used snapshot {steps['snapshot'][row]}, which was never published")
    learner, policy = Learner(header.rule, header.layout), Policy(header.rule)
    epoch_rule = header.rule

    def difference(what: str) -> RtpaceError:
        """Taking samples as they come is the same in every version so far. Screening them is not."""
        if epoch_rule.arithmetic == ARITHMETIC or (epoch_rule.arithmetic < ARITHMETIC and not epoch_rule.tuned_on):
            return RtpaceError(what)
        return RtpaceError(
            f"another version of rtpace made this run, with arithmetic {epoch_rule.arithmetic} where this one has "
            f"{ARITHMETIC}, so verify it with that version. Here, {what}"
        )

    def ingest_up_to(position: int) -> None:
        start, rows = learner.processed, schedule.order[learner.processed : position]
        try:
            differs = learner.ingest(steps[rows]) != schedule.updating[start:position]
        except ValueError as error:
            raise RtpaceError(f"samples {start} to {position} cannot be learned from: {error}") from None
        if differs.any():
            raise difference(f"{_name(record, rows[differs.argmax()])} differs in whether it was updating")

    _check_actions(record, policy, served[: starts[1]])
    for number, logged in enumerate(schedule.publications, 1):
        ingest_up_to(logged.processed)
        if logged.rule is not None:
            epoch_rule = logged.rule
            learner.revise(fed_learner(logged.rule, header.layout, steps, schedule.order[: logged.processed]))
        snapshot, rebuilt = learner.publish(logged.work)
        if rebuilt != logged:
            raise difference(f"snapshot {number} of learner {index} does not follow from the logged samples")
        policy.adopt(snapshot)
        _check_actions(record, policy, served[starts[number] : starts[number + 1]])
    ingest_up_to(len(schedule.order))
    return len(served)


def _check_actions(record: RunRecord, policy: Policy, rows: Ints) -> None:
    header, steps = record.header, record.steps[rows]
    inputs = np.ascontiguousarray(header.layout.inputs(steps))
    fields = (steps[name].tolist() for name in ("plant", "boot", "sequence", "action", "mask", "bound"))
    for place, (plant, boot, sequence, logged, mask, bound) in enumerate(zip(*fields, strict=True)):
        key = stream_key(header.seed, plant, boot)
        action = policy.units.decide(inputs[place], bytes(mask), bound[0] if bound else math.inf, key, sequence)
        if action != logged:
            raise RtpaceError(
                f"{_name(record, rows[place])} logged action {logged}, but snapshot {policy.snapshot} gives {action}"
            )


def _name(record: RunRecord, row: int) -> str:
    step = record.steps[row]
    return f"plant {step['plant']}, episode {step['episode']}, step {step['step']}"
