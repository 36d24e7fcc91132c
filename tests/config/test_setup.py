"""What is decided before a run starts: who shares samples, which rewards pass, and whose budgets count."""

import csv
import json
import math
import threading
from pathlib import Path

import numpy as np
import pytest
from support.commands import refusal, run, steps_of, succeed, write_toml
from support.journals import read_run

import rtpace
from rtpace.config.setup import as_frozen_with, prepare, prepare_without_budgets
from rtpace.core.errors import InputError
from rtpace.journal.resuming import as_begun_in
from rtpace.journal.store.journal import Journal
from rtpace.sim.pendulum import Pendulum
from rtpace.transport import wire

QUICK = {"run.virtual": True, "run.steps": 1000, "tce.enabled": False, "metric.radius": 0.02, "metric.lipschitz": 5.0}


class Tank(rtpace.Plant):
    observations, actions, episode_steps, reward_range = ("level",), ("closed", "open"), 50, (-1.0, 0.0)

    def __init__(self, target=0.5):
        self.target = target
        self.lock, self.noise = threading.Lock(), np.random.default_rng()

    def reset(self, rng):
        self.last = rng.uniform()
        return [self.last]

    def step(self, observation, action, rng):
        level = 0.9 * observation[0] + 0.1 * action
        return [level], -abs(level - self.target), False


class SinglePrecision(Tank):
    reward_range = (-0.3, 0.1)

    def step(self, observation, action, rng):
        return observation, np.float32(self.reward_range[action]) + np.float32(self.target - 0.5), False


def entries(*parameters, **others):
    return [{"parameters": one, **others} for one in parameters]


TWO_TANKS = entries({"target": 0.2}, {"target": 0.8})


def returns(*arguments, **options):
    return [plant["mean_return"] for plant in rtpace.evaluate(*arguments, episodes=5, **options)["plants"]]


@pytest.mark.slow
def test_plants_that_differ_learn_their_own_tasks():
    apart = run(write_toml(Tank, {"plants": TWO_TANKS, **QUICK})).folder
    assert min(returns(apart)) > -5
    assert "context_0" not in steps_of(apart)
    mixed = run(write_toml(Tank, {"plants": [entry | {"group": "all"} for entry in TWO_TANKS], **QUICK})).folder
    assert min(returns(mixed)) < -10


def test_objects_keep_their_groups_when_their_state_has_moved_on():
    tanks = [Tank(0.2), Tank(0.8), Tank(0.2)]
    folder = rtpace.run_plant(tanks, settings=QUICK).folder
    assert read_run(folder).header.groups == (0, 1, 0)
    assert min(returns(folder, plant=tanks)) > -5


@pytest.mark.parametrize(
    ("plants", "settings", "groups"),
    [
        (entries({"mass": 1}, {"mass": 3}), {}, ()),
        (entries({}, {"goal": "up"}, {"mass": 2}, {"mass": 3}), {}, ()),
        (entries({}, {"goal": "down"}), {"run.plants": 5}, (0, 1, 0, 1, 0)),
        (entries({}, {"goal": "down"}, {"mass": 3}, {"mass": 4, "goal": "down"}), {}, (0, 1, 0, 1)),
        (entries({}, {"goal": "down"}), {"metric.features": lambda observation, context: observation}, (0, 1)),
        (entries({}, {"goal": "down"}, context=[1.0]), {}, ()),
        (entries({}, {"goal": "down"}, group="a") + entries({}, {"goal": "down"}), {}, (0, 0, 1, 2)),
    ],
)
def test_groups_from_parameters(plants, settings, groups):
    setup = prepare(Pendulum, {"plants": plants, **settings})
    assert setup.header.groups == groups
    assert not groups or tuple(station.reader.recorded_context[-1] for station in setup.stations) == groups


def test_groups_from_objects():
    gymnasium = pytest.importorskip("gymnasium")

    def pole(length):
        env = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make("CartPole-v1"))
        env.unwrapped.length = length
        return env

    def groups(*objects):
        return prepare(objects).header.groups

    assert groups(Tank(), Tank()) == groups(Pendulum(mass=1), Pendulum(mass=2)) == groups(pole(1), pole(1)) == ()
    assert groups(Pendulum(), Pendulum(goal="down")) == groups(pole(1), pole(2)) == (0, 1)
    assert groups(Tank(Path("a")), Tank(Path("b")), Tank(np.ones(2)), Tank(np.ones(2))) == (0, 1, 2, 2)
    assert groups(*(Tank(lambda x=x: x) for x in (1, 2, 1))) == (0, 1, 0)
    assert groups(*(gymnasium.wrappers.ClipReward(pole(1), 0, most) for most in (1, 0.5, 1))) == (0, 1, 0)


@pytest.mark.parametrize(
    "name", ["pendulums", "patients", Path(__file__).parents[2] / "bench/experiments/opposite_goals.toml"]
)
def test_those_that_share_on_purpose_do(name):
    assert prepare(name).header.groups == ()


@pytest.mark.slow
def test_a_folder_in_which_different_plants_shared_goes_on():
    """Version 0.1.0 recorded no groups, and made none of its own."""
    settings = QUICK | {"run.virtual": False, "run.rate_hz": 2000, "run.steps": 100}
    folder = run(write_toml(Tank, {"plants": [entry | {"group": "all"} for entry in TWO_TANKS], **settings})).folder
    with Journal(folder, writable=True) as journal:
        header = journal.fact("header")
        del header["groups"]
        header["config"]["plants"] = [entry | {"group": None} for entry in header["config"]["plants"]]
        journal.set_fact("header", header)
    file = write_toml(Tank, {"plants": TWO_TANKS, **settings})
    assert returns(folder) == returns(folder, plant=file)
    assert "context_0" not in steps_of(folder)
    succeed("score", folder)
    assert as_begun_in(prepare(file), folder).header.layout == read_run(folder).header.layout
    assert as_frozen_with(prepare(file), read_run(folder).header.layout).header.groups == ()
    assert json.loads(succeed("run", folder, "--resume", "--steps", 200, "--json"))["steps"] == 400
    assert rtpace.verify(folder).actions == 400


def test_a_daemon_takes_budgets_only_from_its_command_line():
    file = write_toml(Tank, {"plants": [{"steps": 5}, {"episodes": 2}, {}], "run.steps": 9})

    def budgets(settings):
        return [station.most_steps for station in prepare_without_budgets(file, settings).stations]

    assert budgets({}) == [None, None, None]
    assert budgets({"run.steps": 70, "plants.1.steps": 3}) == [70, 3, 70]


def device_with(features):
    device = {"observations": ["level", "flow"], "actions": ["off", "on"], "safe_action": "off"}
    device["limits"] = {"full": {"of": "level", "above": 1e7, "action": "off", "rearm": True}}
    file = write_toml(None, {"device": device, "plant.reward_range": [0, 1]})
    file.write_text(file.read_text().partition("\n")[2])
    return prepare(file, {"metric.features": features})


@pytest.mark.parametrize("function", [math.log, np.log, math.acos])
def test_a_devices_features_need_not_be_defined_everywhere(function):
    setup = device_with(lambda observation, context: [function(observation[0] - 8), observation[1], 0.0])
    assert setup.header.layout.features == 3


def test_a_devices_features_that_never_work_are_refused():
    with pytest.raises(InputError, match=r"metric\.features.*IndexError"):
        device_with(lambda observation, context: [observation[2]])


def test_rewards_in_single_precision_pass_from_a_plant_the_wire_and_logs():
    file = write_toml(SinglePrecision, QUICK | {"run.steps": 60})
    record = read_run(run(file).folder)
    low, high = record.steps["reward"].min(), record.steps["reward"].max()
    assert low < -0.3 and high > 0.1
    assert len(wire.SampleDecoder(record.header).decode(record.steps.tobytes())) == 60
    with open("table.csv", "w") as table, open("events.csv", "w") as events:
        csv.writer(table).writerows([("level", "action", "reward", "next_level"), (0, 0, low, 0), (0, 1, high, 0)])
        changes = [(tick / 100, *pair) for tick in range(9) for pair in (("level", 0), ("action", 1), ("reward", high))]
        csv.writer(events).writerows([("time", "signal", "value"), *changes])
    for log in ("table.csv", "events.csv"):
        succeed("replay", log, "--plant", file, "--dry-run")
    assert "outside" in refusal("run", file, "--set", "plant.parameters.target=0.50001")


def test_going_back_to_the_default_algorithm_leaves_the_table_of_the_files_own_behind():
    settings = {"learner.algorithm": "cpace", "cpace.learner.gamma": 0.5, "concurrent.learner.gamma": 0.8}
    learner = prepare(write_toml("rtpace.sim.chain:Chain", settings), {"learner.algorithm": None}).config.learner
    assert (learner.algorithm, learner.gamma) == ("concurrent", 0.8)
