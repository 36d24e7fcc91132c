"""The parts of the model learner that train no network."""

from dataclasses import replace

import numpy as np
import pytest

from rtpace.config.setup import prepare
from rtpace.cython_ext.networks import Perceptron
from rtpace.learners import experience as store
from rtpace.learners.model.actions import Choosing
from rtpace.learners.model.network import Network
from rtpace.learners.model.probation import Probation, returns_after
from rtpace.learners.model.trials import Rehearsal, episode_limit
from rtpace.learners.model.world.coverage import Cells
from rtpace.learners.model.world.encoding import Encoding
from rtpace.learners.model.world.evidence import Evidence
from rtpace.sim.pendulum import Pendulum


@pytest.fixture
def header():
    return prepare(Pendulum).header


def mixed_inputs():
    """An angle, its sine and cosine in other units, a quantity that spans decades, a switch and a constant."""
    rng = np.random.default_rng(0)
    angle = np.cumsum(rng.normal(0.2, 0.1, 501))
    wrapped, decades = (angle + np.pi) % (2 * np.pi) - np.pi, 10 ** (3 * np.sin(angle / 7))
    columns = wrapped, 5 * np.sin(angle), 1e-3 * np.cos(angle), decades, rng.integers(2, size=501), np.full(501, 4)
    return np.column_stack(columns)


def test_imagined_features_are_those_that_the_policy_computes():
    inputs = mixed_inputs()
    encoding = Encoding.of(inputs[:-1], inputs[1:])
    assert encoding.wraps.tolist() == [1, 0, 0, 0, 0, 0] and (encoding.log_floors > 0).tolist() == [0, 0, 0, 1, 0, 0]
    assert encoding.inputs(encoding.states(inputs)) == pytest.approx(inputs, rel=1e-5, abs=1e-5)
    for wanted in ([1, 1, 1, 1, 1, 1], [0, 1, 0, 1, 1, 1]):
        reading = encoding.reading(np.array(wanted, bool))
        layers = Network.fitting(len(reading.table), 1, np.random.default_rng(0)).layers
        expected = Perceptron(6, reading.table, *layers).features(inputs)
        assert pytest.approx(expected, abs=1e-5) == reading.features(reading.states(inputs)).T


def test_imagined_states_stay_on_their_circle_and_a_switch_at_its_values():
    inputs = mixed_inputs()
    encoding = Encoding.of(inputs[:-1], inputs[1:])
    states = encoding.states(inputs)
    shaken = encoding.inputs(encoding.possible(states + np.random.default_rng(0).normal(0, 2, states.shape)))
    assert np.hypot(shaken[:, 1] / 5, shaken[:, 2] / 1e-3) == pytest.approx(1, abs=1e-4)
    assert set(shaken[:, 4].round(5)) == {0, 1} and set(shaken[:, 5]) == {4} and np.abs(shaken[:, 0]).max() < 3.15


def test_a_reward_function_is_shown_the_exact_values_of_a_switch(header):
    rng, records = np.random.default_rng(0), np.zeros(100, header.layout.dtype)
    records["obs"], records["next_obs"] = rng.normal(size=(2, 100, 2))
    records["obs"][:, 1], records["next_obs"][:, 1] = rng.integers(4, size=(2, 100))
    encoding = Encoding.of(records["obs"], records["next_obs"])
    evidence = Evidence(records, header.layout, encoding, Choosing(header.spec.choices), rng)
    assert evidence.observed(evidence.states) == pytest.approx(records["obs"], abs=1e-5)
    assert set(evidence.observed(evidence.around(evidence.states))[:, 1]) == {0, 1, 2, 3}


def test_one_early_truncation_does_not_pass_for_the_episodes_limit(header):
    task, records = replace(header.task, episode_steps=None), np.zeros(504, header.layout.dtype)
    records["step"] = [*range(4), *range(500)]
    assert episode_limit(task, records) == 0
    records["truncated"][3] = True
    assert (episode_limit(task, records[:6]), episode_limit(task, records)) == (4, 500)


def test_an_actor_that_is_converted_to_other_scales_acts_the_same():
    rng = np.random.default_rng(0)
    old, network = rng.normal(size=(3, 100)).astype(np.float32), Network.fitting(3, 2, rng)
    new = 0.1 * old[::-1] + 2
    assert network.converted(old, new)(new) == pytest.approx(network(old), abs=1e-5)


def test_cells_hold_every_sample_and_find_the_nearest_centre():
    rng = np.random.default_rng(0)
    points, others = rng.normal(size=(2, 3, 400)).astype(np.float32)
    cells = Cells.over(points, rng)
    distances = np.linalg.norm(others.T[:, None] - cells.centres, axis=2)
    found, gaps = cells.locate(others)
    assert (found == distances.argmin(axis=1)).all() and cells.locate(points)[1].max() < 1.001
    assert gaps * cells.radius == pytest.approx(distances.min(axis=1), abs=1e-3)


def test_a_long_stay_at_the_goal_neither_fills_the_store_nor_erases_the_way_there(header, monkeypatch):
    monkeypatch.setattr(store, "RECENT_SAMPLES", 200)
    monkeypatch.setattr(store, "OLDER_SAMPLES", 400)
    time = np.arange(6001)
    path = np.column_stack([np.sin(time / 3), np.cos(time / 3)]) * np.maximum(1 - time / 150, 0.01)[:, None]
    records = np.zeros(6000, header.layout.dtype)
    records["sequence"], records["obs"], records["next_obs"] = time[:-1], path[:-1], path[1:]
    experience = store.Experience(header.task, header.epoch.recipe)
    experience.add(records)
    kept, numbers = experience.samples()
    assert len(kept) <= 800 and (kept["sequence"] == numbers).all()
    assert set(range(100)) | set(range(5800, 6000)) <= set(numbers.tolist())


def episodes(header, rewards, snapshot, start=0, plant=0):
    """Ten steps for each reward, which is paid in each."""
    records = np.zeros(10 * len(rewards), header.layout.dtype)
    count = np.arange(len(records))
    records["plant"], records["snapshot"], records["sequence"] = plant, snapshot, start + count
    records["step"], records["truncated"], records["reward"] = count % 10, count % 10 == 9, np.repeat(rewards, 10)
    return records


def test_only_whole_episodes_of_later_snapshots_are_counted(header):
    one, other = episodes(header, [1, 2, 3, 4], 5)[:-1], episodes(header, [7, 8], 5, plant=1)
    one["snapshot"][:13] = 4
    mixed = np.concatenate([one, other], dtype=one.dtype)
    assert returns_after(4, mixed[np.argsort(mixed["sequence"])]).tolist() == [30, 70, 80]


@pytest.mark.parametrize(("rewards", "fails"), [([1.0], False), ([0.8], False), ([0.8] * 4, True), ([0.2], True)])
def test_an_actor_that_does_clearly_worse_on_the_plant_gives_way(header, rewards, fails):
    experience = store.Experience(header.task, header.epoch.recipe)
    probation, proven = Probation(experience), object()
    experience.add(episodes(header, [1.0] * 8, 1))
    probation.begin(proven, Rehearsal(10, 0.6, 0, 10), 1.0)
    experience.add(episodes(header, rewards, 2, start=80))
    probation.look()
    assert probation.has_failed == fails
    assert not fails or (probation.revert() is proven and not probation.has_failed)
