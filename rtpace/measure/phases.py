"""Who chose a run's steps: the exploring policy, the settled or frozen one, or the fallback."""

import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from rtpace.config.header import Header
from rtpace.core.arrays import Flags, Ints, Records
from rtpace.core.learner import Recipe
from rtpace.core.policy import Policy
from rtpace.core.samples import PRIOR_PLANT, Chooser, by_fallback
from rtpace.core.snapshot import Epoch, HeldPolicy, Publication
from rtpace.host.faults import log
from rtpace.host.text import printable
from rtpace.learners.stored import restore
from rtpace.measure.episodes import Episodes
from rtpace.measure.record import RunRecord

OutlookFigures = dict[str, Any]
"""As `outlook` in summary.json."""


def settles(recipe: Recipe) -> bool:
    """Whether its policies have an outlook. That is then shown in place of a count of units."""
    return not recipe.is_bit_exact and recipe.policy().outlook is not None


class Settling:
    """Whether the first learner still explores, since which step it has not, and what its policy earns.

    A controller lets it `follow` its policy. Others `add` the learner's snapshots, and the steps in its order.
    """

    def __init__(self, header: Header) -> None:
        self._header = header
        self._epoch = header.epoch
        self._outlook = header.epoch.recipe.policy().outlook if settles(header.epoch.recipe) else None
        self._followed = self._steps = 0
        self._logged: set[str] = set()
        self._has_open_remark = False
        self._unsettle()

    def _unsettle(self) -> None:
        self._snapshot: int | None = None
        """The first of the unbroken stretch that does not explore, up to the newest."""
        self._step: int | None = None
        """So many came before the first step on it. None until that is seen."""
        self._episodes, self._count, self._total = Episodes(), 0, 0.0

    def _note(self, number: int, epoch: Epoch, policy: Policy | None) -> None:
        self._outlook = outlook = None if policy is None else policy.outlook
        if outlook and (epoch.exploits or not outlook.is_exploring):
            self._snapshot = self._snapshot or number
        elif self._snapshot:
            self._unsettle()

    def follow(self, held: HeldPolicy, steps: int) -> None:
        """`steps` were taken before now. An empty policy says nothing of a learner that has only just been met."""
        if held.snapshot and held.snapshot != self._followed:
            self._followed, was_settled = held.snapshot, self._snapshot
            self._note(held.snapshot, held.epoch, held.policy)
            if was_settled and not self._snapshot:
                log.warning("the learner explores again after step %s, so some actions are trials", f"{steps:,}")
            if self._snapshot and self._step is None:
                self._step = steps
            self._log_remarks(self._outlook.remarks if self._outlook else (), steps)

    def _log_remarks(self, remarks: tuple[str, ...], steps: int) -> None:
        for remark in remarks:
            if (gist := re.sub(r"\d+%", "", remark)) not in self._logged:  # a share changes with every plan
                self._logged.add(gist)
                self._has_open_remark = True
                log.warning("%s", printable(remark))
        if self._has_open_remark and self._snapshot and not remarks:
            self._has_open_remark = False
            log.warning("the learner knows enough after step %s, so its earlier remarks no longer hold", f"{steps:,}")

    def add_snapshots(self, lines: Iterable[Publication]) -> None:
        """No later than the steps that were taken on them."""
        for line in lines:
            self._epoch = line.epoch or self._epoch
            if line.stored or line.epoch:
                policy = None if self._epoch.recipe.is_bit_exact else self._epoch.recipe.policy()
                if policy is not None:
                    restore(policy.apply, line.stored)
                self._note(line.number, self._epoch, policy)

    def add_steps(self, steps: Records, order: Ints | None = None) -> None:
        """With an `order`, as for `steps[order]`."""
        rows = np.arange(len(steps)) if order is None else order
        rows = rows[steps["plant"][rows] != PRIOR_PLANT]
        if self._snapshot:
            settled = (self._header.serves(0, steps) & (steps["snapshot"] >= self._snapshot))[rows]
            if self._step is None and settled.any():
                self._step = self._steps + int(settled.argmax())
            returns = self._episodes.add(steps[rows[settled]])[1]
            self._count, self._total = self._count + len(returns), self._total + float(returns.sum())
        self._steps += len(rows)

    def figures(self) -> OutlookFigures | None:
        """None for a learner with no outlook."""
        if self._outlook is None:
            return None
        predicted, step = self._outlook.predicted_return, self._steps if self._step is None else self._step
        return {
            "exploring": self._snapshot is None,
            "settled_at_step": step if self._snapshot else None,
            "predicted_return": float(predicted) if predicted is not None and math.isfinite(predicted) else None,
            "measured_return": self._total / self._count if self._count else None,
            "measured_episodes": self._count,
            "remarks": list(self._outlook.remarks),
        }


def settling_of(record: RunRecord) -> Settling:
    settling = Settling(record.header)
    settling.add_snapshots(record.schedules[0].publications)
    if settling.figures():
        settling.add_steps(record.steps, record.full_order())
    return settling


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
