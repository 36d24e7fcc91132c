import numpy as np
import pytest
from scipy.ndimage import map_coordinates
from support.plant_runs import MemoryStore

from rtpace.core.models import Axis, GridModel
from rtpace.cython_ext.dynamics import Cells, ValueIteration
from rtpace.measure.references.lattice import TOLERANCE, Lattice, grid_nodes

AXES = [Axis(-1, 2, 5), Axis(1, 3, 4, periodic=True), Axis(0, 1, 1), Axis(0, 1, 1, periodic=True)]
SHAPE = (6, 4, 2, 1)


def interpolated(values, states):
    positions = [(column - axis.low) / (axis.high - axis.low) for column, axis in zip(states.T, AXES, strict=True)]
    cells = [(at if axis.periodic else at.clip(0, 1)) * axis.cells for at, axis in zip(positions, AXES, strict=True)]
    return map_coordinates(values.reshape(SHAPE), cells, order=1, mode="grid-wrap")


def cells_of(axes):
    return Cells(np.array([(axis.low, axis.high, axis.cells, axis.periodic) for axis in axes], float))


def test_interpolation_is_scipys_inside_the_grid_and_outside():
    rng = np.random.default_rng(0)
    values, states = rng.normal(size=48), np.vstack([rng.normal(size=(500, 4)) * 3, grid_nodes(AXES), [[2, 3, 1, 1]]])
    np.testing.assert_allclose(cells_of(AXES).interpolate(values, states), interpolated(values, states), atol=1e-12)


def test_a_state_that_is_no_number_has_no_value():
    states = np.array([[np.nan, 1, 0, 0], [0, np.inf, 0, 0], [np.inf, 1, -np.inf, 0], [0, -1e300, 0, 0]])
    np.testing.assert_allclose(cells_of(AXES).interpolate(np.ones(48), states), [np.nan, np.nan, 1, 1])


@pytest.mark.parametrize(("gamma", "ending"), [(0.0, 0.0), (0.9, 0.0), (0.99, 0.0), (0.99, 0.2)])
def test_a_noisy_model_is_solved_to_the_tolerance(gamma, ending):
    """Against policy iteration on dense matrices."""
    rng, nodes = np.random.default_rng(1), grid_nodes(AXES)
    moves = [
        [
            (chance, nodes + reach * rng.normal(size=nodes.shape), rng.normal(size=48), rng.random(48) < ending)
            for chance in rng.dirichlet(np.ones(3))
        ]
        for reach in (0.0, 0.1, 1.0)
    ]
    lattice = Lattice(GridModel(3, AXES, lambda _, action: moves[action]), gamma, MemoryStore())

    rewards, matrices = np.zeros((3, 48)), np.zeros((3, 48, 48))
    for action, outcomes in enumerate(moves):
        for chance, following, reward, ended in outcomes:
            rewards[action] += chance * reward
            matrices[action] += np.transpose([chance * ~ended * interpolated(one, following) for one in np.eye(48)])
    values = np.zeros(48)
    for _ in range(30):
        greedy = (rewards + gamma * matrices @ values).argmax(axis=0), np.arange(48)
        values = np.linalg.solve(np.eye(48) - gamma * matrices[greedy], rewards[greedy])
    np.testing.assert_allclose(lattice.values(nodes), values, rtol=0, atol=TOLERANCE * np.abs(values).max())


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_a_model_may_give_its_arrays_in_any_order_and_precision(kind):
    def outcomes(states, _):
        return [(kind(0.5), np.asfortranarray(states, kind), states[:, 0].astype(kind), np.zeros(48, bool))] * 2

    lattice, nodes = Lattice(GridModel(1, AXES, outcomes), 0.5, MemoryStore()), grid_nodes(AXES)
    np.testing.assert_allclose(lattice.values(nodes), 2 * nodes[:, 0], atol=1e-5)


def test_the_kernels_refuse_arrays_that_do_not_fit():
    cells, rewards, move = cells_of(AXES), np.zeros((1, 48)), (np.zeros((48, 1, 4)), np.zeros((48, 1)))
    for call in (
        lambda: cells_of([Axis(0, 1, 0)]),
        lambda: cells_of([Axis(0, 1, 2**16)] * 2),
        lambda: cells.interpolate(np.zeros(47), np.zeros((1, 4))),
        lambda: cells.interpolate(np.zeros(48), np.zeros((1, 3))),
        lambda: ValueIteration(cells, rewards, [move, move]),
        lambda: ValueIteration(cells, rewards, [(move[0][1:], move[1])]),
        lambda: ValueIteration(cells, rewards, [move]).improve(np.zeros(47)),
        lambda: ValueIteration(cells, rewards, [move]).follow(np.zeros(49), 1),
    ):
        with pytest.raises(ValueError, match=r"takes?|need"):
            call()
