"""TCE from a stratified sample of steps, for the `planner` reference, whose values are dear.

loss(t) = V(s_t) - G - γ^(T-t)·V(s_T). The sample is drawn from candidates: all steps, or an even share of a long run's.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from rtpace.core.arrays import Flags, Floats, Ints, Records
from rtpace.measure.parts import InParts, NamedParts
from rtpace.measure.plants import ByPlant, PlantColumns, lots_of
from rtpace.measure.references import PlannerReference
from rtpace.measure.references.rounding import difference
from rtpace.measure.tce.ahead import HORIZONS, Ahead, Lookahead, Rows, chosen, rows_of, stacked, sum_ahead
from rtpace.measure.tce.cost import NO_STEPS, Cost, OnProgress, ScoredSteps

CANDIDATE_BYTES = 16 * 2**20
STATES_PER_GUESS = 32_768
PICKS_PER_STRATUM = 4
STEPS_PER_STRATUM = 500
"""Aimed for, within `STRATA_RANGE`."""
STRATA_RANGE = (20, 96)

_SIDES = {True: "delay_steps", False: "other_steps"}


class SampledCosts(InParts):
    def __init__(self, planners: Sequence[PlannerReference], epsilon: float, seed: int) -> None:
        """The planners repeat, if there are more plants. `seed` picks the sample."""
        self._planners, self._gamma, self._epsilon, self._seed = planners, planners[0].gamma, epsilon, seed
        self._ahead = Lookahead(self._gamma, HORIZONS)
        self._plants = PlantColumns(**dict.fromkeys(_SIDES.values(), 0))
        self._candidates: Rows = {}

    def add(self, steps: Records, positions: Ints, delay_step: Flags) -> ScoredSteps:
        """No cost is known before the end."""
        more = {name: steps[name] for name in ("obs", "next_obs", "reward")} | {"lot": lots_of(steps)}
        self._collect(self._ahead.add(rows_of(steps, positions, delay_step) | more))
        return NO_STEPS

    def _collect(self, ahead: Ahead | None) -> None:
        if ahead is None:
            return
        rows, last, ends, due = ahead
        new = {name: rows[name] for name in ("plant", "position", "delay_step", "by_fallback", "lot", "obs")}
        new["earned"], new["end"] = sum_ahead(rows["reward"], last, self._gamma), rows["next_obs"][ends]
        new["end_weight"] = np.where(rows["terminated"][ends], 0.0, self._gamma ** (ends + 1 - np.arange(len(ends))))
        new = chosen(new, due)
        self._plants.make_room(new["plant"])
        for side, name in _SIDES.items():
            self._plants.count(name, new["plant"], new["delay_step"] == side)
        self._candidates = own = stacked(self._candidates, new)
        if (size := sum(column.nbytes for column in own.values())) > CANDIDATE_BYTES:
            by_lot = np.argsort(own["lot"])
            sides = ByPlant((2 * own["plant"] + own["delay_step"])[by_lot])
            room = CANDIDATE_BYTES * len(by_lot) // size // len(sides.present)
            self._candidates = chosen(own, np.sort(by_lot[sides.order][sides.ranks() < max(room, PICKS_PER_STRATUM)]))

    def finish(self, progress: OnProgress) -> tuple[ScoredSteps, dict[int, Cost]]:
        """As if the run ended here. Nothing can be added afterwards."""
        self._collect(self._ahead.add({}))
        plants, parts, costs = np.unique(self._candidates.get("plant", [])).tolist(), [NO_STEPS], dict[int, Cost]()
        for plant in plants:
            rows = chosen(self._candidates, self._candidates["plant"] == plant)
            scored, costs[plant] = self._score(plant, rows, lambda share: progress((len(costs) + share) / len(plants)))
            parts.append(scored)
        progress(1.0)
        return ScoredSteps._make(map(np.concatenate, zip(*parts, strict=True))), costs

    def _score(self, plant: int, rows: Rows, progress: OnProgress) -> tuple[ScoredSteps, Cost]:
        planner, rng = self._planners[plant % len(self._planners)], np.random.default_rng(self._seed)
        counts = {side: int(self._plants[name][plant]) for side, name in _SIDES.items()}

        def planned(states: Floats) -> Floats:
            distinct, index = np.unique(states, axis=0, return_inverse=True)
            return planner.values(distinct, progress)[index.ravel()]

        def guessed(states: Floats) -> Floats:
            starts = range(0, len(states), STATES_PER_GUESS)
            return np.concatenate([planner.guide(states[start : start + STATES_PER_GUESS]) for start in starts])

        guesses = _losses(rows, guessed)
        strata = _strata(guesses, rows["delay_step"], counts)
        picks = [rng.choice(stratum, min(PICKS_PER_STRATUM, len(stratum)), replace=False) for stratum in strata]
        picked, per_step = np.concatenate(picks), np.full(len(guesses), np.nan)
        per_step[picked] = (_losses(chosen(rows, picked), planned) - self._epsilon).clip(min=0)

        totals, squares, variance, suboptimal, on_fallback = (
            {True: 0.0, False: 0.0},
            {True: 0.0, False: 0.0},
            0.0,
            0.0,
            0.0,
        )
        weights = {side: count / max(int((rows["delay_step"] == side).sum()), 1) for side, count in counts.items()}
        for stratum, pick in zip(strata, picks, strict=True):
            side, costs = bool(rows["delay_step"][pick[0]]), per_step[pick]
            size = len(stratum) * weights[side]
            totals[side] += size * float(costs.mean())
            squares[side] += size * float(costs.mean()) ** 2
            on_fallback += size * float(np.mean(costs * rows["by_fallback"][pick]))
            suboptimal += size * float(np.mean(costs > 0))
            if 1 < len(pick) < size:
                variance += size * (size - len(pick)) * float(costs.var(ddof=1)) / len(pick)
        for side in (side for side, weight in weights.items() if weight > 1):  # the luck of drawing the candidates
            variance += (weights[side] - 1) * max(squares[side] - totals[side] ** 2 / counts[side], 0)
        steps, error = sum(counts.values()), math.sqrt(variance)
        cost = Cost(steps, totals[True], totals[False], error, round(suboptimal), on_fallback_steps=on_fallback)
        return ScoredSteps(rows["position"][picked], per_step[picked], rows["delay_step"][picked]), cost

    def _parts(self) -> NamedParts:
        return {"ahead": self._ahead, "plants": self._plants, "candidates": self._candidates}


def _losses(rows: Rows, value: Callable[[Floats], Floats]) -> Floats:
    before, after = np.split(value(np.concatenate([rows["obs"], rows["end"]])), 2)
    return difference(before, rows["earned"] + rows["end_weight"] * after, before)


def _strata(guesses: Floats, delay_step: Flags, counts: dict[bool, int]) -> list[Ints]:
    """Groups of candidates that are alike in their guessed loss, and are all delay steps or all other steps."""
    steps = sum(counts.values())
    wanted = np.clip(steps / STEPS_PER_STRATUM, *STRATA_RANGE)
    strata: list[Ints] = []
    for side, count in counts.items():
        if len(rows := np.flatnonzero(delay_step == side)):
            # A small side gets more than its share, because its own total is reported too.
            parts = min(math.ceil(wanted * max(count / steps, 0.1)), len(rows))
            strata += np.array_split(rows[np.argsort(guesses[rows], kind="stable")], parts)
    return strata
