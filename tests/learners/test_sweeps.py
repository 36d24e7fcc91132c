"""Changes that spread over many units, against value iteration on neighbours that SciPy finds."""

import numpy as np
import pytest
from scipy.spatial import cKDTree
from support.learners import plain_metric, recipe_of, task_of, values_of

from rtpace.core.samples import Layout
from rtpace.core.snapshot import Epoch, HeldPolicy
from rtpace.learners.publisher import Publisher

COUNT, GAMMA, TOLERANCE = 1200, 0.95, 1e-4
LAYOUT = Layout(2, mask_bytes=1, bounds=1)
TASK = task_of(LAYOUT, 2)
READINGS = {
    "one sample": {"lowest": 0, "highest": 20},
    "shared samples": {"lowest": 0, "highest": 20, "samples_per_unit": 4, "radius": 0.04},
    "costs only": {"lowest": -60, "highest": -20},
    "learned": {"lowest": 0, "highest": 20, "optimistic": False, "slope": -0.5},
}


def walk(seed, lowest_reward):
    rng, records = np.random.default_rng(seed), np.zeros(COUNT, LAYOUT.dtype)
    states = np.sin(rng.normal(0, 0.2, (COUNT + 1, 2)).cumsum(axis=0))
    records["obs"], records["next_obs"], records["sequence"] = states[:-1], states[1:], np.arange(COUNT)
    records["action"], records["reward"] = rng.integers(2, size=COUNT), lowest_reward + states[1:, 0] ** 2
    records["next_mask"][:, 0] = rng.choice([1, 2, 3], COUNT, p=[0.1, 0.1, 0.8])
    records["next_bound"][:, 0] = rng.choice([lowest_reward * 20 + 10, 1e300], COUNT, p=[0.02, 0.98])
    records["terminated"] = rng.random(COUNT) < 0.01 * (lowest_reward == 0)
    return records


def publisher_of(name):
    settings = {"slope": 1, "gamma": GAMMA, "tolerance": TOLERANCE} | READINGS[name]
    return Publisher(TASK, Epoch(recipe_of(plain_metric(2, 2), **settings)))


def records_for(name):
    return walk(1, READINGS[name]["lowest"] / 20)


def backups(publisher, kept):
    reading, arrays = publisher.epoch.recipe.reading, publisher.learner.policy.arrays()
    q = np.full((2, len(kept)), -np.inf)
    for action in range(2):
        own = np.flatnonzero(arrays["actions"] == action)
        distances, near = cKDTree(arrays["points"][own]).query(kept["next_obs"], p=np.inf)
        seen = np.clip(arrays["values"][own[near]] + reading.slope * distances, reading.lowest, reading.highest)
        allowed = kept["next_mask"][:, 0] >> action & 1 == 1
        q[action, allowed] = np.minimum(seen, kept["next_bound"][:, 0])[allowed]
    returns = kept["reward"] + GAMMA * np.where(kept["terminated"], 0, q.max(axis=0))
    held = (publisher.learner.samples.held_by(unit) for unit in range(publisher.units))
    return np.array([returns[own[: 1 << len(own).bit_length() - 1]].mean() for own in held])


@pytest.mark.parametrize("name", READINGS)
def test_sweeps_end_at_the_fixed_point_and_their_snapshots_hold_every_change(name):
    records, publisher, stored = records_for(name), publisher_of(name), [0]
    held = HeldPolicy(publisher.epoch)
    for batch in np.array_split(records, 12):
        for record in batch[:, None]:
            publisher.ingest(record)
            stored.append(publisher.learner.samples.stored)
        snapshot, line = publisher.publish()
        assert held.adopt(snapshot) and line.converged
    backed_up = backups(publisher, records[np.diff(stored) > 0])
    assert np.abs(backed_up - values_of(publisher)).max() <= TOLERANCE + 1e-12
    assert np.array_equal(held.policy.arrays()["values"], values_of(publisher))


@pytest.mark.parametrize("name", ["one sample", "shared samples"])
def test_a_learner_that_is_saved_between_sweeps_goes_on_bit_for_bit(name):
    records, original, between = records_for(name), publisher_of(name), 0
    original.ingest(records[:-50])
    for batch in np.array_split(records[-50:], 25):
        restored = Publisher.restored(TASK, state := original.state())
        between += state["learner"]["work_in_pass"] >= original.units
        original.ingest(batch)
        restored.ingest(batch)
        line = original.publish(500)[1]
        assert restored.publish(line.work)[1] == line
    assert between
