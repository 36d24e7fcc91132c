"""The compiled learners against the literal ones, on random streams."""

import numpy as np
import pytest
from support.learners import units_of, values_of
from support.oracles import fixed_point
from support.streams import TOLERANCE, Case

from rtpace.core.snapshot import HeldPolicy
from rtpace.learners.publisher import Publisher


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
