"""The spatial index against SciPy's, on orders and scales that break naive trees."""

import numpy as np
import pytest
from scipy.spatial import cKDTree
from support.learners import plain_metric, recipe_of, task_of, values_of

from rtpace.core.samples import Layout
from rtpace.core.snapshot import Epoch
from rtpace.cython_ext.kernels import floored_log10
from rtpace.learners.nearby.units import Reading
from rtpace.learners.publisher import Publisher

COUNT = 20_000
SHAPES = {
    "uniform": lambda rng: rng.uniform(-1, 1, (COUNT, 6)),
    "sorted line": lambda rng: np.arange(COUNT)[:, None] * np.array([[1e-3, -2e-3]]),
    "random walk": lambda rng: rng.normal(size=(COUNT, 3)).cumsum(axis=0),
    "many duplicates": lambda rng: rng.integers(0, 3, (COUNT, 2)).astype(float),
    "all scales": lambda rng: rng.normal(size=(COUNT, 2)) * 10.0 ** rng.integers(-100, 12, (COUNT, 1)),
    "decay to zero": lambda rng: -(0.9 ** np.arange(COUNT))[:, None],
}


def indexed(points, euclidean=False, period=0.0):
    units = Reading(plain_metric(points.shape[1], 1, euclidean, period=period), highest=1, slope=1).units()
    none = np.empty(0, np.int32)
    units.apply(units.space.points(points), np.zeros(len(points), np.int32), none, np.empty(0), none, none)
    return units


def nearest(units, states):
    ids, distances = units.neighbours_of(states, np.zeros(len(states), np.int32))
    return ids[:, 0], distances[:, 0]


@pytest.mark.parametrize("euclidean", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_nearest_agrees_with_scipy(shape, euclidean):
    rng = np.random.default_rng(0)
    points = SHAPES[shape](rng)
    queries = points[rng.integers(COUNT, size=300)] * rng.normal(1, 0.1, (300, points.shape[1]))
    units = indexed(points, euclidean)
    ids, distances = nearest(units, queries)
    norm = 2 if euclidean else np.inf
    np.testing.assert_allclose(distances, cKDTree(points).query(queries, p=norm)[0], rtol=1e-12, atol=1e-150)
    np.testing.assert_allclose(np.linalg.norm(points[ids] - queries, norm, axis=1), distances, rtol=1e-12)
    np.testing.assert_array_equal(units.contents()[0], points)


def test_angles_wrap_as_on_scipys_torus():
    rng = np.random.default_rng(1)
    points, queries = rng.uniform(-20, 20, (2, 2000, 2))
    distances = nearest(indexed(points, period=3.0), queries)[1]
    expected = cKDTree(points % 3, boxsize=3).query(queries % 3, p=np.inf)[0]
    np.testing.assert_allclose(distances, expected, atol=1e-12)


def test_equal_distances_go_to_the_lowest_index():
    points = np.tile([[1.0], [-1.0]], (100, 1))
    assert nearest(indexed(points), np.zeros((1, 1)))[0][0] == 0


def test_log10_agrees_with_numpy():
    values = 10.0 ** np.random.default_rng(2).uniform(-12, 12, 10_000)
    np.testing.assert_allclose(floored_log10(values, 1e-9), np.log10(np.maximum(values, 1e-9)), rtol=1e-15, atol=1e-15)


def test_an_invalid_change_leaves_the_units_as_they_were():
    units = indexed(np.zeros((1, 1)))
    one, none = np.zeros(1, np.int32), np.empty(0, np.int32)
    with pytest.raises(ValueError, match="out of range"):
        units.apply(np.ones((1, 1)), one, one + 2, np.ones(1), none, none)
    assert units.count == 1


def test_a_copy_is_independent():
    points = SHAPES["random walk"](np.random.default_rng(3))
    units, none = indexed(points[:5000]), np.empty(0, np.int32)
    twin = units.copy()
    twin.apply(points[5000:], np.zeros(COUNT - 5000, np.int32), none, np.empty(0), none, none)
    np.testing.assert_array_equal(nearest(twin, points)[0], np.arange(COUNT))
    np.testing.assert_array_equal(nearest(units, points)[1], cKDTree(points[:5000]).query(points, p=np.inf)[0])


@pytest.mark.slow
@pytest.mark.parametrize("neighbours", [1, 3, 16])  # 16 is enough pointers for full sweeps
def test_cached_pointers_stay_current_in_a_deep_tree(neighbours):
    """After many small batches, the values are a fixed point under neighbours that SciPy finds afresh."""
    rng = np.random.default_rng(4)
    walk = np.sin(rng.normal(0, 0.1, (COUNT + 1, 3)).cumsum(axis=0))
    recipe = recipe_of(plain_metric(3, 2), lipschitz=2, slope=2, highest=10, neighbours=neighbours)
    publisher, records = Publisher(task_of(Layout(3), 2), Epoch(recipe)), np.zeros(COUNT, Layout(3).dtype)
    records["obs"], records["next_obs"] = walk[:-1], walk[1:]
    records["action"], records["reward"] = rng.integers(2, size=COUNT), rng.random(COUNT) * walk[1:, 0] ** 2
    for batch in np.array_split(records, 40 // neighbours):
        publisher.ingest(batch)
        publisher.publish()
    values, q = values_of(publisher), []
    for action in range(2):
        own = np.flatnonzero(records["action"] == action)
        distances, near = cKDTree(walk[own]).query(walk[1:], list(range(1, neighbours + 1)), p=np.inf)
        q.append(np.minimum(10, values[own[near]] + 2 * distances).mean(axis=1))
    assert np.abs(records["reward"] + 0.9 * np.max(q, axis=0) - values).max() <= 1e-3 + 1e-12
    assert publisher.learner.samples.solver.sweep() == 0


def test_decisions_among_many_units_follow_their_nearest():
    """Past 65,536 units a decision first fetches its paths. One action has few units, and one has none."""
    rng, count = np.random.default_rng(5), 70_000
    units, none = Reading(plain_metric(3, 4), highest=1, optimistic=False).units(), np.empty(0, np.int32)
    points, values = rng.random((count, 3)), rng.random(count)
    actions = rng.choice(3, count, p=[0.6, 0.399, 0.001]).astype(np.int32)
    units.apply(points, actions, np.arange(count, dtype=np.int32), values, none, none)
    states = rng.random((300, 3))
    q = [values[actions == a][cKDTree(points[actions == a]).query(states, p=np.inf)[1]] for a in range(3)]
    assert [units.decide(state, b"", np.inf, 0, 0) for state in states] == np.argmax(q, axis=0).tolist()
