"""Which algorithm a configuration gets if it names none, and that what is stored keeps its own."""

import json
import math
from pathlib import Path

import pytest
from support.commands import refusal, run, succeed, write_toml
from support.device_rigs import oven

import rtpace
from rtpace.config.setup import prepare, prepare_again
from rtpace.journal.resuming import as_begun_in, resumed_journal
from rtpace.logs.replay import offline_setup
from rtpace.sim.chain import Chain
from rtpace.sim.pendulum import Pendulum
from rtpace.study.plan import make_plan

SHORT = {"run.steps": 20, "tce.enabled": False}


class Valve(rtpace.Plant):
    observations, actions, action_range, episode_steps = ("level",), ("flow",), ([0.0], [1.0]), 10

    def reset(self, rng):
        return [rng.uniform()]

    def step(self, observation, action, rng):
        return [observation[0] / 2 + action[0] / 2], -abs(observation[0] - 0.3), False


def no_bound(observation, context):
    return math.inf


def as_it_is(observation, context):
    return observation


def chosen(setup):
    return setup.header.epoch.recipe.name, setup.header.gamma


@pytest.mark.parametrize(
    ("settings", "algorithm"),
    [
        ({}, "model"),
        ({"metric.features": as_it_is, "metric.unrelated": True, "learner.prior": ["log.csv"]}, "model"),
        ({"cpace.learner.samples_per_unit": 4, "cpace.metric.radius": 0.1}, "model"),
        ({"concurrent.learner.samples_per_unit": 4}, "concurrent"),
        ({"learner.samples_per_unit": 1}, "concurrent"),
        ({"learner.local_model": True}, "concurrent"),
        ({"learner.q_bound": no_bound}, "concurrent"),
        ({"metric.weights": [1, 0.25]}, "concurrent"),
        ({"metric.discrete": ["angle"]}, "concurrent"),
        ({"learner.algorithm": "model", "metric.weights": [1, 0.25]}, "model"),
    ],
)
def test_settings_choose_alike_from_a_file_and_from_the_command(settings, algorithm):
    expected = algorithm, 0.99 if algorithm == "model" else 0.95
    assert chosen(prepare(write_toml(Pendulum, settings))) == chosen(prepare(Pendulum, settings)) == expected


@pytest.mark.parametrize("name", ["hiv", "pendulum", "patients", "pendulums"])
def test_the_papers_presets_keep_their_learner_and_take_the_other(name):
    assert chosen(prepare(name))[0] == "concurrent"
    assert chosen(prepare(name, {"learner.algorithm": "model"})) == ("model", prepare(name).header.gamma)


def test_a_finite_plant_gets_the_papers_learner():
    assert chosen(prepare(Chain)) == chosen(prepare(Chain).with_default("model")) == ("concurrent", 0.95)
    assert "--algorithm concurrent" in refusal("run", "chain", "--algorithm", "model")


def test_what_a_new_user_starts_from_gets_the_model_learner():
    succeed("init")
    root = Path(__file__).parents[2]
    for file in ("heater.toml", "device", root / "deploy/firmware/heater.toml", *root.glob("examples/*.toml")):
        assert prepare(file).config.learner.algorithm == "model"
    assert chosen(prepare("device", {"device.apply": "next"}))[0] == "model"


def test_none_goes_back_to_the_default():
    file = write_toml(Pendulum, {"learner.algorithm": "random", "learner.samples_per_unit": 2})
    assert chosen(prepare(file, {"learner.algorithm": None}))[0] == "concurrent"
    assert chosen(prepare(file, {"learner.algorithm": None, "learner.samples_per_unit": None}))[0] == "model"
    stored = prepare("device", {"device.apply": "next"}).header
    assert chosen(prepare_again(stored, None, {"learner.algorithm": None}))[0] == "model"


def test_a_misspelt_setting_of_the_papers_learner_is_still_guessed():
    file = write_toml(Pendulum, {"learner.sample_per_unit": 2})
    assert "did you mean learner.samples_per_unit" in refusal("run", file)


def test_a_replay_with_a_setting_of_the_papers_learner_goes_to_that():
    folder = run("pendulum", "--virtual", "--steps", 20, "--no-tce", "--algorithm", "model").folder
    assert chosen(offline_setup([folder], None, {}))[0] == "model"
    recipe = offline_setup([folder], None, {"metric.radius": 0.2}).header.epoch.recipe
    assert (recipe.name, recipe.radius, recipe.reading.samples_per_unit) == ("concurrent", 0.2, 128)


def test_a_folder_keeps_its_algorithm_its_discount_and_its_grid():
    file = write_toml(Valve, SHORT)
    folder = run(file, "--virtual", "--algorithm", "concurrent", "--set", "learner.local_model=false").folder
    resumed = as_begun_in(prepare(file), folder)
    assert prepare(file).header.spec.box and not resumed.header.spec.box and chosen(resumed) == ("concurrent", 0.95)
    assert chosen(as_begun_in(prepare(file, {"learner.algorithm": "random"}), folder))[0] == "random"
    rtpace.freeze(folder, "policy.npz")
    assert rtpace.evaluate(folder, episodes=2) == rtpace.evaluate(folder, episodes=2, plant=file)
    assert rtpace.evaluate(folder, episodes=2) == rtpace.evaluate("policy.npz", episodes=2, plant=file)
    assert rtpace.replay(folder).summary["algorithm"] == "concurrent"


def test_a_devices_folder_keeps_what_its_limit_costs(caplog):
    plain = {"metric": None, "learner": None}
    with resumed_journal(oven(plain | {"learner.algorithm": "concurrent"}), Path("state"), "controller"):
        pass
    new, resumed = oven(plain), as_begun_in(oven(plain), "state")
    assert [one.stations[0].plant.limit_reward for one in (new, resumed)] == pytest.approx([-100, -20])
    assert 'learner.algorithm = "concurrent"' in caplog.text
    with resumed_journal(resumed, Path("state"), "controller") as journal:
        assert journal.configured_epoch() == journal.header.epoch


def test_the_arms_of_a_study_share_one_default():
    plan = make_plan(Pendulum, {"learner.samples_per_unit": [None, 4]}, SHORT, 1, False)
    assert [chosen(plan.source.setup(arm))[0] for arm in plan.arms] == ["concurrent"] * 2


@pytest.mark.slow
@pytest.mark.parametrize("out", [None, "study"])
def test_a_study_from_before_the_model_learner_keeps_the_papers(out, monkeypatch):
    file, options = write_toml(Valve, SHORT), {"out": out, "jobs": 1, "keep_runs": True}
    with monkeypatch.context() as earlier:
        earlier.setattr("rtpace.study.plan.DEFAULT_ALGORITHM", "none yet")
        folder = rtpace.run_study(file, seeds=1, **options).folder
    manifest = json.loads((folder / "manifest.json").read_text())
    del manifest["default algorithm"]
    (folder / "manifest.json").write_text(json.dumps(manifest))
    assert rtpace.run_study(file, seeds=2, **options).folder == folder
    assert [rtpace.load_run(one).summary["algorithm"] for one in folder.glob("runs/*")] == ["concurrent"] * 2
