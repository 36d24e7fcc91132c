"""Exploring, exploiting, and handing over to the fallback."""

import math
from pathlib import Path

import numpy as np
import pytest
from support.commands import refusal, run, succeed
from support.journals import read_run
from support.whole_runs import exploiting, stored_costs

import rtpace
from rtpace.config.setup import prepare
from rtpace.core.actions import Choices
from rtpace.core.samples import Chooser, by_fallback
from rtpace.core.snapshot import HeldPolicy
from rtpace.journal.learner import JournalledLearner
from rtpace.journal.store.journal import Journal
from rtpace.learners.publisher import built_on
from rtpace.runtime.plants.simulation import Scoreboard, Simulation, Simulations


class Ramp(rtpace.Plant):
    """Higher is better, and 6 is too high."""

    observations = ("height",)
    actions = ("down", "up")
    reward_range = (0.0, 1.0)
    episode_steps = 50
    can_terminate = False

    def __init__(self, start=0):
        self.start = start

    def reset(self, rng):
        return [self.start]

    def step(self, observation, action, rng):
        height = min(max(observation[0] + 2 * action - 1, 0), 10)
        return [height], height / 10, False


RAMP = {"run.virtual": True, "run.episodes": 10, "metric.radius": 0.1, "metric.lipschitz": 100, "learner.gamma": 0.9}
LIMITED = {"fallback.action": "down", "fallback.limits": {"height": {"high": 5, "margin": 0.5}}}


def ramp(out="ramp", **settings):
    result = rtpace.run_plant(Ramp, out=out, settings=RAMP | settings)
    return result.summary, read_run(result.folder)


def test_a_limit_holds_and_its_interventions_are_counted():
    assert ramp("free")[1].steps["next_obs"].max() == 10
    summary, record = ramp(**LIMITED)
    at_edge = record.steps["obs"][:, 0] == 5
    assert (record.steps["chooser"] == Chooser.LIMIT * at_edge).all() and not record.steps["action"][at_edge].any()
    count = int(at_edge.sum())
    assert count > 100 and summary["fallback"] == {
        "interventions": count,
        "steps": count,
        "near_limit_steps": count,
        "no_data_steps": 0,
        "violations": 0,
        "limits": {"height": {"lowest": 0, "highest": 5, "violations": 0}},
    }
    assert rtpace.verify("ramp").actions == 500 - count


def test_the_learner_learns_from_the_fallback_and_hopes_for_nothing_past_the_limit():
    _, record = ramp(**LIMITED)
    explorer = built_on(record.header.task, record.explored, record.steps, record.schedules[0].order)
    explorer.publish()
    q = explorer.learner.policy.values(np.array([[4.0], [5.0]]))
    shuttling = np.array([0.5 + 0.9 * 0.4, 0.4 + 0.9 * 0.5]) / (1 - 0.9**2)
    assert [q[0, 1], q[1, 0]] == pytest.approx(shuttling, abs=0.01)


def test_a_fallback_that_fails_is_reported():
    summary, record = ramp(**LIMITED | {"fallback.action": "up"})
    assert summary["fallback"]["violations"] == (record.steps["next_obs"] > 5).sum() > 0
    assert summary["fallback"]["interventions"] <= 10


def test_the_users_code_may_spoil_what_it_is_given():
    def spoil(answer):
        def function(*arguments):
            for array in arguments[-2:]:
                if isinstance(array, np.ndarray):
                    array[:] = -1000
            return answer

        return function

    clean = ramp("clean", **LIMITED | {"plants": [{"context": [1]}], "metric.context_weights": [1]})[1].steps
    code = {"fallback.action": None, "fallback.controller": spoil("down"), "fallback.when": spoil(False)}
    settings = RAMP | LIMITED | {"plants": [{"context": [1]}], "metric.context_weights": [1]} | code
    rtpace.run_plant(type("Ramp", (Ramp,), {"allowed_actions": spoil(None)}), out="spoiled", settings=settings)
    assert read_run(Path("spoiled")).steps.tobytes() == clean.tobytes()
    assert rtpace.verify("spoiled").actions > 100


def test_a_class_is_made_anew_for_each_hand_over():
    calls = []

    class Counting:
        def __init__(self):
            calls.append([])

        def __call__(self, observation, context):
            calls[-1].append(observation[0])
            return "up" if len(calls[-1]) == 1 else "down"

    ramp(**{"fallback.controller": Counting, "fallback.when": lambda observation, context: observation[0] >= 3})
    assert len(calls) > 50 and all(heights == [3, 4, 3][: len(heights)] for heights in calls)


def test_the_cost_of_the_fallback_is_what_its_actions_lose():
    """On the chain the best action is always right, and this fallback goes left in the last state."""
    guard = {"fallback.action": "left", "fallback.limits": {"state": {"high": 7, "margin": 0.5}}}
    result = rtpace.run_plant("chain", out="run", settings={"run.virtual": True, "run.episodes": 20, **guard})
    moves, rewards = np.zeros((2, 8, 8)), np.zeros((2, 8))
    for state in range(8):
        for action, move, chance in ((0, -1, 1), (1, 1, 0.6), (1, 0, 0.3), (1, -1, 0.1)):
            moves[action, state, np.clip(state + move, 0, 7)] += chance
    rewards[0, 0], rewards[1, 7] = 0.05, 1
    values = np.linalg.solve(np.eye(8) - 0.95 * moves[1], rewards[1])
    record = read_run(result.folder)
    taken = by_fallback(record.steps)
    weights = (1 - 0.95 ** (record.steps["step"][taken] + 1)) / 0.05
    tce = result.summary["tce"]
    assert taken.any() and tce["caused_by_fallback"] == pytest.approx((values[7] - 0.95 * values[6]) * weights.sum())
    assert tce["on_fallback_steps"] == pytest.approx(stored_costs(record)[taken].sum())


@pytest.mark.slow
@pytest.mark.parametrize("metric", [{}, {"metric.radius": None, "metric.lipschitz": None}], ids=["pinned", "automatic"])
def test_a_run_explores_for_its_budget_and_then_stays_frozen(metric):
    settings = {"run": {"virtual": True, "update_every": 100, "episodes": 30}, "phases.explore_steps": 6000, **metric}
    result = rtpace.run_plant("pendulum", out="run", settings=settings | {"tce.enabled": False})
    record = read_run(result.folder)
    assert result.summary["phases"] == {"explore_steps": 6000, "exploit_steps": 3000}
    assert len(set(record.steps["snapshot"][6000:])) == 1 and not record.schedules[0].updating[6000:].any()
    assert np.mean(result.summary["episode_returns"][20:]) > 150
    assert rtpace.verify("run").actions == 9000


def test_exploiting_from_the_start_hands_over_where_there_is_no_data():
    ramp("low", **LIMITED)
    exploit = {"phases.explore_steps": 0, "learner.prior": [str(Path("low").resolve())], "fallback.action": "down"}
    summary, record = ramp(**exploit, **{"plant.parameters.start": 9})
    steps = record.steps[record.plant_rows[0]]
    assert summary["phases"]["explore_steps"] == 0
    assert (steps["chooser"][steps["obs"][:, 0] > 5] == Chooser.NO_DATA).all()
    assert (steps["chooser"][steps["obs"][:, 0] < 5] == Chooser.POLICY).all()
    assert summary["fallback"]["no_data_steps"] >= 40 and (steps["chooser"] == Chooser.POLICY).sum() > 200


@pytest.mark.slow
def test_a_prior_is_exploited_with_a_metric_chosen_from_it():
    taught = run("pendulum", "--virtual", "--update-every", 100, "--steps", 6000, "--no-tce").folder
    exploit = ("--prior", taught, "--explore-steps", 0, "--set", "fallback.action=none", "--set", "metric=none")
    result = run("pendulum", "--virtual", "--episodes", 5, "--no-tce", *exploit)
    record = read_run(result.folder)
    explored = record.steps[record.plant_rows[0]][~exploiting(record)[record.plant_rows[0]]]
    assert by_fallback(explored).all() and record.explored.samples == 6000
    assert np.mean(result.summary["episode_returns"]) > 150
    rtpace.verify(result.folder)


@pytest.mark.slow
def test_an_operator_switches_back_and_forth_while_samples_keep_coming():
    setup = prepare("pendulum", {"run.virtual": True, "metric.radius": None, "metric.lipschitz": None})
    header, policy = setup.header, HeldPolicy(setup.header.epoch)
    simulation = Simulations([Simulation(setup.stations[0], header, policy, Scoreboard(setup))])
    with Journal.create(Path(), header) as journal:
        learner = JournalledLearner(journal, 0, writes_steps=True)

        def go_on(steps):
            learner.ingest(simulation.take(steps))
            if learner.publisher.update:
                policy.adopt(learner.publish())

        def revise():
            job = learner.revisions.start()
            assert job
            go_on(50)
            assert learner.revisions.start() is None
            learner.revisions.finish(job())
            policy.adopt(learner.publish())
            learner.commit()
            return policy.epoch

        go_on(500)
        tuned = revise()
        learner.order("exploit")
        assert revise().exploits
        go_on(1000)
        assert learner.revisions.start() is None
        learner.order("explore")
        resumed = revise()
        assert (
            not resumed.exploits and resumed.recipe.reading.optimistic and resumed.recipe.radius == tuned.recipe.radius
        )
        assert revise().recipe.radius != tuned.recipe.radius
    assert rtpace.verify(".").actions == 1700
    assert exploiting(read_run(Path())).sum() == 1050


def test_a_fallback_names_an_action_or_gets_the_nearest_allowed():
    by_value = Choices(("left", "none", "right"), ((-50,), (0,), (50,)))
    answers = ("right", 2, -30.0, np.array([1e300]), -math.inf)
    assert [by_value.nearest(answer) for answer in answers] == [2, 1, 0, 2, 0]
    assert by_value.nearest("right", bytes([0b011])) == 1
    by_index = Choices(("a", "b"))
    assert by_index.nearest(np.int64(1)) == 1
    for choices, wrong in ((by_value, (None, math.nan, "50", [1, 2])), (by_index, (2, -1, 0.5, 1.0, 0.0, None, "c"))):
        for answer in wrong:
            with pytest.raises(rtpace.InputError, match="the fallback gave"):
                choices.nearest(answer)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["fallback.limits.angle={high=1,margin=0}"], "needs something to hand over to"),
        (["fallback.action=none", "fallback.limits.speed={high=1,margin=0}"], "not one of angle, angular_speed"),
        (["fallback.action=none", "fallback.limits.angle={high=1}"], "margin"),
        (["fallback.action=none", "fallback.limits.angle={margin=1}"], "needs low, high or both"),
        (["fallback.action=none", "fallback.limits.angle={low=0,high=1,margin=1}"], "leaves no room"),
        (["fallback.action=brake"], "left, none, right"),
        (["fallback.action=2"], "no action has the value"),
        (["fallback.action=none", "fallback.controller=mine.py:nothing"], "give one"),
        (["fallback.action=none", "fallback.when=mine.py:nothing"], "must return True or False"),
        (["fallback.controller=mine.py:broken", "phases.explore_steps=0"], "mine.py, line 2"),
        (["phases.explore_steps=0"], "needs something to act"),
    ],
)
def test_mistakes_are_named(settings, message):
    Path("mine.py").write_text("def nothing(*_): pass\ndef broken(*_): 1 / 0\n")
    assignments = (word for setting in settings for word in ("--set", setting))
    assert message in refusal("run", "pendulum", "--virtual", "--no-tce", *assignments)


def test_none_names_an_action():
    options = ("--explore-steps", 0, "--set", "fallback.action=none", "--steps", 20, "--no-tce")
    assert read_run(run("pendulum", "--virtual", *options).folder).steps["action"].tolist() == [1] * 20


def test_the_summary_says_when_a_limit_was_passed():
    limit = ("--set", "fallback.action=none", "--set", "fallback.limits.angular_speed={high=1,margin=0}")
    text = succeed("run", "pendulum", "--virtual", "--episodes", 2, "--no-tce", "--out", "run", *limit)
    assert "PAST ITS LIMIT" in text and "interventions" in succeed("evaluate", "run", "--episodes", 2)
