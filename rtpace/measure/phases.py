"""Who chose a run's steps: the exploring policy, the settled or frozen one, or the fallback."""

import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from rtpace.config.header import Header
from rtpace.core.arrays import Records, State
from rtpace.core.learner import Recipe
from rtpace.core.policy import Outlook, Policy
from rtpace.core.samples import PRIOR_PLANT, Chooser, by_fallback
from rtpace.core.snapshot import Epoch, HeldPolicy, Publication
from rtpace.host.faults import log
from rtpace.host.text import printable
from rtpace.learners.stored import EPOCH, restore
from rtpace.measure.episodes import Episodes
from rtpace.measure.plants import ByPlant, PlantColumns, summed_on

OutlookFigures = dict[str, Any]
"""As `outlook` in summary.json."""

_COUNTS = ("interventions", "steps", "near_limit_steps", "no_data_steps", "violations")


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

    def add_steps(self, steps: Records) -> None:
        produced = steps["plant"] != PRIOR_PLANT
        if self._snapshot:
            settled = self._header.serves(0, steps) & (steps["snapshot"] >= self._snapshot)
            if self._step is None and settled.any():
                self._step = self._steps + int(produced[: settled.argmax()].sum())
            returns = self._episodes.add(steps if settled.all() else steps.compress(settled))[1]
            self._count, self._total = self._count + len(returns), float(summed_on(self._total, returns))
        self._steps += int(produced.sum())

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

    def state(self) -> State:
        return {
            "epoch": EPOCH.dump_json(self._epoch).decode(),
            "outlook": self._outlook and self._outlook._asdict(),
            "steps": self._steps,
            "settled_snapshot": self._snapshot,
            "settled_step": self._step,
            "episodes": self._episodes.state(),
            "measured_episodes": self._count,
            "measured_total": self._total,
        }

    def restore(self, state: State) -> None:
        """Raises a ValueError, TypeError or LookupError if it is malformed."""
        self._epoch, outlook = EPOCH.validate_json(state["epoch"]), state["outlook"]
        self._outlook = outlook and Outlook(**outlook | {"remarks": tuple(outlook["remarks"])})
        self._steps, self._snapshot, self._step = state["steps"], state["settled_snapshot"], state["settled_step"]
        self._episodes.restore(state["episodes"])
        self._count, self._total = state["measured_episodes"], state["measured_total"]


class Interventions:
    """What the fallback did, and how near each plant came to its limits."""

    def __init__(self, header: Header) -> None:
        settings, names = header.config.fallback, header.spec.observations
        self._is_given = settings.given
        self._limits = {names[limit.source]: limit for limit in settings.limits_on(names)}
        self._plants = PlantColumns(**dict.fromkeys(_COUNTS, 0), was_taken=False)
        self._reached = {name: PlantColumns(lowest=math.inf, highest=-math.inf, violations=0) for name in self._limits}

    def add(self, steps: Records, by_plant: ByPlant) -> None:
        own, plants, order = self._plants, by_plant.plants, by_plant.order
        taken, choosers = by_fallback(steps)[order], steps["chooser"][order]
        own.make_room(by_plant.present)
        goes_on = by_plant.before(taken, own["was_taken"]) & (steps["step"][order] > 0)
        own.count("interventions", plants, taken & ~goes_on)
        own.count("steps", plants, taken)
        own.count("near_limit_steps", plants, choosers == Chooser.LIMIT)
        own.count("no_data_steps", plants, choosers == Chooser.NO_DATA)
        violating = np.zeros(len(steps), bool)
        for name, limit in self._limits.items():
            reached, figures = steps["next_obs"][order, limit.source], self._reached[name]
            violating |= (outside := (reached < limit.low) | (reached > limit.high))
            figures.make_room(by_plant.present)
            figures.count("violations", plants, outside)
            np.minimum.at(figures["lowest"], plants, reached)
            np.maximum.at(figures["highest"], plants, reached)
        own.count("violations", plants, violating)

    def figures(self, plant: int | None = None) -> dict[str, Any] | None:
        """Of one plant, or of all. None if there is no fallback."""
        counts = {name: self._plants.total(name, plant) for name in _COUNTS}
        if not (self._is_given or counts["steps"]):
            return None
        limits = {}
        for name, figures in self._reached.items():
            lowest = float(figures.of("lowest", plant).min(initial=math.inf))
            highest = float(figures.of("highest", plant).max(initial=-math.inf))
            extremes = (
                {"lowest": lowest, "highest": highest} if lowest <= highest else {"lowest": None, "highest": None}
            )
            limits[name] = {**extremes, "violations": figures.total("violations", plant)}
        return {**counts, "limits": limits}

    def state(self) -> State:
        return {"plants": self._plants.state(), "limits": {name: one.state() for name, one in self._reached.items()}}

    def restore(self, state: State) -> None:
        """A limit that is new counts from here on."""
        self._plants.restore(state["plants"])
        for name in self._reached.keys() & state["limits"].keys():
            self._reached[name].restore(state["limits"][name])


def interventions(header: Header, steps: Records) -> dict[str, Any] | None:
    counted = Interventions(header)
    counted.add(steps, ByPlant(steps["plant"]))
    return counted.figures()
