"""Verifying a run that may have been salvaged. Only what came before its first loss can be rebuilt."""

from dataclasses import dataclass, replace
from pathlib import Path

from rtpace.core.samples import PRIOR_PLANT, Chooser
from rtpace.journal import verify as whole
from rtpace.journal.store.journal import Journal
from rtpace.journal.store.rebuilding import Salvage
from rtpace.measure.record import Schedule


@dataclass(frozen=True)
class Verified(whole.Verified):
    unchecked_actions: int = 0
    unchecked_snapshots: int = 0


def verify(run: str | Path) -> Verified:
    """Raises an RtpaceError that names the first difference. It runs none of the user's code."""
    with Journal(Path(run)) as journal:
        limits = (Salvage.of(journal) or Salvage()).verifiable
        record = journal.read() if limits else None
    if not (limits and record):
        return Verified(**vars(whole.verify(run)))
    steps, schedules, unchecked_actions = record.steps, [], 0
    for learner, (schedule, (samples, snapshots)) in enumerate(zip(record.schedules, limits, strict=True)):
        served = (steps["plant"] != PRIOR_PLANT) & (steps["plant"] % len(limits) == learner)
        beyond = served & (steps["snapshot"] > snapshots) & (steps["chooser"] == Chooser.POLICY)
        steps["chooser"][beyond] = Chooser.OTHER
        unchecked_actions += int(beyond.sum())
        lines = schedule.publications[: max(snapshots, 0)]
        schedules.append(Schedule(schedule.order[:samples], schedule.updating[:samples], lines))
    prefix = replace(record, schedules=schedules)
    actions = sum(whole._verify_learner(prefix, learner) for learner in range(len(limits)))
    checked, published = (sum(len(one.publications) for one in part.schedules) for part in (prefix, record))
    return Verified(actions, checked, unchecked_actions, published - checked)
