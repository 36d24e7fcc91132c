"""The total cost of exploration (Definition 3.1) of a plant's steps, against a reference. See docs/measuring.md."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rtpace.core.arrays import Flags, Floats, Ints, Records
from rtpace.core.samples import by_fallback
from rtpace.measure.references import GridReference, LearnedReference, PlannerReference, Reference
from rtpace.measure.references.rounding import difference

STEPS_PER_SLICE = 32_768
STATES_PER_SEARCH = 32
PICKS_PER_STRATUM = 4
STEPS_PER_STRATUM = 500
"""Aimed for, within `STRATA_RANGE`."""
STRATA_RANGE = (20, 96)

OnProgress = Callable[[float], None]


@dataclass(frozen=True)
class Cost:
    """In the plant's own reward."""

    per_step: Floats
    """NaN where it was not computed."""
    on_delay_steps: float
    on_other_steps: float
    standard_error: float | None
    """Of `total`. None if it is taken over episodes and there is only one."""
    suboptimal_steps: int
    reference_error: float | None = None
    """For the `grid` reference, how far `total` moves when the grid is halved."""
    on_fallback_steps: float = 0.0
    caused_by_fallback: float | None = None
    """The loss, on whichever step, that comes from the fallback's actions. It takes a value for every state."""

    @property
    def total(self) -> float:
        return self.on_delay_steps + self.on_other_steps


def add_costs(costs: Sequence[Cost]) -> Cost:
    """The cost of several plants together. `per_step` holds theirs one after another."""
    errors = [cost.standard_error for cost in costs if cost.standard_error is not None]
    grid_errors = [cost.reference_error for cost in costs if cost.reference_error is not None]
    caused = [cost.caused_by_fallback for cost in costs if cost.caused_by_fallback is not None]
    return Cost(
        np.concatenate([np.empty(0), *(cost.per_step for cost in costs)]),
        math.fsum(cost.on_delay_steps for cost in costs),
        math.fsum(cost.on_other_steps for cost in costs),
        math.hypot(*errors) if len(errors) == len(costs) else None,
        sum(cost.suboptimal_steps for cost in costs),
        # Plants may share a grid, so these errors are not independent.
        math.fsum(grid_errors) if grid_errors else None,
        math.fsum(cost.on_fallback_steps for cost in costs),
        math.fsum(caused) if caused else None,
    )


def score(
    steps: Records,
    delay_step: Flags,
    reference: Reference,
    gamma: float,
    epsilon: float,
    seed: int,
    progress: OnProgress = lambda fraction: None,
) -> Cost:
    """Score one plant's steps, in the order they happened. `seed` picks the planner's sample."""
    if delay_step.shape != steps.shape:
        raise ValueError("delay_step needs one flag for each step")
    if not isinstance(reference, LearnedReference) and reference.gamma != gamma:
        raise ValueError(f"the reference was solved for a discount of {reference.gamma}, not {gamma}")
    if len(steps) == 0:
        cost = Cost(np.empty(0), 0.0, 0.0, 0.0, 0)
    elif isinstance(reference, PlannerReference):
        cost = _score_sample(steps, delay_step, reference, epsilon, np.random.default_rng(seed), progress)
    else:
        last, is_learned = episode_ends(steps), isinstance(reference, LearnedReference)
        gaps_of = partial(reference.gaps, gamma=gamma) if isinstance(reference, LearnedReference) else reference.gaps
        overlap = reference.past_steps if isinstance(reference, LearnedReference) else 0
        gaps = np.atleast_2d(_in_slices(gaps_of, steps, STEPS_PER_SLICE, progress, overlap))
        excess = [sum_ahead(row, last, gamma) - epsilon for row in gaps]
        # Without a model the loss is as noisy as the return, and clipping it would charge even the optimal policy.
        per_step = excess[0] if is_learned else excess[0].clip(min=0)
        cost = Cost(
            per_step,
            float(per_step[delay_step].sum()),
            float(per_step[~delay_step].sum()),
            _error_over_episodes(per_step, last),
            int(np.count_nonzero(per_step > 0)),
            on_fallback_steps=float(per_step[by_fallback(steps)].sum()),
        )
        if not is_learned:  # which knows no better action where the fallback must act
            caused = sum_ahead(gaps[0] * by_fallback(steps), last, gamma)
            cost = replace(cost, caused_by_fallback=float(caused.sum()))
        if isinstance(reference, GridReference):
            cost = replace(cost, reference_error=abs(cost.total - float(excess[1].clip(min=0).sum())))
    progress(1.0)
    return cost


def episode_ends(steps: Records) -> Flags:
    """Flags the steps after which nothing more of the same episode is known."""
    last: Flags = steps["terminated"] | steps["truncated"]
    last[:-1] |= (np.diff(steps["boot"]) != 0) | (np.diff(steps["episode"]) != 0) | (np.diff(steps["sequence"]) != 1)
    last[-1] = True
    return last


def sum_ahead(terms: Floats, last: Flags, gamma: float) -> Floats:
    """x(t) = terms(t) + γ·x(t+1) within each episode. The reach doubles in each pass, and zeros stay exact."""
    sums, carry, reach = terms.copy(), np.where(last, 0.0, gamma), 1
    while carry.any():
        sums[:-reach] += carry[:-reach] * sums[reach:]
        carry[:-reach] *= carry[reach:]
        reach *= 2
    return sums


def _error_over_episodes(per_step: Floats, last: Flags) -> float | None:
    """From differences between successive episodes, so that the trend of learning is not taken for noise."""
    totals = np.add.reduceat(per_step, np.flatnonzero(np.roll(last, 1)))
    return math.sqrt(len(totals) * np.mean(np.diff(totals) ** 2) / 2) if len(totals) > 1 else None


def _in_slices(
    compute: Callable[[np.ndarray], Floats],
    rows: np.ndarray,
    size: int,
    report: OnProgress = lambda fraction: None,
    overlap: int = 0,
) -> Floats:
    results = []
    for start in range(0, len(rows), size):
        report(start / len(rows))
        before = min(start, overlap)
        results.append(compute(rows[start - before : start + size])[..., before:])
    return np.concatenate(results, axis=-1)


def _score_sample(
    steps: Records,
    delay_step: Flags,
    planner: PlannerReference,
    epsilon: float,
    rng: np.random.Generator,
    report: OnProgress,
) -> Cost:
    """loss(t) = V(s_t) - G - γ^(T-t)·V(s_T), on a stratified sample of steps."""
    last = episode_ends(steps)
    ends = np.flatnonzero(last)
    end = np.repeat(ends, np.diff(ends, prepend=-1))
    earned = sum_ahead(steps["reward"], last, planner.gamma)
    end_weight = np.where(steps["terminated"][end], 0.0, planner.gamma ** (end + 1 - np.arange(len(steps))))

    def losses(rows: Ints, value: Callable[[Floats], Floats]) -> Floats:
        ending, end_of_row = np.unique(end[rows], return_inverse=True)
        values = value(np.concatenate([steps["obs"][rows], steps["next_obs"][ending]]))
        before, after = values[: len(rows)], values[len(rows) :][end_of_row]
        return difference(before, earned[rows] + end_weight[rows] * after, before)

    def planned(states: Floats) -> Floats:
        distinct, index = np.unique(states, axis=0, return_inverse=True)
        return _in_slices(lambda part: planner.plan(part)[0], distinct, STATES_PER_SEARCH, report)[index.ravel()]

    guesses = _in_slices(lambda rows: losses(rows, planner.guide), np.arange(len(steps)), STEPS_PER_SLICE)
    strata = _strata(guesses, delay_step)
    picks = [rng.choice(stratum, min(PICKS_PER_STRATUM, len(stratum)), replace=False) for stratum in strata]
    picked = np.concatenate(picks)
    per_step = np.full(len(steps), np.nan)
    per_step[picked] = (losses(picked, planned) - epsilon).clip(min=0)

    totals, variance, suboptimal = {True: 0.0, False: 0.0}, 0.0, 0.0
    on_fallback = 0.0
    for stratum, pick in zip(strata, picks, strict=True):
        size, costs = len(stratum), per_step[pick]
        totals[bool(delay_step[pick[0]])] += size * float(costs.mean())
        on_fallback += size * float(np.mean(costs * by_fallback(steps[pick])))
        suboptimal += size * float(np.mean(costs > 0))
        if len(pick) < size:
            variance += size * (size - len(pick)) * float(costs.var(ddof=1)) / len(pick)
    return Cost(
        per_step, totals[True], totals[False], math.sqrt(variance), round(suboptimal), on_fallback_steps=on_fallback
    )


def _strata(guesses: Floats, delay_step: Flags) -> list[Ints]:
    """Groups of steps that are alike in their guessed loss, and are all delay steps or all other steps."""
    wanted = np.clip(len(guesses) / STEPS_PER_STRATUM, *STRATA_RANGE)
    strata: list[Ints] = []
    for side in (delay_step, ~delay_step):
        rows = np.flatnonzero(side)
        if len(rows):
            # A small side gets more than its share, because its own total is reported too.
            count = min(math.ceil(wanted * max(len(rows) / len(guesses), 0.1)), len(rows))
            strata += np.array_split(rows[np.argsort(guesses[rows], kind="stable")], count)
    return strata
