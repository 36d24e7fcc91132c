"""The compiled learners against the literal ones, on random streams."""

import numpy as np
import pytest
from support.oracles import ConcurrentOracle, CpaceOracle, Distance, Transition, fixed_point

from rtpace.config.schema.loading import make_config
from rtpace.core.samples import Layout
from rtpace.core.snapshot import HeldPolicy
from rtpace.core.spec import PlantSpec
from rtpace.learners.pac.learner import Learner
from rtpace.learners.pac.variants import make_rule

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
        self.rule = make_rule(make_config({"plant": {"class": "x:X"}, **settings}), spec, self.layout, False)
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


@pytest.mark.parametrize("algorithm", ["concurrent", "cpace"])
@pytest.mark.parametrize("seed", range(40))
def test_learner_agrees_with_the_literal_algorithm(seed, algorithm):
    case = Case(seed, algorithm)
    learner, policy, oracle = Learner(case.rule, case.layout), HeldPolicy(case.rule), case.oracle
    updating = []
    for batch in np.split(case.records, np.sort(case.rng.integers(0, len(case.records), 30))):
        updating += learner.ingest(batch).tolist()
        assert policy.adopt(learner.publish(int(case.rng.integers(0, 300)))[0])
    snapshot, _ = learner.publish()
    assert snapshot.converged and policy.adopt(snapshot)

    assert updating == [oracle.add(sample) for sample in case.stream]
    points, actions, _, values, _, active = policy.units.contents()
    assert actions.tolist() == [unit.action for unit in oracle.units]
    np.testing.assert_array_equal(points, policy.units.space.points(np.array([unit.state for unit in oracle.units])))
    if algorithm == "concurrent":
        assert [learner.samples.held_by(n).tolist() for n in range(len(values))] == [u.samples for u in oracle.units]
        assert active.tolist() == [oracle.active(unit) for unit in oracle.units]
    assert np.abs(oracle.operator()(values) - values).max() <= TOLERANCE * (1 + 1e-6)
    assert np.abs(fixed_point(oracle, TOLERANCE) - values).max() <= 2 * TOLERANCE / (1 - oracle.gamma)

    states = np.array([case.state() for _ in range(15)])
    expected = np.array([oracle.q(values, state) for state in states])
    np.testing.assert_allclose(policy.units.q_values(states), expected, atol=1e-9)
    for state, q in zip(states, expected, strict=True):
        assert q[policy.units.decide(state, b"", np.inf, 0, 0)] >= q.max() - 1e-9


@pytest.mark.parametrize("seed", range(6))
def test_the_logged_schedule_rebuilds_each_snapshot_however_samples_were_batched(seed):
    case = Case(seed, "concurrent")
    first, second = Learner(case.rule, case.layout), Learner(case.rule, case.layout)
    for batch in np.array_split(case.records, 10):
        for row in range(len(batch)):
            first.ingest(batch[row : row + 1])
        _, logged = first.publish(int(case.rng.integers(1, 500)))
        second.ingest(batch)
        assert second.publish(logged.work)[1] == logged


def test_a_snapshot_holds_only_what_changed():
    case = Case(1, "concurrent")
    learner = Learner(case.rule, case.layout)
    learner.ingest(case.records)
    learner.publish()
    before = learner.units.contents()[3]
    far = case.records[:1].copy()
    far["obs"] += 1000.123
    far["next_obs"] = far["obs"]
    learner.ingest(far)
    changes = learner.publish()[0].changes
    moved = np.flatnonzero(learner.units.contents()[3][:-1] != before)
    assert len(changes.points) == 1
    assert changes.value_ids.tolist() == [*moved, len(before)]


def test_a_policy_refuses_a_gap_and_recovers_from_a_whole_snapshot():
    case = Case(2, "concurrent")
    learner, policy = Learner(case.rule, case.layout), HeldPolicy(case.rule)
    snapshots = []
    for batch in np.array_split(case.records, 3):
        learner.ingest(batch)
        snapshots.append(learner.publish()[0])
    assert policy.adopt(snapshots[0])
    assert not policy.adopt(snapshots[2])
    assert (policy.snapshot, policy.units.count) == (1, len(snapshots[0].changes.points))
    assert policy.adopt(learner.whole_snapshot())
    for ours, theirs in zip(policy.units.contents(), learner.units.contents(), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_ties_are_broken_evenly_among_allowed_actions():
    case = next(case for seed in range(50) if (case := Case(seed, "concurrent", 1)).actions == 4)
    units = HeldPolicy(case.rule).units
    chosen = [units.decide(np.zeros(case.dims), bytes([0b1011]), np.inf, 7, sequence) for sequence in range(3000)]
    np.testing.assert_allclose(np.bincount(chosen), [1000, 1000, 0, 1000], atol=100)


def test_no_unit_is_added_past_the_limit():
    case = Case(1, "concurrent", max_units=5)
    learner = Learner(case.rule, case.layout)
    learner.ingest(case.records)
    _, publication = learner.publish()
    assert publication.units == 5 and publication.refused > 0 and publication.converged


def test_approximate_neighbours_stay_within_their_factor():
    exact, rough = (Case(8, "cpace", 4000, samples_per_unit=1, approximation=factor) for factor in (0, 2))
    states = np.array([exact.state() for _ in range(500)])
    distances = []
    for case in (exact, rough):
        learner = Learner(case.rule, case.layout)
        learner.ingest(case.records)
        distances.append(learner.units.nearest(states, np.zeros(500, np.int32))[1])
    found = np.isfinite(distances[1])
    assert (distances[1] > distances[0]).any()
    assert (distances[1][found] <= 3 * distances[0][found]).all()
