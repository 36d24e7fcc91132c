"""The compiled learners against the literal ones, on random streams."""

import numpy as np
import pytest
from support.learners import units_of, values_of
from support.oracles import ConcurrentOracle, CpaceOracle, Distance, Transition, fixed_point

from rtpace.config.header import task_of
from rtpace.config.schema.loading import make_config
from rtpace.core.samples import Layout
from rtpace.core.snapshot import Epoch, HeldPolicy
from rtpace.core.spec import PlantSpec
from rtpace.learners.publisher import Publisher
from rtpace.learners.registry import recipe_type

TOLERANCE = 1e-7


class Case:
    """Random settings, and a random walk with jumps. Some seeds put states on a lattice, where distances tie."""

    def __init__(self, seed, algorithm, length=250, **overrides):
        rng = self.rng = np.random.default_rng(seed)
        self.dims, self.actions = int(rng.integers(1, 5)), int(rng.integers(1, 5))
        self.lattice = seed % 3 == 0
        weights = 2.0 ** rng.integers(-1, 2, self.dims)
        periods = np.where(rng.random(self.dims) < 0.4, 2.0 if self.lattice else 2 * np.pi, 0.0)
        euclidean, masked, bounded, near_actions = rng.random(4) < 0.4
        action_values = rng.integers(0, 8, (self.actions, 2)) / 8
        gamma, k = float(rng.choice([0.5, 0.9])), int(rng.choice([1, 2, 3, 6, 8]))
        bonus = float(rng.choice([0, 0.5, 4])) if algorithm == "concurrent" else 0.0
        lipschitz, radius = float(rng.choice([0.5, 2, 8])), float(rng.choice([0, 0.25, 0.5]))
        settings = {
            "learner": {
                "algorithm": algorithm,
                "gamma": gamma,
                "samples_per_unit": k,
                "exploration_bonus": bonus,
                "tolerance": TOLERANCE,
                **overrides,
            },
            "metric": {
                "lipschitz": lipschitz,
                "radius": radius,
                "weights": weights.tolist(),
                "periods": periods.tolist(),
                "norm": "euclidean" if euclidean else "max",
                "action_weights": [1, 0.5] if near_actions else None,
            },
        }
        names = tuple("abcd")
        spec = PlantSpec("x", names[: self.dims], names[: self.actions], (-1, 2), True, None, action_values.tolist())
        self.layout = Layout(self.dims, mask_bytes=int(masked), bounds=int(bounded))
        self.task = task_of(make_config({"plant": {"class": "x:X"}, **settings}), spec, self.layout, None)
        self.epoch = Epoch(recipe_type(algorithm).configure(self.task))
        distance = Distance(weights, periods, euclidean, action_values * [1, 0.5] if near_actions else None)
        q_max, width = 2 / (1 - gamma), 3 / (1 - gamma)
        if algorithm == "cpace":
            self.oracle = CpaceOracle(distance, self.actions, gamma, k, lipschitz, radius, 2 + gamma * q_max, width)
        else:
            self.oracle = ConcurrentOracle(distance, self.actions, gamma, k, bonus, lipschitz, radius, q_max)
        self.stream = list(self._walk(length, masked, bounded))
        self.records = np.zeros(length, self.layout.dtype)
        for record, sample in zip(self.records, self.stream, strict=True):
            record["obs"], record["action"], record["reward"] = sample.state, sample.action, sample.reward
            record["next_obs"], record["terminated"] = sample.next_state, sample.terminated
            record["next_mask"] = np.packbits(sample.next_allowed, bitorder="little")[: int(masked)]
            record["next_bound"] = sample.next_bound
        self.records["sequence"] = np.arange(length)

    def state(self, near=0.0, spread=1.5):
        state = near + self.rng.normal(0, spread, self.dims)
        return np.round(state * 4) / 4 if self.lattice else state

    def _walk(self, length, masked, bounded):
        rng, state = self.rng, self.state()
        for _ in range(length):
            reached, terminated = self.state(0.9 * state, 0.3), rng.random() < 0.05
            allowed = rng.random(self.actions) < (0.6 if masked else 1)
            allowed[rng.integers(self.actions)] = True
            bound = float(rng.choice([1.0, 3.0, 100.0])) if bounded else np.inf
            action = int(rng.integers(self.actions))
            yield Transition(state, action, rng.uniform(-1, 2), reached, terminated, allowed, bound)
            state = self.state() if terminated else reached


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["concurrent", "cpace"])
@pytest.mark.parametrize("seed", range(40))
def test_learner_agrees_with_the_literal_algorithm(seed, algorithm):
    case = Case(seed, algorithm)
    publisher, held, oracle = Publisher(case.task, case.epoch), HeldPolicy(case.epoch), case.oracle
    updating = []
    for batch in np.split(case.records, np.sort(case.rng.integers(0, len(case.records), 30))):
        updating += publisher.ingest(batch).tolist()
        assert held.adopt(publisher.publish(int(case.rng.integers(0, 300)))[0])
    snapshot, _ = publisher.publish()
    assert snapshot.converged and held.adopt(snapshot)

    assert updating == [oracle.add(sample) for sample in case.stream]
    points, actions, _, values, _, active = held.policy.units.contents()
    assert actions.tolist() == [unit.action for unit in oracle.units]
    np.testing.assert_array_equal(
        points, held.policy.units.space.points(np.array([unit.state for unit in oracle.units]))
    )
    if algorithm == "concurrent":
        samples = publisher.learner.samples
        assert [samples.held_by(n).tolist() for n in range(len(values))] == [u.samples for u in oracle.units]
        assert active.tolist() == [oracle.active(unit) for unit in oracle.units]
    assert np.abs(oracle.operator()(values) - values).max() <= TOLERANCE * (1 + 1e-6)
    assert np.abs(fixed_point(oracle, TOLERANCE) - values).max() <= 2 * TOLERANCE / (1 - oracle.gamma)

    states = np.array([case.state() for _ in range(15)])
    expected = np.array([oracle.q(values, state) for state in states])
    np.testing.assert_allclose(held.policy.values(states), expected, atol=1e-9)
    for state, q in zip(states, expected, strict=True):
        assert q[held.policy.decide(state, b"", np.inf, 0, 0)] >= q.max() - 1e-9


@pytest.mark.parametrize("seed", range(6))
def test_the_logged_schedule_rebuilds_each_snapshot_however_samples_were_batched(seed):
    case = Case(seed, "concurrent")
    first, second = Publisher(case.task, case.epoch), Publisher(case.task, case.epoch)
    for batch in np.array_split(case.records, 10):
        for row in range(len(batch)):
            first.ingest(batch[row : row + 1])
        _, logged = first.publish(int(case.rng.integers(1, 500)))
        second.ingest(batch)
        assert second.publish(logged.work)[1] == logged


def test_a_snapshot_holds_only_what_changed():
    case = Case(1, "concurrent")
    publisher = Publisher(case.task, case.epoch)
    publisher.ingest(case.records)
    publisher.publish()
    before = values_of(publisher)
    far = case.records[:1].copy()
    far["obs"] += 1000.123
    far["next_obs"] = far["obs"]
    publisher.ingest(far)
    changes = publisher.publish()[0].arrays
    moved = np.flatnonzero(values_of(publisher)[:-1] != before)
    assert len(changes["points"]) == 1
    assert changes["value_ids"].tolist() == [*moved, len(before)]


@pytest.mark.parametrize("bonus", [0, 4])
def test_a_policy_refuses_a_gap_and_recovers_from_a_whole_snapshot(bonus):
    case = Case(2, "concurrent", exploration_bonus=bonus, samples_per_unit=8)
    publisher, held = Publisher(case.task, case.epoch), HeldPolicy(case.epoch)
    snapshots = []
    for batch in np.array_split(case.records, 3):
        publisher.ingest(batch)
        snapshots.append(publisher.publish()[0])
    assert held.adopt(snapshots[0])
    assert not held.adopt(snapshots[2])
    assert (held.snapshot, held.policy.size) == (1, len(snapshots[0].arrays["points"]))
    assert held.adopt(publisher.whole_snapshot())
    states = np.array([case.state() for _ in range(50)])
    np.testing.assert_array_equal(held.policy.values(states), publisher.learner.policy.values(states))
    # Counts of active samples are sent only if a bonus is read from them.
    sent = slice(None if bonus else -1)
    np.testing.assert_equal(held.policy.units.contents()[sent], units_of(publisher).contents()[sent])


def test_ties_are_broken_evenly_among_allowed_actions():
    case = next(case for seed in range(50) if (case := Case(seed, "concurrent", 1)).actions == 4)
    empty = case.epoch.recipe.policy()
    chosen = [empty.decide(np.zeros(case.dims), bytes([0b1011]), np.inf, 7, sequence) for sequence in range(3000)]
    np.testing.assert_allclose(np.bincount(chosen), [1000, 1000, 0, 1000], atol=100)


def test_no_unit_is_added_past_the_limit():
    case = Case(1, "concurrent", max_units=5)
    publisher = Publisher(case.task, case.epoch)
    publisher.ingest(case.records)
    _, publication = publisher.publish()
    assert publication.units == 5 and publication.refused > 0 and publication.converged


def test_approximate_neighbours_stay_within_their_factor():
    exact, rough = (Case(8, "cpace", 4000, samples_per_unit=1, approximation=factor) for factor in (0, 2))
    states = np.array([exact.state() for _ in range(500)])
    distances = []
    for case in (exact, rough):
        publisher = Publisher(case.task, case.epoch)
        publisher.ingest(case.records)
        distances.append(units_of(publisher).neighbours_of(states, np.zeros(500, np.int32))[1][:, 0])
    found = np.isfinite(distances[1])
    assert (distances[1] > distances[0]).any()
    assert (distances[1][found] <= 3 * distances[0][found]).all()
