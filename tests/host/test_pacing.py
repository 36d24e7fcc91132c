import math
import random
from fractions import Fraction

import pytest

from rtpace.cython_ext.control import TickGrid


def test_an_overrun_skips_slots_and_stays_on_the_grid():
    grid = TickGrid(1000, start_ns=7)
    assert grid.take(7) == (0, 0)
    assert grid.take(1_000_057) == (50, 0)
    assert grid.take(5_400_007) == (3_400_000, 3)
    assert grid.due_ns == 6_000_007


def test_a_period_of_no_whole_nanoseconds_does_not_drift():
    grid = TickGrid(3000, start_ns=0)
    assert all(grid.take(grid.due_ns) == (0, 0) for _ in range(30_000))
    assert grid.due_ns == 10 * 10**9


@pytest.mark.parametrize("rate_hz", [0.1, 7, 59.94, 1000, 44_100])
def test_against_walking_the_slots_one_by_one(rate_hz):
    generator = random.Random(0)
    period_ns = 10**9 / Fraction(rate_hz)
    start_ns = 10**18
    grid, slot = TickGrid(rate_hz, start_ns), 0
    for _ in range(500):
        assert grid.due_ns == math.ceil(start_ns + slot * period_ns)
        lateness_ns = max(0, int(generator.choice([0, 0.3, 1, 2, 9.5]) * period_ns) + generator.randint(-1, 1))
        now_ns, missed = grid.due_ns + lateness_ns, 0
        while start_ns + (slot + missed + 1) * period_ns <= now_ns:
            missed += 1
        assert grid.take(now_ns) == (lateness_ns, missed)
        slot += missed + 1


@pytest.mark.parametrize("rate_hz", [0, -1, math.inf, math.nan])
def test_a_bad_rate_is_refused(rate_hz):
    with pytest.raises(ValueError, match="rate"):
        TickGrid(rate_hz, 0)


def test_an_early_tick_is_refused():
    with pytest.raises(ValueError, match="before"):
        TickGrid(10, 5).take(4)
