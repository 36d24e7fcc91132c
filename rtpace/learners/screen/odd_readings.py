"""The readings of one input that the plant cannot have passed through.

A *leap* is a step far larger than the input's usual ones. Leaps and the ends of chains cut the readings into
*stretches*. A stretch beside a leap is *loose* if it is short, or stuck at one value. Loose stretches in a row are a
*detour*, unless they are only the way from one level to another.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rtpace.core.arrays import Flags, Floats, Ints
from rtpace.cython_ext.kernels import (
    extent,
    floored_log10,
    lasting_leaps,
    runs,
    spikes_above,
    standing_out,
    step_sizes,
    stretches,
)
from rtpace.learners.screen import belief
from rtpace.learners.screen.trail import LARGEST, Trail, quantiles

LEAP_STEPS = 6.0
SPIKE_STEPS = 3.0
ALIKE_RATIO = 1.5
WRAP_SHARE = 0.8
STRAY_STEPS_ONE_IN = 5000
"""So few one-way steps may be the edges of other glitches."""
USUAL_SHARE = 0.8
"""A usual step is as large as this share of those that move the input at all."""
NEARBY_STEPS = 7
"""Where the plant moves fast, the median of so many steps on each side counts as usual."""
SHORT_READINGS = 3
CORE_SHARE = 0.02
COMMON_SHARE = 0.1
"""A level that keeps coming back, and fills this share of the readings, is one of the plant's own."""
TELLING_SHARE = 0.05
"""Detours are real if no more than this share of the ordinary samples start where they do."""
CONTINUOUS_VALUES = 40
ERROR_CODE_SPIKES = 4
TOWERING = 10.0
"""Times the highest readings of a positive input that are no spikes."""
FAR_WIDTHS = 100.0
"""So many times the width of an input's core beyond it, a reading is no state of the plant, however long it lasts."""
ROAMING_STEPS = 4.0
"""A core that is narrower, in usual steps, is only the noise on one level, and says nothing of the input's range."""
NO_LOGARITHM = -1e4


class Detour(NamedTuple):
    first: int
    last: int
    farthest: int
    size: float
    is_outside: bool


class _Series(NamedTuple):
    readings: Floats
    values: Floats
    """The readings on their scale."""
    jumps: Floats
    """The size of the step to each value."""
    begins: Flags
    core: list[float]
    usual: float
    """The size of a usual step."""

    @classmethod
    def of(cls, readings: Floats, values: Floats, jumps: Floats, begins: Flags) -> "_Series":
        """The only steps of an input that seldom moves may be glitches, so its range has a say in what is usual."""
        low, high = core = quantiles(values, CORE_SHARE, 1 - CORE_SHARE)
        moves = jumps[jumps > 0]
        usual = min(quantiles(moves, USUAL_SHARE)[0], high - low or quantiles(moves, 0.5)[0])
        return cls(readings, values, jumps, begins, core, usual)


def odd_readings(trail: Trail, column: int, period: float = 0.0) -> Iterator[Detour]:
    """The detours that nothing speaks for. `period` is the input's, if it is known to wrap."""
    readings = trail.readings[column]
    bounded, begins = readings.clip(-LARGEST, LARGEST), trail.arrival < 0
    values = _on_its_scale(bounded, begins)
    jumps = step_sizes(values, begins)
    if not jumps.max():
        return
    series = _Series.of(bounded, values, jumps, begins)
    detours = _excursions(series)
    far = _covered(detours, len(readings))
    detours += [one for one in _detours(series, period, trail) if not far[one.first : one.last + 1].all()]
    detours += _telling_spikes(series, _covered(detours, len(readings)))
    for kind in belief.kinds(np.array([detour.size for detour in detours])):
        yield from _unexplained([detours[index] for index in kind], readings, trail)


def blackouts(trail: Trail, columns: list[int]) -> Iterator[Detour]:
    """Readings at which all inputs are exactly 0. That is no chance if two of them hardly ever repeat a value."""
    dark = np.asarray((trail.readings == 0)[columns].all(axis=0))
    if not dark.any():
        return
    lit = trail.after[~dark[trail.reached]][:, columns]
    lit = lit[:: len(lit) // belief.MAX_PROBES + 1]
    if sum(len(np.unique(values)) > max(CONTINUOUS_VALUES, len(lit) / 2) for values in lit.T) >= 2:
        spans = zip(*(ends.tolist() for ends in runs(dark, trail.arrival[:-1] < 0)), strict=True)
        # To begin at 0 is common, and so is to report nothing after the end.
        inner = [
            Detour(first, last, first, 0.0, False)
            for first, last in spans
            if trail.arrival[first] >= 0 and not (first == last and trail.terminated[trail.arrival[last]])
        ]
        yield from _unexplained(inner, np.zeros(len(dark)), trail)


def _on_its_scale(readings: Floats, begins: Flags) -> Floats:
    """For a positive quantity: logarithms if it spans a decade, and a reading that is not positive is far off."""
    positive = readings > 0
    if np.count_nonzero(positive) < len(readings) / 2 or _is_varied(readings.compress(~positive), len(readings)):
        return readings
    some = np.sort(readings[positive][:: len(readings) // belief.MAX_PROBES + 1])
    before_zero = readings[:-1][positive[:-1] & ~positive[1:] & ~begins[1:-1]]
    shares = (np.searchsorted(some, before_zero, "right") + 1) / (len(some) + 1)
    runs_dry = len(shares) and (belief.beyond_chance(shares) or shares.max() < CORE_SHARE / 2)
    if runs_dry or np.count_nonzero(np.diff(some)) < CONTINUOUS_VALUES:
        return readings
    low, high = quantiles(some, CORE_SHARE, 1 - CORE_SHARE)
    if high > 10 * low:
        return np.where(positive, floored_log10(readings, 5e-324), NO_LOGARITHM)
    if positive.all() or readings[positive].min() < low / 10:
        return readings
    return np.where(positive, readings, -min(100 * high, LARGEST))


def _is_varied(values: Floats, readings: int) -> bool:
    """Whether they are more than a few codes. The first ones mostly say so already."""
    codes = 2 + readings // 200
    return len(values) > codes and any(len(set(part.tolist())) > codes for part in (values[: 2 * codes], values))


def _excursions(series: _Series) -> list[Detour]:
    """From one step to far outside the input's range, until it is back: garbage, a noisy rail, or a filtered spike."""
    values, begins, (low, high) = series.values, series.begins, series.core
    width = high - low
    if width / ROAMING_STEPS <= series.usual or max(values.max() - high, low - values.min()) / FAR_WIDTHS <= width:
        return []
    beyond = np.maximum(values - high, low - values)
    firsts, lasts = runs(beyond > width)
    is_sudden = (beyond[firsts] / FAR_WIDTHS > width) & ~begins[firsts]
    detours = []
    for first, last in zip(firsts[is_sudden].tolist(), lasts[is_sudden].tolist(), strict=True):
        farthest = first + int(beyond[first : last + 1].argmax())
        detours.append(Detour(first, last, farthest, float(values[farthest] - values[first - 1]), True))
    return detours


def _detours(series: _Series, period: float, trail: Trail) -> list[Detour]:
    readings, values, jumps, begins, core, usual = series
    if period and values is readings:
        jumps = np.minimum(jumps, np.abs(period - jumps))
    leaps = standing_out(jumps, jumps / LEAP_STEPS > usual, LEAP_STEPS, NEARBY_STEPS)
    if not leaps.any():
        return []
    doubtful = leaps
    if values is not readings:  # near 0 any step is a large ratio
        at_zero = (readings <= 0) | (np.roll(readings, 1) <= 0)
        plain = _Series.of(readings, readings, step_sizes(readings, begins), begins)
        leaps &= at_zero | standing_out(plain.jumps, leaps & (plain.jumps > 2 * plain.usual), LEAP_STEPS, NEARBY_STEPS)
        doubtful = leaps & ~at_zero
    loose, lively = stretches(jumps, leaps, begins, SHORT_READINGS)
    if loose.any() and len(possible := _within_reach(readings, doubtful.nonzero()[0], lively)):
        leaps[possible] = False
        loose, lively = stretches(jumps, leaps, begins, SHORT_READINGS)
    if not loose.any():
        return []
    is_lively = 2 * np.count_nonzero(lively) > len(values)
    low, high = extent(values, lively) if is_lively else core
    outside = np.maximum(values - high, low - values) > 2 * usual
    if not is_lively:  # such as a set point, for which it is usual to be stuck
        loose &= outside
    # A sensor may stay out over the end of an episode, where no leap shows it.
    if len(stuck_at := values[loose & outside]):
        loose |= ~lively & outside & np.isin(values, stuck_at)
    detours = []
    for first, last in zip(*(ends.tolist() for ends in runs(loose, begins[:-1])), strict=True):
        sides = values[([] if begins[first] else [first - 1]) + ([] if begins[last + 1] else [last + 1])].tolist()
        span = values[first : last + 1]
        aside = np.maximum(span - max(sides, default=high), min(sides, default=low) - span)
        if len(sides) == 1 and aside.max() / FAR_WIDTHS <= high - low and not trail.begins_episode(first):
            inwards = range(first + 1, last + 3) if begins[first] else range(last, first - 2, -1)
            if _is_gradual(jumps.take(inwards, mode="wrap"), usual):
                continue
        # Good readings are loose too where they are few, or do not move, beside a bad one.
        astray = (aside > LEAP_STEPS * usual / 2) & (outside[first : last + 1] | (len(sides) == 2))
        for start, end in zip(*(ends.tolist() for ends in runs(astray)), strict=True):
            farthest = first + start + int(aside[start : end + 1].argmax())
            size = float(values[farthest]) - (sides[0] if sides else low)
            detours.append(Detour(first + start, first + end, farthest, size, bool(outside[farthest])))
    return detours


def _is_gradual(jumps: Floats, usual: float) -> bool:
    """Whether each step of a chain's loose end is like the next one inwards, of which the last is no part of that end.

    A chain may be cut within a swing. With none of that swing's other half to go by, its fastest steps look like leaps.
    """
    return bool((jumps[:-1] / SPIKE_STEPS < np.maximum(jumps[1:], usual)).all())


def _within_reach(readings: Floats, leaps: Ints, lively: Flags) -> Ints:
    """Leaps that last show what the plant can do, such as a rare move or a wrap. These are all that are like them."""
    ends = readings[np.array([leaps - 1, leaps])]
    jumps = np.abs(ends[1] - ends[0])
    lasting = jumps[lasting_leaps(readings, leaps, lively)]
    if not len(lasting):
        return leaps[:0]
    low, high = extent(readings, lively)
    within = (np.abs(ends - ends.clip(low, high)) <= min(2 * lasting.max(), (high - low) / 4)).all(axis=0)
    possible: Ints = leaps[within][_count_alike(jumps[within], lasting) > 0]
    return possible


def _count_alike(sizes: Floats, among: Floats) -> Ints:
    ordered = np.sort(among)
    return ordered.searchsorted(sizes * ALIKE_RATIO, "right") - ordered.searchsorted(sizes / ALIKE_RATIO)


def _telling_spikes(series: _Series, known: Flags) -> list[Detour]:
    """Single readings that need be no leap, because their value gives them away. The `known` are detours already."""
    readings, values, jumps, begins, _, usual = series
    spikes, heights = spikes_above(values, begins, usual)
    calm = ~known
    calm[spikes] = False
    if not len(spikes) or not calm.any():
        return []
    telling = _error_codes(readings, spikes, begins)
    if values is readings or np.array_equal(values[calm], readings[calm]):
        one_way, (low, high) = jumps[1:][calm[1:] & calm[:-1]], extent(values, calm)
        if one_way.max(initial=0) > max(WRAP_SHARE * (high - low), LEAP_STEPS * usual / 2):
            # An angle never leaves its range, whose width is taken for its period.
            beyond, width = np.maximum(values[spikes] - high, low - values[spikes]), high - low
            telling[spikes[beyond > np.where(heights > WRAP_SHARE * width, width / 10, width / 100)]] = True
            heights, one_way = (np.minimum(sizes, np.abs(width - sizes)) for sizes in (heights, one_way))
        if (tall := heights / SPIKE_STEPS > usual).any():
            alike = _count_alike(heights[tall], one_way[one_way > usual])
            telling[spikes[tall][alike <= len(values) // STRAY_STEPS_ONE_IN]] = True
    else:
        telling[spikes[readings[spikes] / TOWERING > extent(readings, calm)[1]]] = True
    telling &= ~known
    firsts, lasts = runs(telling, begins[:-1])
    return [
        Detour(first, last, first, math.copysign(usual, values[first] - values[first - 1]), True)
        for first, last in zip(firsts.tolist(), lasts.tolist(), strict=True)
    ]


def _error_codes(readings: Floats, spikes: Ints, begins: Flags) -> Flags:
    """Marks each value that spikes from different places have hit exactly, while the values around it come once."""
    marked = np.zeros(len(readings), bool)
    ordered = np.sort(readings[spikes])
    if not (ordered[ERROR_CODE_SPIKES - 1 :] == ordered[: 1 - ERROR_CODE_SPIKES]).any():
        return marked
    _, apart = np.unique(readings[spikes - 1], return_index=True)
    hit, counts = np.unique(readings[spikes[apart]], return_counts=True)
    if counts.max() >= ERROR_CODE_SPIKES:
        distinct, repeats = np.unique(readings[~begins[:-1]], return_counts=True)
        for code in hit[counts >= ERROR_CODE_SPIKES]:
            place = int(np.searchsorted(distinct, code))
            around = repeats[max(0, place - CONTINUOUS_VALUES) : place + CONTINUOUS_VALUES]
            shown = (readings == code) & ~begins[:-1]
            # The end of a sensor's range recurs too, but is mostly reached by ordinary steps.
            is_sudden = 2 * np.count_nonzero(shown[spikes]) > np.count_nonzero(shown & ~np.roll(shown, 1))
            if is_sudden and len(around) > CONTINUOUS_VALUES and np.count_nonzero(around > 1) < len(around) / 8:
                marked |= shown
    return marked


def _covered(detours: list[Detour], readings: int) -> Flags:
    covered = np.zeros(readings, bool)
    for detour in detours:
        covered[detour.first : detour.last + 1] = True
    return covered


def _unexplained(detours: list[Detour], readings: Floats, trail: Trail) -> list[Detour]:
    """Of detours of one kind."""
    covered = _covered(detours, len(readings))
    may_be_a_level = all(readings[detour.farthest] == 0 or not detour.is_outside for detour in detours)
    if may_be_a_level and len(detours) >= 3 and np.count_nonzero(covered) > COMMON_SHARE * len(readings):
        return []
    departures: Ints = trail.arrival[[detour.first for detour in detours]]
    if np.count_nonzero(departures < 0) >= max(2, trail.chains[-1] / 4):  # it is how episodes begin
        detours, departures = [one for one in detours if trail.arrival[one.first] >= 0], departures[departures >= 0]
    ordinary = np.flatnonzero(~trail.touching(covered))
    events = belief.occasions(departures[departures >= 0], trail.chains)
    if len(events) > 1 and len(ordinary):
        shares = belief.nearness(trail.before, trail.actions, events, ordinary)
        if belief.beyond_chance(shares, in_pairs=True) and quantiles(shares, 0.5)[0] < TELLING_SHARE:
            return []
    if 0 < len(events) <= belief.FEW_EVENTS and len(ordinary):
        # No later reading can say whether a terminal one was true, and a crash is a leap.
        return [
            detour
            for detour, row in zip(detours, departures.tolist(), strict=True)
            if row < 0
            or not trail.terminated[row]
            or not belief.is_on_new_ground(trail.before[row], trail.before[ordinary])
        ]
    return detours
