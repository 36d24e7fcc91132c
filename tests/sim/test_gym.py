"""Gymnasium environments as plants, and plants as environments."""

import gc
import json
import re
import sys
import warnings

import numpy as np
import pytest
from click.testing import CliRunner
from support.commands import refusal, succeed
from support.journals import read_run

import rtpace
from rtpace.cli.main import group
from rtpace.config.setup import prepare

gymnasium = pytest.importorskip("gymnasium")

from gymnasium import spaces  # noqa: E402
from gymnasium.utils.env_checker import check_env  # noqa: E402

from rtpace.sim.gym_envs import BUILT_IN, PlantEnv  # noqa: E402
from rtpace.sim.gym_plant import GymPlant  # noqa: E402

OWN_CODE = """
import pathlib
import gymnasium

class Corridor(gymnasium.Env):
    def __init__(self, length=2):
        pathlib.Path(__file__).with_name("made").touch()
        self.observation_space, self.action_space = gymnasium.spaces.Discrete(length), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return 0, {}

    def step(self, action):
        self.place += action
        return self.place, -1.0, bool(self.place == self.observation_space.n - 1), False, {}

def make(length):
    return Corridor(length)

if "Corridor-v0" not in gymnasium.registry:
    gymnasium.register("Corridor-v0", Corridor)
"""


class Sampler(gymnasium.Env):
    """Random observations. Its rewards grow for ever, so no guess at their range holds."""

    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions
        self.taken = []

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        self.taken.append(action)
        return self.observation_space.sample(), 1.05 ** len(self.taken), False, False, {}


@pytest.fixture
def run(tmp_path):
    """With the papers' learner and its plain learned policy, which take no time to plan."""

    def run(plant, steps=200, **settings):
        settings = {name.replace("__", "."): value for name, value in settings.items()}
        out = tmp_path / f"run{len(list(tmp_path.iterdir()))}"
        quick = {"run.virtual": True, "run.steps": steps, "learner.local_model": False}
        return rtpace.run_plant(plant, out=out, settings=quick | settings)

    return run


@pytest.mark.slow
@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "Acrobot-v1", "Blackjack-v1", "FrozenLake-v1"])
def test_an_id_runs_with_no_settings_and_repeats(run, name):
    first, again, other = (read_run(run(f"gym:{name}", run__seed=seed).folder).steps for seed in (0, 0, 1))
    assert first.tobytes() == again.tobytes()
    assert (first["next_obs"] != other["next_obs"]).any()


def test_cliff_walking_is_solved_and_its_tce_is_exact(run):
    result = run("gym:CliffWalking-v1", 4000, run__update_every=20)
    assert result.summary["tce"]["reference"] == "exact"
    assert rtpace.evaluate(result.folder, episodes=1)["mean_return"] == -13  # along the edge
    assert rtpace.verify(result.folder).actions == 4000


def test_keyword_arguments_reach_the_environment(run):
    result = run("gym:FrozenLake-v1", plant__parameters={"desc": ["SFFG"], "is_slippery": False})
    steps = read_run(result.folder).steps
    assert set(steps["next_obs"][steps["terminated"], 0]) == {3}


def test_the_time_limit_truncates_and_can_be_raised(run):
    for limit, settings in ((200, {}), (250, {"plant__episode_steps": 250})):
        steps = read_run(run("gym:MountainCar-v0", 260, **settings).folder).steps
        assert np.flatnonzero(steps["truncated"]).tolist() == [limit - 1]
        assert not steps["terminated"].any()


def test_masked_actions_are_never_taken_and_are_not_in_the_model(run):
    taxi = gymnasium.make("Taxi-v4").unwrapped
    masks = np.array([taxi.action_mask(state) for state in range(500)])
    steps = read_run(run("gym:Taxi-v4", 500).folder).steps
    assert masks[steps["obs"][:, 0].astype(int), steps["action"]].all()
    model = GymPlant(taxi).model()
    assert np.argwhere(masks).tolist() == np.column_stack([model.state, model.action]).tolist()


def test_masks_from_a_method(run):
    env = Sampler(spaces.Discrete(3), spaces.Discrete(3))
    env.action_masks = lambda: [True, False, True]
    run(env, 50)
    assert set(env.taken) == {0, 2}


def test_masks_from_the_observation(run):
    masks = spaces.Box(np.int8([1, 0, 1]), np.int8([1, 0, 1]), dtype=np.int8)
    env = Sampler(spaces.Dict(observation=spaces.Discrete(3), action_mask=masks), spaces.Discrete(3))
    assert read_run(run(env, 50).folder).header.spec.states == 3
    assert set(env.taken) == {0, 2}


def test_a_mask_that_reset_does_not_give_is_not_ignored(run):
    env = Sampler(spaces.Discrete(3), spaces.Discrete(2))
    env.step = lambda action: (0, 0.0, False, False, {"action_mask": [1, 0]})
    with pytest.raises(rtpace.InputError, match="reset does not"):
        run(env)


def test_only_an_environment_that_we_made_is_closed(run):
    closed = []

    def make():
        env = Sampler(spaces.Discrete(2), spaces.Discrete(2))
        env.close = lambda: closed.append(len(env.taken))
        return env

    run(make(), 5)
    run(make, 7)
    gc.collect()
    assert closed == [7]


@pytest.mark.slow
def test_an_environment_runs_in_real_time(run):
    result = run("gym:Taxi-v4", run__virtual=False, run__plants=2)
    assert result.summary["ticks"] is not None
    assert (result.summary["tce"]["reference"], rtpace.verify(result.folder).actions) == ("exact", 400)


def test_a_table_that_is_not_the_truth_is_not_used(run):
    doubled = gymnasium.wrappers.TransformReward(gymnasium.make("CliffWalking-v1"), lambda reward: 2 * reward)
    assert run(doubled).summary["tce"]["reference"] == "learned"
    fickle = {"fickle_passenger": True, "fickle_probability": 1.0}
    result = run("gym:Taxi-v4", 3000, plants=[{"parameters": fickle}, {"steps": 10}], run__update_every=100)
    assert result.summary["tce"]["reference"] == "learned"
    assert "rules out" in refusal("score", result.folder)  # a new environment has not seen its table fail
    assert json.loads(succeed("score", result.folder, "--learned", "--json"))["tce"] == result.summary["tce"]


@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        (spaces.Discrete(3, start=-1), spaces.Discrete(2, start=5)),
        (spaces.MultiDiscrete([2, 3], start=[1, -1]), spaces.Box(-1, 3, (2, 1))),
        (spaces.Box(0, 1, (2, 2)), spaces.Box(0, 0.1, ())),
        (spaces.Dict(mode=spaces.Discrete(2), level=spaces.Box(0, 1, (1,))), spaces.Discrete(2)),
    ],
)
def test_spaces_and_rewards_that_outgrow_any_guess(run, observations, actions):
    env = Sampler(observations, actions)
    summary = run(env, 300).summary
    assert summary["steps"] == len(env.taken) == 300
    assert all(action in actions for action in env.taken)
    assert summary["tce"]["delay_bound"] is None


def test_finite_parts_make_one_index():
    plant = GymPlant(Sampler(spaces.Tuple([spaces.Discrete(2, start=1), spaces.Discrete(3)]), spaces.Discrete(2)))
    assert [plant.flatten((first, second))[0] for first in (1, 2) for second in range(3)] == list(range(plant.states))
    with pytest.raises(rtpace.InputError, match="is not in"):
        plant.flatten((1, 3))


@pytest.mark.parametrize(
    ("plant", "message"),
    [
        ("gym:CartPol-v1", "CartPole"),
        (Sampler(spaces.Box(0, 255, (96, 96, 3)), spaces.Discrete(2)), "27,648"),
        (Sampler(spaces.Sequence(spaces.Discrete(2)), spaces.Discrete(2)), "fixed count"),
        (Sampler(spaces.Discrete(2), spaces.Box(0, np.inf)), "finite bounds"),
        ([Sampler(spaces.Discrete(2), spaces.Discrete(2))] * 2, "same environment"),
        (lambda: 3, "must be an rtpace.Plant or a gymnasium.Env"),
    ],
)
def test_what_cannot_run_is_named(plant, message):
    with pytest.raises(rtpace.InputError, match=message):
        prepare(plant)


@pytest.mark.parametrize(("method", "outcome"), [("reset", np.zeros(2)), ("step", (0, 0.0, False, {}))])
def test_an_environment_of_the_older_gym_is_named(run, method, outcome):
    older = type("Older", (Sampler,), {method: lambda *_, **__: outcome})
    with pytest.raises(rtpace.InputError, match=f"environment's {method} must return"):
        run(older(spaces.Discrete(2), spaces.Discrete(2)), 5)


def test_without_gymnasium_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    with pytest.raises(rtpace.InputError, match="`gym` extra"):
        prepare("gym:CartPole-v1")


@pytest.fixture
def own_environment(tmp_path, monkeypatch):
    def write(code):
        (tmp_path / "corridor.py").write_text(OWN_CODE)
        (tmp_path / "own.toml").write_text(f'[plant]\nclass = "{code}"\nparameters = {{ length = 5 }}\n')
        return tmp_path / "own.toml"

    monkeypatch.setattr(sys, "path", list(sys.path))
    yield write
    sys.modules.pop("corridor", None)
    gymnasium.registry.pop("Corridor-v0", None)


@pytest.mark.parametrize("code", ["corridor.py:Corridor", "corridor:make", "gym:corridor:Corridor-v0"])
def test_own_environment_runs_but_not_from_a_strange_run_folder(run, own_environment, code, tmp_path, monkeypatch):
    folder = run(own_environment(code), 300).folder
    assert rtpace.evaluate(folder, episodes=1)["mean_return"] == -4
    (tmp_path / "made").unlink()
    monkeypatch.setenv("RTPACE_CACHE_DIR", str(tmp_path / "another user"))
    with pytest.raises(rtpace.InputError, match="not loaded"):
        rtpace.evaluate(folder)
    assert not (tmp_path / "made").exists()


def test_a_function_of_ours_is_never_called_as_a_factory(tmp_path):
    (tmp_path / "plant.toml").write_text('[plant]\nclass = "rtpace.sim.gym_envs:built_in_env"\nparameters.name = "Hiv"')
    with pytest.raises(rtpace.InputError, match="not a subclass"):
        prepare(tmp_path / "plant.toml")


def test_copies_of_an_environment_object_do_not_share_it(run):
    steps = read_run(run(gymnasium.make("MountainCar-v0"), 50, run__plants=2).folder).steps
    assert np.abs(steps["next_obs"] - steps["obs"])[:, 1].max() < 0.004  # the most that one step changes the speed
    assert (steps["obs"][:50] != steps["obs"][50:]).any()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Pendulum-v1", "Taxi-v4"])
def test_init_prints_a_configuration_that_runs_and_pins_no_guess(run, tmp_path, name):
    text = CliRunner().invoke(group, ["init", f"gym:{name}"], catch_exceptions=False).stdout
    (tmp_path / "start.toml").write_text(text)
    assert prepare(tmp_path / "start.toml").header.epoch == prepare(f"gym:{name}").header.epoch
    assert run(tmp_path / "start.toml").summary["steps"] == 200


def test_the_pilots_choice_can_be_uncommented(run, tmp_path):
    head, marker, choice = CliRunner().invoke(group, ["init", "gym:CartPole-v1"]).stdout.partition("\n## ")
    (tmp_path / "start.toml").write_text(head + marker + re.sub("(?m)^# ", "", choice))
    recipe = prepare(tmp_path / "start.toml").header.epoch.recipe
    assert (recipe.name, recipe.automatic, run(tmp_path / "start.toml").summary["steps"]) == ("concurrent", (), 200)


@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_plants_pass_the_checker_and_keep_their_dynamics(name):
    env, plant, rng = gymnasium.make(f"rtpace/{name}-v0"), BUILT_IN[name](), np.random.default_rng(3)
    with warnings.catch_warnings(action="error"):
        check_env(env.unwrapped)
    observation = plant.reset(rng)
    env.reset(seed=3)
    for step in range(plant.episode_steps):
        observation, reward, _ = plant.step(np.array(observation), step % 2, rng)
        seen, paid, _, truncated, _ = env.step(step % 2)
        assert (np.ravel(seen).tolist(), paid) == (list(observation), reward)
        assert seen in env.observation_space
        assert truncated == (step == plant.episode_steps - 1)
    with pytest.raises(gymnasium.error.InvalidAction):
        env.step(-1)


@pytest.mark.parametrize("name", ["Taxi-v4", "MountainCarContinuous-v0"])
def test_any_plant_becomes_an_environment(name):
    env = PlantEnv(GymPlant(gymnasium.make(name)))
    check_env(env, skip_render_check=True)
    assert ("action_mask" in env.reset(seed=0)[1]) == (name == "Taxi-v4")


@pytest.mark.parametrize(("episode_steps", "lengths"), [(None, [20] * 3), (30, [30] * 2), (15, [15] * 4)])
def test_a_time_limit_beneath_a_wrapper_gives_way(episode_steps, lengths, tmp_path):
    env = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make("Pendulum-v1", max_episode_steps=20))
    settings = {"run.virtual": True, "run.steps": 60, "tce.enabled": False, "plant.episode_steps": episode_steps}
    steps = rtpace.load_run(rtpace.run_plant(env, out=tmp_path / "run", settings=settings).folder).steps
    assert np.bincount(steps["episode"]).tolist() == lengths
    env.reset()
    assert [env.step(np.zeros(1, np.float32))[3] for _ in range(20)] == [False] * 19 + [True]


def test_a_large_dict_of_discrete_parts_is_finite():
    def plant_of(**parts):
        return GymPlant(Sampler(spaces.Dict(**parts), spaces.Discrete(2)))

    plant = plant_of(x=spaces.Discrete(40), y=spaces.Discrete(40, start=1))
    indices = [plant.flatten({"y": y + 1, "x": x})[0] for x in range(40) for y in range(40)]
    assert (plant.states, indices) == (1600, list(range(1600)))
    nested = plant_of(a=spaces.Tuple([spaces.Discrete(70), spaces.MultiBinary(2)]), b=spaces.MultiDiscrete([3, 5]))
    assert nested.flatten({"a": (69, [1, 1]), "b": [2, 4]}) == (nested.states - 1,) == (70 * 4 * 15 - 1,)
    assert len(plant_of(x=spaces.Discrete(3), y=spaces.Discrete(4)).observations) == 7  # as in runs that are stored
    with pytest.raises(rtpace.InputError, match=r"metric\.discrete"):
        plant_of(x=spaces.Discrete(70), y=spaces.Box(0, 1, (1,)))
