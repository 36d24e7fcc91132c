"""A user's own plant: `rtpace init`, the Python API, and which code a run folder may load."""

import asyncio
import json
from pathlib import Path

import numpy as np
import pytest
from support import toy_plants as toys
from support.commands import refusal, run, steps_of, succeed, write_toml
from support.journals import sql

import rtpace

SETTINGS = {"run.virtual": True, "run.steps": 300, "metric.radius": 0.05, "metric.lipschitz": 50.0}


@pytest.mark.slow
def test_the_starter_plant_learns_from_any_folder(monkeypatch):
    succeed("init")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    result = run("../heater.toml", "--virtual", "--episodes", 3)
    assert result.summary["tce"]["reference"] == "learned"
    assert np.abs(steps_of(result.folder)["obs_0"][-50:] - 21).mean() < 0.1
    assert rtpace.evaluate(result.folder, episodes=3)["mean_return"] > -50


def test_the_starter_says_so_when_its_goal_no_longer_fits_the_plant():
    succeed("init")
    code = Path("heater.py")
    code.write_text(code.read_text().replace('("temperature",)', '("level",)'))
    assert "goal.track names 'temperature', which is not one of level" in refusal("run", "heater.toml")


def test_what_a_plant_prints_stays_out_of_the_json():
    succeed("init")
    code = Path("heater.py")
    code.write_text(code.read_text().replace("self.outside = outside", "self.outside = outside; print('hello')"))
    configuration = Path("heater.toml")
    rtpace.run_plant(configuration, out="run", settings={"run.virtual": True, "run.steps": 5})
    again = ("run", "heater.toml", "--virtual", "--steps", 5)
    papers = ("goal=none", "plant.reward_range=[-1, 0]", "metric.radius=0.1", "metric.lipschitz=5")
    bounds = ("bounds", "heater.toml", *(f"--set={setting}" for setting in papers))
    for command in (("score", "run"), bounds, ("evaluate", "run", "--episodes", 1), again):
        assert json.loads(succeed(*command, "--json"))["format"] == 1


def test_init_overwrites_nothing():
    Path("heater.toml").write_text("mine")
    assert "already exists" in refusal("init")
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("heater.toml", "mine")]


@pytest.mark.parametrize("preset", ["chain", "pendulum", "hiv"])
def test_a_printed_preset_runs_like_its_name(preset):
    Path(f"{preset}.toml").write_text(succeed("init", preset), "utf-8")
    options = ("--virtual", "--steps", 250, "--no-tce")
    assert run(f"{preset}.toml", *options).summary == run(preset, *options).summary


def test_a_class_an_object_and_a_file_give_the_same_run():
    named = SETTINGS | {"plant.name": "sorter"}
    with_parameters = named | {"plant.parameters.swap_above": 0.8}
    from_file = run(write_toml(toys.Sorter, with_parameters)).summary
    assert rtpace.run_plant(toys.Sorter, settings=with_parameters).summary == from_file
    assert rtpace.run_plant(toys.Sorter(0.8), settings=named).summary == from_file
    assert rtpace.run_plant(toys.Sorter, settings=named).summary != from_file


def test_a_list_of_objects_is_a_fleet():
    steps = steps_of(rtpace.run_plant([toys.Sorter(), toys.Sorter(0.0)], settings=SETTINGS).folder)
    assert (steps["reward"] == (steps["action"] == (steps["obs_0"] > 0.5)) ^ (steps["plant"] == 1)).all()
    assert np.bincount(steps["plant"].astype(int)).tolist() == [300, 300]


def test_nested_settings_leave_the_rest_of_a_section_alone():
    nested = {"run": {"virtual": True, "steps": 200}, "learner": {"gamma": 0.9}}
    dotted = {"run.virtual": True, "run.steps": 200, "learner.gamma": 0.9}
    assert rtpace.run_plant("chain", settings=nested).summary == rtpace.run_plant("chain", settings=dotted).summary


def test_an_algorithms_table_applies_only_to_it_and_options_come_last():
    file = write_toml(toys.Sorter, SETTINGS | {"learner.gamma": 0.5, "cpace.learner.gamma": 0.6})
    cpace = ("--algorithm", "cpace")
    options = [(), cpace, (*cpace, "--set", "learner.gamma=0.7"), ("--set", "cpace.learner.gamma=0.7")]
    assert [run(file, *some).summary["gamma"] for some in options] == [0.5, 0.6, 0.7, 0.5]
    assert run(file, "--set", "learner.gamma=none").summary["gamma"] == 0.95


def test_a_run_from_python_is_evaluated_by_passing_the_plant_again():
    folder = rtpace.run_plant(toys.Sorter, settings=SETTINGS | {"plant.episode_steps": 10}).folder
    with pytest.raises(rtpace.InputError, match="passed in again"):
        rtpace.evaluate(folder)
    assert 8.5 < rtpace.evaluate(folder, plant=toys.Sorter)["mean_return"] <= 10
    assert rtpace.evaluate(folder, plant=toys.Sorter(0.0))["mean_return"] < 1.5
    with pytest.raises(rtpace.InputError, match="observations"):
        rtpace.evaluate(folder, plant=toys.DistractedSorter)


@pytest.mark.slow
def test_a_real_time_run_works_inside_an_event_loop_as_in_a_notebook():
    async def cell():
        return rtpace.run_plant("chain", settings={"run.steps": 50})

    assert asyncio.run(cell()).summary["samples"]["processed"] == 50


def test_two_files_of_one_name_stay_apart():
    for name, reward in (("a", 0.25), ("b", 0.75)):
        Path(name).mkdir()
        Path(name, "mine.py").write_text(
            "from support.toy_plants import Sorter\n"
            f"class Mine(Sorter):\n    def step(self, x, action, rng): return x, {reward}, False\n"
        )
        assert run(write_toml(f"{name}/mine.py:Mine", SETTINGS)).summary["episode_returns"][0] == 100 * reward


@pytest.fixture
def someone_else(monkeypatch, tmp_path):
    """Call it to become a user who has run nothing."""
    return lambda: monkeypatch.setenv("RTPACE_CACHE_DIR", str(tmp_path / "their-cache"))


def test_someone_elses_run_loads_code_only_when_it_is_named(someone_else):
    file = write_toml(toys.Sorter, SETTINGS)
    folder = run(file).folder
    mine = succeed("evaluate", folder, "--episodes", 2)
    someone_else()
    for command in ("evaluate", "score"):
        assert "--plant" in refusal(command, folder)
    assert succeed("evaluate", folder, "--episodes", 2, "--plant", file) == mine
    succeed("replay", folder, "--verify")
    succeed("export", folder, "steps.csv")


def test_a_built_in_plant_needs_no_trust(someone_else):
    folder = run("chain", "--virtual", "--steps", 10).folder
    someone_else()
    succeed("evaluate", folder, "--episodes", 1)


@pytest.mark.slow
@pytest.mark.parametrize("plant", ["built in", "the user's"])
@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("plant.class", "marker.py:Name"),
        ("plant.class", "rtpace.sim.chain:marker.py:Name"),
        ("plant.parameters", {"nested": {"entry_point": "marker:Name"}}),
        ("metric.features", "marker.py:Name"),
        ("learner.q_bound", "marker.py:Name"),
        ("concurrent", {"plant": {"class": "marker.py:Name"}}),
    ],
)
def test_code_named_in_an_altered_journal_is_not_loaded(plant, path, value):
    folder = run(
        "chain" if plant == "built in" else write_toml(toys.Sorter, SETTINGS), "--virtual", "--steps", 5
    ).folder
    for name in ("marker.py", "rtpace.sim.chain:marker.py"):
        Path(name).write_text("open('loaded', 'w').close()")
    change = f"json_set(json, '$.config.{path}', json('{json.dumps(value)}'))"
    sql(folder, f"UPDATE facts SET json = {change} WHERE name = 'header'")
    assert "--plant" in refusal("evaluate", folder)
    assert not Path("loaded").exists()
