"""Who chose a run's steps: the exploring policy, the frozen one or the fallback."""

from typing import Any

import numpy as np

from rtpace.config.header import Header
from rtpace.core.arrays import Flags, Records
from rtpace.core.samples import Chooser, by_fallback
from rtpace.measure.record import RunRecord


def exploiting(record: RunRecord) -> Flags:
    """The steps whose controller held a frozen policy."""
    steps, flags = record.steps, np.zeros(len(record.steps), bool)
    for learner, schedule in enumerate(record.schedules):
        epochs = [(0, False), *((line.number, line.epoch.exploits) for line in schedule.publications if line.epoch)]
        starts, frozen = map(np.array, zip(*epochs, strict=True))
        served = record.header.serves(learner, steps)
        flags[served] = frozen[np.searchsorted(starts, steps["snapshot"][served], "right") - 1]
    return flags


def interventions(header: Header, steps: Records) -> dict[str, Any] | None:
    """What the fallback did in these steps, which are sorted as in a run's record. None if there is no fallback."""
    settings, taken = header.config.fallback, by_fallback(steps)
    if not (settings.given or taken.any()):
        return None
    goes_on = np.roll(taken, 1) & (steps["step"] > 0)
    violating, limits = np.zeros(len(steps), bool), {}
    for limit in settings.limits_on(header.spec.observations):
        reached = steps["next_obs"][:, limit.source]
        outside = (reached < limit.low) | (reached > limit.high)
        violating |= outside
        limits[header.spec.observations[limit.source]] = {
            "lowest": float(reached.min()) if len(steps) else None,
            "highest": float(reached.max()) if len(steps) else None,
            "violations": int(outside.sum()),
        }
    return {
        "interventions": int((taken & ~goes_on).sum()),
        "steps": int(taken.sum()),
        "near_limit_steps": int((steps["chooser"] == Chooser.LIMIT).sum()),
        "no_data_steps": int((steps["chooser"] == Chooser.NO_DATA).sum()),
        "violations": int(violating.sum()),
        "limits": limits,
    }
