"""The one screen for bad readings. Whatever is chosen, fitted or solved from samples leaves out those that it marks.

It is a function of the samples alone, and gives the same answer on every processor. docs/tuning.md has the main rules.
"""

from typing import NamedTuple

import numpy as np

from rtpace.core.arrays import Flags, Ints, Records
from rtpace.core.learner import Recipe, Task
from rtpace.core.metric import APART
from rtpace.learners.screen.odd_readings import blackouts, odd_readings
from rtpace.learners.screen.odd_rewards import odd_rewards
from rtpace.learners.screen.trail import Trail

SLICE_ROWS = 65_536
"""Samples are judged a slice at a time, together with the slice before, so memory stays flat."""
MIN_SAMPLES = 50
"""Fewer do not show what is usual."""


class Glitch(NamedTuple):
    row: int
    """The first sample that shows it."""
    source: int | None
    """The input, or None for the reward."""
    value: float


class Suspects(NamedTuple):
    flags: Flags
    glitches: list[Glitch]


class Screen:
    """Give it slices of samples in a learner's order."""

    def __init__(self, task: Task, recipe: Recipe) -> None:
        self._task, self._recipe = task, recipe
        self._before = task.layout.records(b"")

    def judge(self, records: Records) -> Suspects:
        known, earlier, self._before = len(self._before), self._before, records
        together = np.concatenate([earlier, records], dtype=records.dtype) if known else records
        flags, glitches = _suspects(self._task, self._recipe, together)
        return Suspects(flags[known:], [one._replace(row=one.row - known) for one in glitches if one.row >= known])


def suspects(task: Task, recipe: Recipe, records: Records, order: Ints | None = None) -> Suspects:
    """With an `order`, as for `records[order]`."""
    count = len(records if order is None else order)
    screen, flags, glitches = Screen(task, recipe), np.zeros(count, bool), []
    for start in range(0, count, SLICE_ROWS):
        part = slice(start, start + SLICE_ROWS)
        flags[part], found = screen.judge(records[part if order is None else order[part]])
        glitches += [glitch._replace(row=start + glitch.row) for glitch in found]
    return Suspects(flags, glitches)


def without(records: Records, flags: Flags) -> Records:
    return records[~flags] if flags.any() else records


def _suspects(task: Task, recipe: Recipe, records: Records) -> Suspects:
    flags = np.zeros(len(records), bool)
    if len(records) < MIN_SAMPLES:
        return Suspects(flags, [])
    layout, axes = task.layout, recipe.metric.axes if recipe.metric else ()
    categories = {axis.source for axis in axes if axis.weight == APART and not axis.cell}
    # An input that one revision leaves out may come back in the next.
    used = range(layout.input_count) if "weights" in recipe.automatic or not axes else {axis.source for axis in axes}
    sources = sorted(used)
    trail, glitches = Trail(layout, records, sources), []
    odd = np.zeros(len(trail.arrival) - 1, bool)
    contexts_from = layout.input_count - layout.contexts
    measured = [column for column, source in enumerate(sources) if source not in categories and source < contexts_from]
    if goal := task.spec.goal:  # set points and outputs may leap as they like
        measured = [at for at in measured if sources[at] < goal.given and sources[at] not in goal.wishes]
    periods = {axis.source: axis.period for axis in axes if not axis.log_floor}
    found = [(at, detour) for at in measured for detour in odd_readings(trail, at, periods.get(sources[at], 0.0))]
    found += [(column, detour) for detour in blackouts(trail, measured) for column in measured]
    echoes = dict(enumerate(task.echoes))
    for column, detour in found:
        odd[detour.first : detour.last + 1 + echoes.get(sources[column], 0)] = True
        sample, value = trail.shown_by(detour.farthest, column)
        glitches.append(Glitch(int(trail.rows[sample]), sources[column], value))
    suspect = trail.touching(odd)
    discrete = np.array([source in categories for source in sources])
    vouched = recipe.vouches_for(trail.rewards, trail.terminated)
    for run in [] if goal else list(odd_rewards(trail, ~suspect, vouched, discrete)):  # a goal's follows from readings
        suspect[run.start : run.stop] = True
        glitches.append(Glitch(int(trail.rows[run.start]), None, float(trail.rewards[run.start])))
    if suspect.all():  # then nothing is usual
        return Suspects(flags, [])
    flags[trail.rows] = suspect
    return Suspects(flags, sorted(dict.fromkeys(glitches), key=lambda glitch: glitch.row))
