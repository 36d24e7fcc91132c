"""The screen's compiled passes against NumPy, on series with many ties."""

import numpy as np
import pytest

from rtpace.core.samples import Layout
from rtpace.cython_ext import kernels
from rtpace.learners.screen.trail import Trail, quantiles


@pytest.fixture(params=[1, 2, 5, 400])
def series(request):
    rng, count = np.random.default_rng(request.param), request.param
    begins = np.append(True, rng.random(count - 1) < 0.05)
    return np.round(rng.standard_t(1.5, count)), begins, rng.random(count) < 0.3


def test_steps_extents_and_quantiles(series):
    values, begins, flags = series
    assert kernels.step_sizes(values, begins).tolist() == np.where(begins, 0, abs(values - np.roll(values, 1))).tolist()
    assert kernels.extent(values, flags) == (values[flags].min(initial=np.inf), values[flags].max(initial=-np.inf))
    shares = (0, 0.02, 0.5, 0.98, 1)
    assert quantiles(values, *shares) == np.quantile(values, shares, method="nearest").tolist()


def test_runs_and_stretches(series):
    values, begins, flags = series
    joined = flags[1:] & flags[:-1] & ~begins[1:]
    ends = flags & ~np.append(False, joined), flags & ~np.append(joined, False)
    np.testing.assert_equal(kernels.runs(flags, begins), tuple(map(np.flatnonzero, ends)))
    jumps, leaps = abs(values), flags & ~begins
    starts = np.flatnonzero(leaps | begins)
    moves = np.array([part[1:].any() for part in np.split(jumps, starts[1:])])
    lengths = np.diff(starts, append=len(values))
    loose = (leaps[starts] | np.append(leaps[starts[1:]], False)) & ((lengths <= 3) | ~moves)
    expected = np.repeat(loose, lengths), np.repeat(moves & ~loose, lengths)
    np.testing.assert_equal(kernels.stretches(jumps, leaps, begins, 3), expected)


def test_windows_wrap_round(series):
    values, _, flags = series

    def medians(of, offsets):
        return np.median([np.roll(of, -offset) for offset in offsets], axis=0)

    jumps, lively = abs(values), ~flags
    expected = flags & (jumps / 2 > medians(jumps, range(-7, 8)))
    np.testing.assert_equal(kernels.standing_out(jumps, flags, 2, 7), expected)
    shifts = abs(medians(values, range(3)) - medians(values, range(-3, 0)))
    expected = lively & np.roll(lively, 1) & (shifts > abs(values - np.roll(values, 1)) / 2)
    np.testing.assert_equal(kernels.lasting_leaps(values, np.arange(len(values)), lively), expected)


def test_spikes(series):
    values, begins, _ = series
    rise, fall = values[1:-1] - values[:-2], values[1:-1] - values[2:]
    heights = np.minimum(abs(rise), abs(fall))
    is_spike = (rise * fall > 0) & (heights > np.maximum(1, abs(rise - fall))) & ~begins[1:-1] & ~begins[2:]
    np.testing.assert_equal(kernels.spikes_above(values, begins, 1), (np.flatnonzero(is_spike) + 1, heights[is_spike]))


def test_ranks_and_the_gaps_between_them(series):
    values, _, flags = series
    states, actions, events = np.column_stack([values, values[::-1]]), flags.astype(np.int32), min(len(values), 4)
    below, up_to = kernels.ranks_among(states, np.sort(states.T.copy()))
    np.testing.assert_equal(below, (states[None] < states[:, None]).sum(axis=1))
    np.testing.assert_equal(up_to, (states[None] <= states[:, None]).sum(axis=1))
    prices = np.arange(len(values) + 1) ** 2
    gaps = prices[np.maximum(up_to, up_to[:events, None]) - np.minimum(below, below[:events, None])].sum(axis=2)
    gaps[(actions != actions[:events, None]) | np.eye(events, len(values), dtype=bool)] = 10**9
    np.testing.assert_equal(kernels.gaps_to_events(below, up_to, actions, events, prices, 10**9), gaps.min(axis=0))


def test_arrays_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match="do not fit"):
        kernels.step_sizes(np.zeros(3), np.zeros(2, bool))
    with pytest.raises(IndexError):
        kernels.lasting_leaps(np.zeros(3), np.array([3]), np.zeros(3, bool))


@pytest.mark.parametrize("count", [1, 2, 300])
def test_a_trail_joins_each_plants_samples_into_chains(count):
    rng, layout, sources = np.random.default_rng(count), Layout(3), [0, 2]
    records = np.zeros(count, layout.dtype)
    records["plant"], records["boot"] = rng.integers(2, size=(2, count))
    records["sequence"], records["action"] = np.arange(count), rng.integers(3, size=count)
    records["obs"], records["next_obs"] = rng.integers(2, size=(2, count, 3))
    readings, arrival, last = [], [], None
    for row, one in enumerate(ordered := np.sort(records, order=["plant", "boot", "sequence"])):
        source, before, after = (one["plant"], one["boot"]), *(one[at][sources].tolist() for at in ("obs", "next_obs"))
        if last != (source, before):
            readings, arrival = [*readings, before], [*arrival, -1]
        readings, arrival, last = [*readings, after], [*arrival, row], (source, after)
    trail = Trail(layout, records, sources)
    assert (trail.readings.T.tolist(), trail.arrival.tolist()) == (readings, [*arrival, -1])
    assert trail.begins.tolist() == [arrival[place - 1] < 0 for place in trail.reached]
    expected = ordered["obs"][:, sources], ordered["next_obs"][:, sources], ordered["action"]
    np.testing.assert_equal((trail.before, trail.after, trail.actions), expected)
