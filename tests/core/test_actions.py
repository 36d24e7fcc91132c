"""Turning a box of continuous actions into choices."""

import pytest

from rtpace.core.actions import Box, Choices
from rtpace.core.errors import InputError

BOX = Box(("valve", "heat"), (-1.0, 10.0), (1.0, 20.0))


def test_a_grid_has_both_ends_and_its_last_dimension_runs_fastest():
    grid = BOX.grid([3, 2])
    assert grid.values == ((-1, 10), (-1, 20), (0, 10), (0, 20), (1, 10), (1, 20))
    assert grid.names[:3] == ("valve=-1 heat=10", "valve=-1 heat=20", "valve=0 heat=10")
    assert grid.nearest([0.4, 99]) == 3


def test_one_number_serves_all_dimensions_and_one_level_is_the_middle():
    assert BOX.grid(4) == BOX.grid([4, 4])
    assert BOX.grid(1) == Choices(("valve=0 heat=15",), ((0, 15),))


def test_a_grid_that_does_not_fit_is_refused():
    assert len(BOX.grid(16).names) == 256
    with pytest.raises(InputError, match="272 actions, and the limit is 256"):
        BOX.grid([16, 17])
    with pytest.raises(InputError, match="3 numbers, but the action has 2 dimensions"):
        BOX.grid([2, 2, 2])
