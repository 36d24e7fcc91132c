"""The one screen for bad readings. Whatever is chosen, fitted or solved from samples leaves out those that it marks.

It is a function of the samples alone, and gives the same answer on every processor. docs/tuning.md has the main rules.
"""

from typing import NamedTuple

import numpy as np

from rtpace.core.arrays import Flags, Ints, Records
from rtpace.core.samples import Layout
from rtpace.cython_ext.kernels import floored_log10
from rtpace.learners.nearby.metric import APART
from rtpace.learners.pac.rule import Rule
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

    def __init__(self, rule: Rule, layout: Layout) -> None:
        self._rule, self._layout = rule, layout
        self._before = layout.records(b"")

    def judge(self, records: Records) -> Suspects:
        known, earlier, self._before = len(self._before), self._before, records
        together = np.concatenate([earlier, records], dtype=records.dtype) if known else records
        flags, glitches = _suspects(self._rule, self._layout, together)
        return Suspects(flags[known:], [one._replace(row=one.row - known) for one in glitches if one.row >= known])


def suspects(rule: Rule, layout: Layout, records: Records, order: Ints | None = None) -> Suspects:
    """With an `order`, as for `records[order]`."""
    count = len(records if order is None else order)
    screen, flags, glitches = Screen(rule, layout), np.zeros(count, bool), []
    for start in range(0, count, SLICE_ROWS):
        part = slice(start, start + SLICE_ROWS)
        flags[part], found = screen.judge(records[part if order is None else order[part]])
        glitches += [glitch._replace(row=start + glitch.row) for glitch in found]
    return Suspects(flags, glitches)


def without(records: Records, flags: Flags) -> Records:
    return records[~flags] if flags.any() else records


def _suspects(rule: Rule, layout: Layout, records: Records) -> Suspects:
    flags = np.zeros(len(records), bool)
    if len(records) < MIN_SAMPLES:
        return Suspects(flags, [])
    categories = {axis.source for axis in rule.metric.axes if axis.weight == APART and not axis.cell}
    # An input that one revision leaves out may come back in the next.
    used = range(rule.metric.inputs) if "weights" in rule.automatic else {axis.source for axis in rule.metric.axes}
    sources = sorted(used)
    trail, glitches = Trail(layout, records, sources), []
    odd = np.zeros(len(trail.arrival) - 1, bool)
    contexts_from = rule.metric.inputs - layout.contexts
    measured = [column for column, source in enumerate(sources) if source not in categories and source < contexts_from]
    found = [(column, detour) for column in measured for detour in odd_readings(trail, column)]
    found += [(column, detour) for detour in blackouts(trail, measured) for column in measured]
    echoes = dict(enumerate(rule.echoes))
    for column, detour in found:
        odd[detour.first : detour.last + 1 + echoes.get(sources[column], 0)] = True
        sample, value = trail.shown_by(detour.farthest, column)
        glitches.append(Glitch(int(trail.rows[sample]), sources[column], value))
    suspect = trail.touching(odd)
    discrete = np.array([source in categories for source in sources])
    for run in list(odd_rewards(trail, ~suspect, _vouched(rule, trail), discrete)):
        suspect[run.start : run.stop] = True
        glitches.append(Glitch(int(trail.rows[run.start]), None, float(trail.rewards[run.start])))
    if suspect.all():  # then nothing is usual
        return Suspects(flags, [])
    flags[trail.rows] = suspect
    return Suspects(flags, sorted(dict.fromkeys(glitches), key=lambda glitch: glitch.row))


def _vouched(rule: Rule, trail: Trail) -> Flags:
    """The rewards that the user's own bounds on the values allow for. A plan has no use for those bounds."""
    if rule.local_model or {"q_min", "q_max"} & set(rule.automatic):
        return np.zeros(len(trail.rewards), bool)
    rewards = floored_log10(trail.rewards, rule.reward_log_floor) if rule.reward_log_floor else trail.rewards
    values = np.where(trail.terminated, rewards, rewards / (1 - rule.gamma))
    slack = 1e-9 * (rule.highest - rule.lowest)
    return (rule.lowest - slack <= values) & (values <= rule.highest + slack)
