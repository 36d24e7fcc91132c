"""A plant that has changed, and the operator's order to learn it again."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import toy_learner
from support.commands import install
from support.tracking_rig import NAMES, TrackingRig

import rtpace
from rtpace.config.setup import prepare
from rtpace.core.snapshot import MAX_CHANGES, HeldPolicy
from rtpace.journal.learner import JournalledLearner
from rtpace.journal.store.journal import Journal
from rtpace.learners.model.tracking.responses import responses_of
from rtpace.learners.publisher import built_on, learned_epoch
from rtpace.runtime.plants.simulation import Scoreboard, Simulation, Simulations
from rtpace.sim.chain import Chain

STATES = np.arange(8.0)[:, None]
LEARNERS = {
    "one sample": {"learner.samples_per_unit": 1, "learner.exploration_bonus": 0},
    "bonus": {"learner.samples_per_unit": 4},
    "cpace": {"learner.algorithm": "cpace", "learner.samples_per_unit": 4},
    "epsilon-greedy": {"learner.algorithm": "epsilon-greedy", "learner.samples_per_unit": 4},
}


def visits(header, reached, rewards, states):
    """Four of each of these states' actions, in a table with no noise."""
    state, action = np.tile(np.array([(one, action) for one in states for action in (0, 1)]).T, 4)
    records = np.zeros(len(state), header.layout.dtype)
    records["obs"][:, 0], records["action"] = state, action
    records["next_obs"][:, 0], records["reward"] = reached[state, action], rewards[state, action]
    return records


@pytest.mark.parametrize("settings", LEARNERS.values(), ids=list(LEARNERS))
@pytest.mark.parametrize("changes", [1, 2, MAX_CHANGES])
def test_new_samples_take_the_place_of_old_ones_and_the_rest_stay(settings, changes):
    header, rng = prepare("chain", settings | {"learner.tolerance": 1e-9}).header, np.random.default_rng(changes)
    reached, rewards, parts = np.zeros((8, 2), int), np.zeros((8, 2)), []
    for turn in range(changes + 1):
        states = np.arange(8) if turn == (changes == MAX_CHANGES) else rng.permutation(8)[:3]
        reached[states], rewards[states] = rng.integers(8, size=(len(states), 2)), rng.random((len(states), 2))
        parts.append(visits(header, reached, rewards, states))
    q, (*ends, count) = np.zeros((8, 2)), np.cumsum([len(part) for part in parts]).tolist()
    for _ in range(600):
        q = rewards + 0.95 * q.max(axis=1)[reached]
    records = np.concatenate(parts, dtype=header.layout.dtype)
    records["boot"] = np.arange(count)  # no series, so nothing is suspect
    explored = replace(header.epoch, samples=ends[-1], changes=tuple(ends))
    learned = learned_epoch(header.task, explored, count)
    for publisher in (
        built_on(header.task, learned, records),
        built_on(header.task, explored, records).rebuilt(learned),
    ):
        assert publisher.learner.policy.values(STATES) == pytest.approx(q, abs=1e-6) and publisher.units in (16, 64)


class Moving(Chain):
    has_moved = False

    def _reward(self, state, action):
        usual = super()._reward(state, action)
        return (1.0 if (state, action) == (3, 0) else min(usual, 0.1)) if Moving.has_moved else usual


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["concurrent", "toy"])
def test_the_order_finds_a_moved_prize_outlasts_restarts_and_verifies(algorithm, tmp_path, monkeypatch):
    install(toy_learner.Toy, tmp_path, monkeypatch)
    own = {"learner.samples_per_unit": 16, "learner.exploration_bonus": 1} if algorithm == "concurrent" else {}
    setup = prepare(Moving, {"run.virtual": True, "run.episodes": 999, "learner.algorithm": algorithm, **own})
    held = HeldPolicy(setup.header.epoch)
    simulation = Simulations([Simulation(setup.stations[0], setup.header, held, Scoreboard(setup))])

    def pay(steps):
        """For a step, in the last 300."""
        packed = []
        for _ in range(steps // 50):
            packed.append(simulation.take(50))
            learner.ingest(packed[-1])
            if snapshot := learner.update():
                held.adopt(snapshot)
        learner.commit()
        return setup.header.layout.records(b"".join(packed))["reward"][-300:].mean()

    def restarted():
        again = JournalledLearner(journal, 0, writes_steps=True)
        again.resume()
        held.adopt(again.publisher.whole_snapshot())
        return again

    with Journal.create(Path(), setup.header) as journal:
        learner = JournalledLearner(journal, 0, writes_steps=True)
        assert pay(1500) > 0.6
        monkeypatch.setattr(Moving, "has_moved", True)
        learner.order("exploit")
        assert pay(300) < 0.1 and held.epoch.exploits
        learner.order("relearn")
        learner = restarted()
        assert pay(2000) > 0.25 and not held.epoch.exploits
        learner.order("exploit")
        learner = restarted()
        assert pay(300) > 0.25 and held.epoch.exploits and held.epoch.changes == (1800,)
    assert rtpace.verify(".").actions == 4100


@pytest.mark.slow
def test_the_learner_of_a_goal_finds_a_change_that_a_still_loop_hides():
    gains = []
    for is_told in (False, True):
        rig = TrackingRig()
        rig.run(150)
        rig.heater.gain, rig.heater.load = 0.3, 12.5  # the same output holds the same reading
        if is_told:
            rig.learner.relearn()
        assert rig.run(200)[0][-20:] == pytest.approx(45, abs=0.3) and not rig.strategy.figures.is_exploring
        gains.append(next(responses_of(rig.strategy, rig.recipe.goal, NAMES)).gain)
    assert gains == pytest.approx([0.6, 0.3], rel=0.1)
