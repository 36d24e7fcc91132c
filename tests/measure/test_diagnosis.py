"""Each cause is named for a run that really has it, and none for a healthy one."""

from pathlib import Path

import numpy as np
import pytest
from support.commands import succeed

import rtpace
from rtpace.config.setup import prepare
from rtpace.core.snapshot import HeldPolicy
from rtpace.journal.learner import JournalledLearner
from rtpace.journal.scoring import Scorer
from rtpace.journal.store.journal import Journal
from rtpace.runtime.learner_service import WORK_PER_SNAPSHOT
from rtpace.runtime.plants.simulation import Scoreboard, Simulation, Simulations
from rtpace.sim.pendulum import Pendulum

QUICK = {"run.virtual": True, "run.update_every": 100, "tce.enabled": False, "learner.algorithm": "concurrent"}
SHORT = {"run.steps": 8000}
PENDULUM = {"metric": {"weights": [1, 0.25], "radius": 0.07, "lipschitz": 5}, **SHORT}


def findings(plant, settings):
    return rtpace.run_plant(plant, out="run", settings=QUICK | settings).summary["diagnosis"]


class SlowActuator(Pendulum):
    """Applies each action one step late, and does not say so."""

    pending = 1

    def step(self, observation, action, rng):
        action, self.pending = self.pending, action
        return super().step(observation, action, rng)


class StuckSensor(Pendulum):
    def reset(self, rng):
        self.state = super().reset(rng)
        return [0.0, 0.0]

    def step(self, observation, action, rng):
        self.state, reward, _ = super().step(np.array(self.state), action, rng)
        return [0.0, 0.0], reward, False


class Unrewarding(Pendulum):
    def step(self, observation, action, rng):
        return super().step(observation, action, rng)[0], 0.0, False


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plant", "settings"),
    [
        ("chain", {}),
        ("pendulum", {}),
        ("hiv", {"run.steps": 5000}),
        ("hiv", {"run.steps": 700, "run.plants": 8}),
        ("chain", {"run.steps": 6000, "run.update_every": 6000}),
        ("pendulum", {"metric.radius": None, "metric.lipschitz": None, **SHORT}),
        ("pendulum", {"learner.algorithm": "cpace", **SHORT}),
        ("pendulum", {"phases.explore_steps": 6000, **SHORT}),
    ],
)
def test_a_healthy_run_has_no_finding(plant, settings):
    assert findings(plant, settings) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plant", "settings", "cause", "setting"),
    [
        ("pendulum", {"metric.radius": 0.001, **SHORT}, "new_units", "Raise metric.radius"),
        ("hiv", {"metric.log10": False, **SHORT}, "new_units", "metric.log10"),
        ("pendulum", {"metric.radius": 2, **SHORT}, "few_units", "Lower metric.radius"),
        ("pendulum", {"learner.q_max": 1, **SHORT}, "at_the_bound", "Raise learner.q_max"),
        ("chain", {"learner.exploration_bonus": 100}, "at_the_bound", "Lower learner.exploration_bonus"),
        ("pendulum", {"metric.weights": [1, 0], **SHORT}, "hidden_state", "metric.weights"),
        ("pendulum", {"metric.weights": [0, 0.25], **SHORT}, "hidden_state", "metric.weights"),
        (SlowActuator, PENDULUM, "hidden_state", "the last action"),
        (StuckSensor, SHORT, "flat_observation", "Check the sensors"),
        (Unrewarding, PENDULUM, "flat_reward", "Check the reward"),
    ],
)
def test_a_wrong_setting_is_named(plant, settings, cause, setting):
    (finding,) = findings(plant, settings)
    assert finding["cause"] == cause and setting in finding["advice"]


@pytest.mark.slow
@pytest.mark.parametrize(("gamma", "causes"), [(0.95, []), (1 - 1e-9, ["never_converges"])])
def test_a_learner_that_never_converges_is_named(gamma, causes):
    """As in real time, where the learner publishes after a set amount of work, but with no clock to depend on."""
    setup = prepare("chain", {"learner.gamma": gamma, "learner.exploration_bonus": 0, "learner.tolerance": 1e-3})
    header, policy = setup.header, HeldPolicy(setup.header.epoch)
    simulation = Simulations([Simulation(setup.stations[0], header, policy, Scoreboard(setup))])
    with Journal.create(Path(), header) as journal:
        learner = JournalledLearner(journal, 0, writes_steps=True)
        for _ in range(25):
            learner.ingest(simulation.take(200))
            policy.adopt(learner.publish(WORK_PER_SNAPSHOT))
        learner.commit()
        assert [finding["cause"] for finding in Scorer(journal).write_without_tce()["diagnosis"]] == causes


def test_the_summary_prints_a_finding():
    text = succeed("run", "chain", "--virtual", "--no-tce", "--set", "learner.exploration_bonus=100")
    assert "Diagnosis" in text and "learner.exploration_bonus" in text
