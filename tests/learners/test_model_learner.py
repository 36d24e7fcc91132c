"""The model learner on small plants whose best policy is known."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
from support.journals import read_run
from support.whole_runs import learned_policy

import rtpace
from rtpace.config.setup import prepare
from rtpace.core.learner import UNTIL_CONVERGED
from rtpace.sim.pendulum import Pendulum

pytestmark = pytest.mark.slow


def learn(plant, steps, gamma=0.9):
    settings = {"run": {"virtual": True, "steps": steps}, "learner.gamma": gamma, "tce.enabled": False}
    return rtpace.run_plant(plant, out="run", settings=settings).summary


def evaluated(plant):
    return rtpace.evaluate("run", episodes=50, plant=plant)["mean_return"]


def strategy():
    return learned_policy(read_run(rtpace.load_run("run").folder)).learner.policy.strategies[0]


class Slider(rtpace.Plant):
    """The best policy heads for 0 at full speed, and returns about −1."""

    observations = ("place",)
    actions = ("left", "stay", "right")
    episode_steps = 20
    gain = 0.2

    def reset(self, rng):
        return [rng.uniform(-1, 1)]

    def step(self, observation, action, rng):
        place = float(np.clip(observation[0] + self.gain * (action - 1) + rng.normal(0, 0.002), -1.5, 1.5))
        return [place], -max(abs(place) - 0.12, 0), False


def slides(header, gains):
    """A random step for each gain."""
    rng, records = np.random.default_rng(0), np.zeros(len(gains), header.layout.dtype)
    records["sequence"], records["action"] = np.arange(len(gains)), rng.integers(3, size=len(gains))
    records["obs"][:, 0] = rng.uniform(-1, 0.8, len(gains))
    records["next_obs"][:, 0] = records["obs"][:, 0] + gains * (records["action"] - 1)
    records["reward"] = -0.01 * records["next_obs"][:, 0]
    return records


class PendulumInOtherUnits(Pendulum):
    reward_range = None

    def reset(self, rng):
        return super().reset(rng) * (1e-6, 1e9)

    def step(self, observation, action, rng):
        reached, reward, terminated = super().step(observation / (1e-6, 1e9), action, rng)
        return np.multiply(reached, (1e-6, 1e9)), 1e4 + reward / 1000, terminated

    def model(self):
        return None


def test_it_finds_a_sparse_reward_in_any_units_and_settles_at_the_optimum():
    summary = learn(PendulumInOtherUnits, 1500, gamma=0.95)
    outlook = summary["outlook"]
    returns = summary["episode_returns"][-1], outlook["predicted_return"], evaluated(PendulumInOtherUnits)
    assert [(one - 300 * 1e4) * 1000 for one in returns] == pytest.approx([279] * 3, rel=0.04)  # the grid's solution
    assert not outlook["exploring"] and outlook["settled_at_step"] < 1200


class Cart(rtpace.Plant):
    """Linear with a quadratic cost. It also shows two inputs that drift, and the distance that it has travelled."""

    observations = ("place", "speed", "weather", "mood", "odometer")
    actions = ("force",)
    action_range = ([-3.0], [3.0])
    episode_steps = 30
    moves, push, costs = np.array([[1, 0.2], [0, 1]]), np.array([[0.02], [0.2]]), np.diag([1, 0.1])
    others = np.zeros(3)

    def reset(self, rng):
        return [*rng.uniform(-1, 1, 2), *self.others]

    def step(self, observation, action, rng):
        state = observation[:2]
        self.others = self.others * (0.95, 0.95, 1) + (*rng.normal(size=2), abs(state[1]))
        cost = state @ self.costs @ state + 0.3 * action[0] ** 2
        return [*(self.moves @ state + self.push @ action), *self.others], -cost, False


def test_it_comes_near_the_riccati_solution_and_reads_only_what_matters():
    learn(Cart, 900)
    assert (strategy().features[:, 3] > 0).tolist() == [True, True, False, False, False]
    plant, rng, policy = Cart(), np.random.default_rng(0), rtpace.freeze("run", "policy.npz")
    best = scipy.linalg.solve_discrete_are(0.9**0.5 * plant.moves, 0.9**0.5 * plant.push, plant.costs, 0.3)
    ours = theirs = 0
    for _ in range(40):
        state = np.array(plant.reset(rng))
        theirs += state[:2] @ best @ state[:2]
        for step in range(60):
            state, reward, _ = plant.step(np.array(state), np.array(policy.decide(state)), rng)
            ours -= 0.9**step * reward
    assert theirs * 0.999 < ours < theirs * 1.1


class Ledge(rtpace.Plant):
    """Running earns more, and on average leaves the walker in place. But one step in 12 throws it into a pit."""

    observations = ("depth",)
    actions = ("walk", "run")
    episode_steps = 25

    def reset(self, rng):
        return [rng.uniform(-0.2, 1.5)]

    def step(self, observation, action, rng):
        depth = 0.85 * observation[0] + action * (2.2 if rng.random() < 1 / 12 else -0.2)
        return [depth], 0.05 * action - (observation[0] > 0.7), False


def test_it_avoids_a_risk_that_the_mean_move_hides():
    learn(Ledge, 1500)
    policy = rtpace.freeze("run", "policy.npz")
    assert [policy.decide([depth]) for depth in (-0.1, 0.0, 0.1, 0.3)] == [0] * 4


class Rewired(Slider):
    steps = 0

    def step(self, observation, action, rng):
        self.steps += 1
        self.gain = 0.2 if self.steps <= 1000 else -0.2
        return super().step(observation, action, rng)


def test_it_explores_again_when_the_plant_changes_and_forgets_the_old_one(caplog):
    summary = learn(Rewired, 2000)
    returns = summary["episode_returns"]
    assert np.mean(returns[40:50]) > -1.5 and returns[51] < -10 and np.mean(returns[-15:]) > -1.5
    assert 1000 <= strategy().figures.forgotten < 1064 < summary["outlook"]["settled_at_step"]
    assert caplog.text.count("explores again after step 1,") == 1


@pytest.mark.parametrize("gain", [0.2, -0.2])
def test_after_a_restart_it_still_tells_whether_the_plant_has_changed(gain):
    header = prepare(Slider, {"learner.gamma": 0.9}).header
    records = slides(header, np.repeat([0.2, gain], [300, 140]))
    first, second = (header.epoch.recipe.learner(header.task) for _ in range(2))
    first.ingest(records[:300])
    first.work(UNTIL_CONVERGED)
    planned = first.policy.strategies[0]
    second.take_up(replace(planned, figures=planned.figures._replace(optimism=0.0, due=480)).arrays(0))
    second.ingest(records)
    second.work(UNTIL_CONVERGED)
    assert second.policy.outlook.is_exploring == bool(second.changes()) == (gain < 0)


class Sticking(Slider):
    steps = 0

    def reset(self, rng):
        return [0.5] if self.steps >= 500 else super().reset(rng)

    def step(self, observation, action, rng):
        self.steps += 1
        return ([0.5], -0.38, False) if self.steps > 500 else super().step(observation, action, rng)


def test_a_stuck_sensor_is_not_taken_for_a_changed_plant():
    outlook = learn(Sticking, 800)["outlook"]
    assert outlook["settled_at_step"] < 500 and strategy().figures.forgotten == 0


class Glitchy(Slider):
    def reset(self, rng):
        self.true = super().reset(rng)
        return self.true

    def step(self, observation, action, rng):
        self.true, reward, _ = super().step(self.true, action, rng)
        luck = rng.random()
        return [65535.0] if luck < 0.005 else self.true, -1e6 if luck > 0.995 else reward, False


def test_bad_readings_do_no_harm():
    learn(Glitchy, 600)
    steps = rtpace.load_run("run").steps
    assert steps["reward"].min() == -1e6 and read_run(rtpace.load_run("run").folder).steps["obs"].max() == 65535
    assert strategy().figures.forgotten == 0 and evaluated(Slider) > -1.2


class OneWay(rtpace.Plant):
    """Beyond 0.5 the reward is a little better, but there the only action allowed leads on to where it is bad."""

    observations = ("place",)
    actions = ("back", "on")
    episode_steps = 15

    def reset(self, rng):
        return [rng.uniform(0, 0.7)]

    def allowed_actions(self, observation):
        return [observation[0] < 0.5, True]

    def step(self, observation, action, rng):
        place = float(np.clip(observation[0] + 0.2 * action - 0.1, 0, 1.2))
        return [place], place if place < 0.8 else -1.0, False


def test_it_plans_only_with_the_actions_that_will_be_allowed():
    learn(OneWay, 500)
    policy = rtpace.freeze("run", "policy.npz")
    assert [policy.decide([place], allowed=[1, 1]) for place in (0.1, 0.2, 0.46)] == [1, 1, 0]


def test_a_reward_function_shows_it_a_goal_that_no_sample_reached():
    header = prepare(Slider, {"learner.gamma": 0.9}).header
    records, choices = slides(header, np.full(200, 0.2)), []
    for reward in (None, lambda before, action, after: 1.0 if after[0] > 1.1 else -0.01 * after[0]):
        task = replace(header.task, reward=reward)
        learner = header.epoch.recipe.learned(task).learner(task)
        learner.ingest(records)
        learner.work(UNTIL_CONVERGED)
        choices.append(learner.policy.values(np.array([[0.0], [0.6]])).argmax(axis=1).tolist())
    assert choices == [[0, 0], [2, 2]]


class Bandit(rtpace.Plant):
    observations = ("constant",)
    actions = ("poor", "good", "fair")

    def reset(self, rng):
        return [7.0]

    def step(self, observation, action, rng):
        return [7.0], rng.normal((0, 1, 0.5)[action], 0.1), True


def test_it_learns_where_nothing_moves_and_every_step_is_the_last():
    learn(Bandit, 170)
    assert evaluated(Bandit) == pytest.approx(1, abs=0.1)
