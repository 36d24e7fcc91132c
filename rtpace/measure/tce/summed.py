"""TCE from the gap of every step: the `exact`, `grid` and `learned` references."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from rtpace.core.arrays import Flags, Floats, Ints, Records
from rtpace.core.samples import joined
from rtpace.measure.parts import InParts, NamedParts
from rtpace.measure.plants import ByPlant, PlantColumns
from rtpace.measure.references import GridReference, LearnedReference, PlannerReference, Reference
from rtpace.measure.tce.ahead import HORIZONS, Ahead, Lookahead, rows_of, sum_ahead
from rtpace.measure.tce.cost import NO_STEPS, Cost, OnProgress, ScoredSteps

STEPS_PER_SLICE = 32_768
MAX_SCREENED_APART = 32
"""With more plants, a batch has too few steps of each to show what is usual."""

_SUMS = ("on_delay_steps", "on_other_steps", "on_fallback_steps", "caused_by_fallback", "on_halved_grid")


class SummedCosts(InParts):
    def __init__(
        self, references: Sequence[Reference], gamma: float, epsilon: float, horizons: float = HORIZONS
    ) -> None:
        """The references repeat, if there are more plants."""
        self._references, self._gamma, self._epsilon = references, gamma, epsilon
        self._is_learned, self._is_grid = (isinstance(references[0], one) for one in (LearnedReference, GridReference))
        self._ahead = Lookahead(gamma, horizons)
        episodes = {"episodes": 0, "open_episode": 0.0, "last_episode": math.nan, "squared_changes": 0.0}
        self._plants = PlantColumns(steps=0, suboptimal_steps=0, **dict.fromkeys(_SUMS, 0.0), **episodes)
        self._past: dict[str, Records] = {}

    def add(self, steps: Records, positions: Ints, delay_step: Flags) -> ScoredSteps:
        """Takes the plants' next steps, and gives those whose cost is now known."""
        gaps = np.empty((len(steps), 1 + self._is_grid))
        for reference, rows in self._groups(steps["plant"]):
            for start in range(0, len(rows), STEPS_PER_SLICE):
                part = rows[start : start + STEPS_PER_SLICE]
                gaps[part] = np.atleast_2d(self._gaps(reference, steps.take(part))).T
        return self._count(self._ahead.add(rows_of(steps, positions, delay_step) | {"gaps": gaps}))

    def _groups(self, plants: Ints) -> Iterator[tuple[Reference, Ints]]:
        """Plants that share a model are looked at together. A learned reference may look at a plant's past."""
        firsts = {id(one): place for place, one in reversed(list(enumerate(self._references)))}
        shared = np.array([firsts[id(one)] for one in self._references])
        is_apart = getattr(self._references[0], "past_steps", 0) or plants.max(initial=0) < MAX_SCREENED_APART
        groups = ByPlant(plants if self._is_learned and is_apart else shared[plants % len(shared)])
        split = np.split(np.arange(len(plants))[groups.order], groups.firsts[1:])
        for group, rows in zip(groups.present.tolist(), split, strict=False):
            yield self._references[group % len(shared)], rows

    def _gaps(self, reference: Reference, steps: Records) -> Floats:
        assert not isinstance(reference, PlannerReference)
        if not isinstance(reference, LearnedReference):
            return reference.gaps(steps)
        if not reference.past_steps:
            return reference.gaps(steps, self._gamma)
        plant = str(steps["plant"][0])
        together = joined([self._past.get(plant, steps[:0]), steps], steps.dtype)
        self._past[plant] = together[-reference.past_steps :].copy()
        return reference.gaps(together, self._gamma)[-len(steps) :]

    def _count(self, ahead: Ahead | None) -> ScoredSteps:
        if ahead is None:
            return NO_STEPS
        (rows, last, _, due), own = ahead, self._plants

        def losses(gaps: Floats) -> Floats:
            return sum_ahead(gaps, last, self._gamma)[due]

        costs = losses(rows["gaps"][:, 0]) - self._epsilon
        # Without a model the loss is as noisy as the return, and clipping it would charge even the optimal policy.
        costs = costs if self._is_learned else costs.clip(min=0)
        by_plant, delay_step = ByPlant(rows["plant"][due]), rows["delay_step"][due]
        own.make_room(by_plant.present)
        own.count("steps", plants := by_plant.plants)
        own.count("suboptimal_steps", plants, costs > 0)
        own.add("on_delay_steps", plants, costs * delay_step)
        own.add("on_other_steps", plants, costs * ~delay_step)
        if rows["by_fallback"].any():
            own.add("on_fallback_steps", plants, costs * rows["by_fallback"][due])
            own.add("caused_by_fallback", plants, losses(rows["gaps"][:, 0] * rows["by_fallback"]))
        if self._is_grid:
            own.add("on_halved_grid", plants, (losses(rows["gaps"][:, 1]) - self._epsilon).clip(min=0))
        if len(costs):
            self._count_episodes(by_plant, costs, last[due])
        return ScoredSteps(rows["position"][due], costs, delay_step)

    def _count_episodes(self, by_plant: ByPlant, costs: Floats, last: Flags) -> None:
        """The error comes from differences between successive episodes, so that a trend is not taken for noise."""
        own, begins = self._plants, np.roll(last, 1)
        begins[by_plant.firsts] = True
        starts = np.flatnonzero(begins)
        totals, plants = np.add.reduceat(costs, starts), by_plant.plants[starts]
        totals[np.searchsorted(starts, by_plant.firsts)] += own["open_episode"][by_plant.present]
        has_ended = last[np.append(starts[1:], len(costs)) - 1]
        own["open_episode"][by_plant.present] = 0
        own["open_episode"][plants[~has_ended]] = totals[~has_ended]
        ended, totals = ByPlant(plants[has_ended]), totals[has_ended]
        own.count("episodes", ended.plants)
        own.add("squared_changes", ended.plants, np.nan_to_num(totals - ended.before(totals, own["last_episode"])) ** 2)

    def finish(self, progress: OnProgress) -> tuple[ScoredSteps, dict[int, Cost]]:
        """As if the run ended here. Nothing can be added afterwards."""
        rest = self._count(self._ahead.add({}))
        progress(1.0)
        return rest, {plant: self._cost(plant) for plant in np.flatnonzero(self._plants["steps"]).tolist()}

    def _cost(self, plant: int) -> Cost:
        own = {name: column[plant].item() for name, column in self._plants.state().items()}
        total, episodes = own["on_delay_steps"] + own["on_other_steps"], own["episodes"]
        return Cost(
            own["steps"],
            own["on_delay_steps"],
            own["on_other_steps"],
            math.sqrt(episodes * own["squared_changes"] / (episodes - 1) / 2) if episodes > 1 else None,
            own["suboptimal_steps"],
            abs(total - own["on_halved_grid"]) if self._is_grid else None,
            own["on_fallback_steps"],
            None if self._is_learned else own["caused_by_fallback"],  # it knows no better action where one must act
        )

    def _parts(self) -> NamedParts:
        return {"ahead": self._ahead, "plants": self._plants, "past": self._past}
