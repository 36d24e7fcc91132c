"""Figures of a whole run in memory. `exploiting` and `delays_of` share no code with the product, and check it."""

import contextlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from rtpace.journal import learned
from rtpace.journal.scoring import learned_values
from rtpace.journal.store import stretches
from rtpace.journal.store.frames import Batch
from rtpace.journal.store.journal import Journal
from rtpace.measure.references import PlannerReference
from rtpace.measure.tce.cost import Cost
from rtpace.measure.tce.sampled import SampledCosts
from rtpace.measure.tce.summed import SummedCosts


def learned_policy(record):
    with Journal(record.folder) as journal:
        return learned.learned_policy(journal)


def learned_reference(record):
    with Journal(record.folder) as journal:
        return learned_values(journal).reference()


def stored_costs(record):
    with Journal(record.folder) as journal:
        return journal.step_costs().get(np.argsort(record.full_order()))


def exploiting(record):
    """The steps whose controller held a frozen policy."""
    steps, flags = record.steps, np.zeros(len(record.steps), bool)
    for learner, schedule in enumerate(record.schedules):
        for line in (line for line in schedule.publications if line.epoch):
            flags[record.header.serves(learner, steps) & (steps["snapshot"] >= line.number)] = line.epoch.exploits
    return flags


class PlantDelay(NamedTuple):
    delay_step: np.ndarray
    stale_step: np.ndarray
    lag: np.ndarray
    lengths: np.ndarray
    censored: int


def delays_of(record):
    """Each plant's, from one interval for each updating sample of its learner."""
    delays = {}
    for plant, rows in record.plant_rows.items():
        learner = record.header.learner_of(plant)
        schedule, steps, places = (
            record.schedules[learner],
            record.steps[rows],
            np.argsort(record.full_order(learner))[rows],
        )
        updates = np.flatnonzero(schedule.updating)
        needs = 1 + np.searchsorted([line.processed for line in schedule.publications], updates, "right")
        opens, closes = (
            np.searchsorted(places, updates),
            np.searchsorted(np.maximum.accumulate(steps["settled"]), needs),
        )
        newest = np.append(0, needs)
        before, through = np.searchsorted(updates, places), np.searchsorted(updates, places, "right")
        lag = (before - np.searchsorted(needs, steps["snapshot"], "right")).clip(min=0)
        counts = (opens < len(steps)) & (closes > 0)
        flags = newest[through] > steps["settled"], newest[before] > steps["settled"]
        delays[plant] = PlantDelay(*flags, lag, (closes - opens)[counts], int((closes[counts] == len(steps)).sum()))
    return delays


@dataclass(frozen=True)
class Scored(Cost):
    per_step: np.ndarray = None
    """NaN where it was not computed."""


def score(steps, delay_step, reference, gamma, epsilon, seed, batch=10**9):
    """One plant's steps, by the product's counters."""
    is_sampled = isinstance(reference, PlannerReference)
    counter = SampledCosts([reference], epsilon, seed) if is_sampled else SummedCosts([reference], gamma, epsilon)
    per_step, batches = np.full(len(steps), np.nan), np.split(np.arange(len(steps)), range(batch, len(steps), batch))
    parts = [counter.add(steps[rows], rows, delay_step[rows]) for rows in batches]
    rest, costs = counter.finish(lambda share: None)
    for part in (*parts, rest):
        per_step[part.positions] = part.costs
    (cost,) = costs.values()
    return Scored(**vars(cost), per_step=per_step)


def growing(record, folder, every):
    """Writes a run again, and yields after each stretch of so many steps. Each learner lags further behind."""
    Path(folder).mkdir()
    steps, learners = record.steps[record.full_order()], len(record.schedules)
    with Journal.create(Path(folder), record.header) as journal:
        for start in range(0, len(steps) + 37 * learners, every):
            journal.add_steps(steps[start : start + every])
            for learner, schedule in enumerate(record.schedules):
                mark, stop = journal.position(learner), max(start + every - 37 * (learner + 1), 0)
                lines = [line for line in schedule.publications[mark.snapshots :] if line.processed <= stop]
                rows, updating = schedule.order[mark.samples : stop], schedule.updating[mark.samples : stop]
                journal.append(Batch.of_learner(learner, mark.samples, record.steps[rows], updating, lines))
            journal.close_stretch()
            yield journal
        journal.set_fact("outcome", {"status": "done", "error": None})


def rewritten(record, folder, every):
    list(growing(record, folder, every))
    return Path(folder)


def delete_stretches(folder, numbers, cause="expired"):
    """Returns how many steps they had."""
    with Journal(Path(folder), writable=True) as journal:
        dropped, heads = journal.tally.dropped, [journal.head(number) for number in numbers]
        own = sum(head.steps - head.prior_steps for head in heads)
        counts = {cause: getattr(dropped, cause) + own, "steps": dropped.steps + sum(head.steps for head in heads)}
        journal.drop(list(numbers), replace(dropped, **counts))
    return own


@contextlib.contextmanager
def stretches_read(monkeypatch):
    """Yields the numbers of those that are unpacked meanwhile."""
    numbers, read = set(), stretches.read_closed
    with monkeypatch.context() as patch:
        patch.setattr(
            stretches, "read_closed", lambda path, number, *more: numbers.add(number) or read(path, number, *more)
        )
        yield numbers


def figures(tree, place=""):
    """Each value by its place."""
    if not isinstance(tree, dict | list):
        return {place: tree}
    parts = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return {inner: value for key, part in parts for inner, value in figures(part, f"{place}/{key}").items()}


def assert_keeps(new, old):
    """Fields may have been added."""
    new, old = figures(new), figures(old)
    for place, value in old.items():
        assert new.get(place) == (pytest.approx(value) if isinstance(value, float) else value), place
