"""The learned policy of an automatic metric, which is the model learner's plan on the same samples."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from support.commands import run, succeed, write_toml
from support.journals import read_run
from support.learners import learned_from, plain_metric, recipe_of, task_of
from support.whole_runs import exploiting

import rtpace
from rtpace.config.setup import prepare
from rtpace.core.errors import InputError
from rtpace.core.samples import Layout
from rtpace.core.settings import MetricSection
from rtpace.learners.model.course import Course
from rtpace.learners.pac import local_fit
from rtpace.sim.pendulum import Pendulum

AUTOMATIC = {"learner.algorithm": "concurrent", "run.virtual": True, "run.update_every": 50, "plant.episode_steps": 50}
GAMMA = 0.9
MOVES = np.array([-0.05, 0.0, 0.05])


def test_a_fit_is_weighted_ridge_regression():
    rng = np.random.default_rng(0)
    offsets, outcomes = rng.normal(size=(20, 12, 3)), rng.normal(size=(20, 12, 2))
    distances = np.linalg.norm(offsets, axis=2)
    distances[:, 10:] = np.inf
    for fit, fitted in enumerate(local_fit.fit_at_origin(offsets, distances, outcomes)):
        width = distances[fit, :10].max()
        weights = (0.1 + (distances[fit, :10] / width) ** 2) ** -2
        roots = np.sqrt(weights / weights.sum())[:, None]
        design = np.vstack(
            [roots * np.c_[np.ones(10), offsets[fit, :10] / width], np.sqrt(local_fit.FIT_RIDGE) * np.eye(4)[1:]]
        )
        wanted = np.vstack([roots * outcomes[fit, :10], np.zeros((3, 2))])
        assert fitted == pytest.approx(np.linalg.lstsq(design, wanted)[0][0])


def line_samples(count):
    """A point on a line that moves left, stays or moves right, and pays its distance from 0."""
    rng, records = np.random.default_rng(0), np.zeros(count, Layout(1).dtype)
    records["obs"][:, 0], records["action"] = rng.uniform(-1, 1, count), rng.integers(3, size=count)
    records["next_obs"][:, 0] = records["obs"][:, 0] + MOVES[records["action"]]
    records["reward"] = -np.abs(records["next_obs"][:, 0])
    return records


def learn(records, metric=None, **settings):
    recipe = recipe_of(plain_metric(1, 3), gamma=GAMMA, slope=1.0, lowest=-10.0, local_model=True)
    task = replace(task_of(Layout(1), gamma=GAMMA, **settings), metric=metric or MetricSection())
    return learned_from(task, recipe, records)


@pytest.mark.slow
def test_values_are_those_of_walking_straight_to_the_goal():
    starts = np.array([-0.8, -0.3, 0.2, 0.9])
    exact = [-sum(GAMMA**step * max(0, abs(start) - 0.05 * (step + 1)) for step in range(30)) for start in starts]
    q = learn(line_samples(600)).learner.policy.values(starts[:, None])
    assert q.max(axis=1) == pytest.approx(exact, abs=0.3)
    assert q.argmax(axis=1).tolist() == [2, 2, 0, 0]


@pytest.mark.slow
@pytest.mark.parametrize("count", [0, 1, 5])
def test_a_handful_of_samples_gives_a_policy(count):
    assert np.isfinite(learn(line_samples(count)).learner.policy.values(np.zeros((1, 1)))).all()


def test_pessimism_is_not_silently_ignored():
    with pytest.raises(InputError, match="pessimism"):
        learn(line_samples(100), pessimism=1.0)


@pytest.mark.parametrize(
    ("plant", "settings", "learned"),
    [
        (Pendulum, {}, "model"),
        ("pendulum", {}, "concurrent"),
        ("pendulum", {"learner.local_model": True}, "model"),
        (Pendulum, {"learner.local_model": False}, "concurrent"),
        (Pendulum, {"learner.q_bound": lambda observation, context: math.inf}, "concurrent"),
        (Pendulum, {"metric.discrete": ["angle"], "learner.local_model": True}, "concurrent"),
        ("chain", {"learner.local_model": True}, "concurrent"),
    ],
)
def test_the_units_serve_where_a_model_is_not_wanted_or_is_no_fit(plant, settings, learned):
    header = prepare(plant, AUTOMATIC | settings).header
    assert header.epoch.recipe.learned(header.task).name == learned


def test_so_they_do_for_a_stored_recipe_that_asks_for_a_model():
    assert learn(line_samples(100), MetricSection(discrete=["x0"])).epoch.recipe.name == "concurrent"


@pytest.mark.slow
@pytest.mark.parametrize("phases", [{}, {"phases.explore_steps": 150}], ids=["cached", "journalled"])
def test_a_run_is_planned_once_for_all_that_need_its_policy(phases, monkeypatch):
    plans, plan = [], Course.plan
    monkeypatch.setattr(Course, "plan", lambda course: plans.append(course) or plan(course))
    file = write_toml(Pendulum, AUTOMATIC | phases | {"tce.reference": "learned"})
    folder = run(file, "--steps", 250).folder
    policy = rtpace.freeze(folder, "policy.npz")
    from_run, from_file = (rtpace.evaluate(one, plant=file, episodes=1) for one in (folder, "policy.npz"))
    assert from_run == from_file and "250 steps" in rtpace.write_report(folder).read_text()
    assert json.loads(succeed("score", folder, "--json"))["tce"]["reference"] == "learned"
    assert rtpace.verify(folder).actions == 250 and len(plans) == 1
    record = read_run(folder)
    exploited = record.steps[exploiting(record)]
    assert [policy.decide(one) for one in exploited["obs"]] == exploited["action"].tolist()
    assert len(exploited) == 100 * bool(phases)
