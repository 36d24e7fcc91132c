"""Mending a learner's order and snapshots, so that they fit the steps that were salvaged.

Whatever survives keeps its place. Steps whose place is lost fill the holes in the order of their times, and count as
not updating. A lost snapshot gets a stand-in with nothing new, because steps name snapshots by number.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rtpace.core.arrays import Flags, Ints, Records
from rtpace.core.samples import PRIOR_PLANT
from rtpace.core.snapshot import Epoch, Publication
from rtpace.journal.store.format import INTAKE, find_rows, source_keys
from rtpace.measure.record import UNPUBLISHED, Schedule, with_epochs

_NEVER = 2**62


class Mended(NamedTuple):
    schedule: Schedule
    unordered_steps: int
    lost_snapshots: int
    exact_samples: int
    exact_snapshots: int
    """Up to these two, the schedule is the one that was followed."""


def mend(
    steps: Records, blocks: dict[int, bytes], first: Epoch, lines: Sequence[Publication], samples: int, snapshots: int
) -> Mended:
    """`blocks` are those of the intake, by position. There were at least so many samples and snapshots."""
    entries = np.frombuffer(b"".join(blocks.values()), INTAKE)
    spans = [np.arange(start, start + len(block) // INTAKE.itemsize) for start, block in blocks.items()]
    positions = np.concatenate([np.empty(0, np.int64), *spans])
    rows, found = find_rows(entries, steps)
    places, updating = np.full(len(steps), _NEVER), np.zeros(len(steps), bool)
    places[rows[found]], updating[rows[found]] = positions[found], entries["updating"][found]
    is_known = places < _NEVER

    samples = max(samples, int(positions.max(initial=-1)) + 1, *(line.processed for line in lines), 0)
    holes = np.setdiff1d(np.arange(min(samples, len(positions) + len(steps) + 1)), positions)
    by_time = np.lexsort((steps["time_ns"], steps["boot"], steps["plant"] != PRIOR_PLANT))
    fillers = by_time[~is_known[by_time]][: len(holes)]
    places[fillers] = holes[: len(fillers)]
    _keep_each_source_in_order(steps, places, is_known)
    order = np.argsort(places, kind="stable")[: np.count_nonzero(places < _NEVER)]

    exact_samples = int(min(holes.min(initial=samples), positions[~found].min(initial=samples)))
    survivors = {line.number: line for line in lines}
    newest = max([snapshots, *survivors])
    whole = {
        line.number
        for epoch, line in with_epochs(first, sorted(lines))
        if epoch.recipe.is_bit_exact or line.stored or not line.digest
    }
    first_lost = next(n for n in range(1, newest + 2) if n not in whole or survivors[n].processed > exact_samples)
    publications = _renumbered(survivors, newest, places[order])
    if first_lost <= newest:  # what came after it was learned by a learner that had published it
        exact_samples = survivors[first_lost - 1].processed if first_lost > 1 else 0
    schedule = Schedule(order, updating[order], publications)
    return Mended(schedule, int((~is_known[order]).sum()), newest - len(whole), exact_samples, first_lost - 1)


def _keep_each_source_in_order(steps: Records, places: Ints, is_known: Flags) -> None:
    bounds = [0, *(np.flatnonzero(np.diff(source_keys(steps))) + 1).tolist(), len(steps)]
    for own in map(slice, bounds[:-1], bounds[1:]):
        next_known = np.minimum.accumulate(np.where(is_known[own], places[own], _NEVER)[::-1])[::-1]
        places[own] = np.maximum.accumulate(np.minimum(places[own], next_known))


def _renumbered(survivors: dict[int, Publication], newest: int, places: Ints) -> list[Publication]:
    """With their counts of samples in the new order, in which each sample had one of these places before."""
    publications, last = [], UNPUBLISHED
    for number in range(1, newest + 1):
        if line := survivors.get(number):
            epoch = line.epoch
            if epoch and epoch.samples:
                samples, *changes = places.searchsorted([epoch.samples, *epoch.changes]).clip(1).tolist()
                epoch = replace(epoch, samples=samples, changes=tuple(changes))
            last = line._replace(processed=max(int(places.searchsorted(line.processed)), last.processed), epoch=epoch)
        else:
            last = last._replace(number=number, work=0, digest=0, epoch=None, stored=b"")
        publications.append(last)
    return publications
