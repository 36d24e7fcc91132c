"""Old steps under a new reward, new limits or another plant: the change is applied to them, or they are refused."""

import numpy as np
import pytest
from support.commands import refusal, run, succeed
from support.device_rigs import oven
from support.journals import prior_of, read_run

import rtpace
from rtpace.config.reward_terms import reward_terms
from rtpace.config.setup import prepare
from rtpace.journal.store.journal import Journal
from rtpace.logs.replay import replay_setup
from rtpace.logs.samples import Logs

TEMPERATURES = [20, 24, 28, 32, 36, 40, 44, 30, 26]
ACTIONS = [1, 1, 2, 1, 1, 1, 0, 2, 0]
NAMES = ["off", "heat", "cool"]


def old(before, action, after):
    return 0.25


def new(before, action, after):
    return (after["temperature"] - before["temperature"]) / 100 + {"off": 0.0, "heat": 0.1, "cool": 0.2}[action]


def limited(above):
    return {"device.limits": {"hot": {"of": "temperature", "above": above, "action": "off", "rearm": True}}}


def series(actions=ACTIONS):
    return {"temperature": np.array(TEMPERATURES, float), "action": np.array(actions), "reward": np.full(9, 0.5)}


def recorded(settings):
    """A run folder of the series, which went through the pairing of a live device, and its export."""
    replay_setup(oven({"run.virtual": True, **settings}), [series()], "old", lambda _: None)
    rtpace.export("old", "old.csv")
    return "old", "old.csv"


def read(source, settings):
    logs = Logs(oven(settings), [source])
    steps = np.concatenate(list(logs))
    names = ("obs", "action", "reward", "next_obs", "terminated")
    return list(zip(*(steps[name].tolist() for name in names), strict=True)), logs.accounts()[0]


def test_a_new_function_pays_for_old_steps():
    expected = [
        (b - a) / 100 + action / 10 for a, b, action in zip(TEMPERATURES, TEMPERATURES[1:], ACTIONS, strict=False)
    ]
    bare = {"temperature": TEMPERATURES[:-1], "action": ACTIONS[:-1], "next_temperature": TEMPERATURES[1:]}
    for source in (*recorded({"device.reward": old}), bare, bare | {"reward": [99] * 8}):
        prior = prior_of(oven({"device.reward": new, "learner.prior": source}))
        assert prior["reward"] == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize("apply", ["now", "next"])
@pytest.mark.parametrize("change", [limited(30), limited(100), {"device.limits": None}, {"learner.gamma": 0.5}])
def test_old_steps_become_what_pairing_would_make_of_them(apply, change):
    before = {"device.reward": old, "device.apply": apply, **limited(42)}
    after = before | {"device.reward": new} | change
    never_recorded = ([44], [44, 0])  # they began beyond the old limit
    expected = [step for step in read(series(), after)[0] if step[0] not in never_recorded]
    assert len(expected) >= 3
    for source in recorded(before):
        steps, account = read(source, after)
        assert steps == expected
        assert "replace" in account["notes"][0]


def test_nothing_is_said_or_changed_if_nothing_has_changed():
    settings = {"device.reward": new, **limited(42)}
    for source in recorded(settings):
        steps, account = read(source, settings)
        assert (steps, account["notes"], account["dropped"]) == (read(series(), settings)[0], [], {})
        assert [step[2] for step in steps if step[4]] == [pytest.approx(-1 / (1 - 0.9))]


def test_a_pending_action_keeps_its_meaning_in_another_order():
    settings = {"device.reward": new, "device.apply": "next"}
    reordered = settings | {"device.actions": NAMES[::-1]}
    assert read(recorded(settings)[0], reordered)[0] == read(series([2 - a for a in ACTIONS]), reordered)[0]


@pytest.mark.parametrize("settings", [{}, {"plant.reward_range": [0, 1], "device.terminates": True}])
def test_a_reward_that_a_limit_hid_is_not_made_up(settings):
    steps, account = read(recorded(settings | limited(42))[0], settings | limited(100))
    assert {step[2:5:2] for step in steps} == {(0.5, False)}
    assert (len(steps), list(account["dropped"].values())) == (6, [1])


def test_what_cannot_be_computed_again_is_refused():
    mean = {"kind": "mean", "of": "temperature", "ticks": 2}
    settings = {"device.reward": old, "device.derived": {"recent": mean}}
    folder, _ = recorded(settings)
    for change, words in [
        ({"device.reward": None}, "give device.reward"),
        ({"device.reward": lambda *_: 7}, "7 is outside plant.reward_range"),
        ({"device.derived": {"recent": mean | {"ticks": 3}}}, "derived in another way"),
    ]:
        with pytest.raises(rtpace.InputError, match=words):
            read(folder, settings | change)


@pytest.mark.slow
def test_a_simulated_plant_with_other_parameters():
    brief, hanging = ("--steps", 20, "--rate", 1000, "--no-tce"), ("--set", "plant.parameters.goal=down")
    folder = run("pendulum", *brief).folder
    assert "cannot be computed again" in refusal("replay", folder, *hanging)
    assert "plant.parameters" in refusal("run", "pendulum", *brief, *hanging, "--resume", "--out", folder)
    for alike in ("plant.parameters.goal=up", "plant.parameters.mass=3"):  # a default, and what a context shows
        succeed("replay", folder, "--set", alike, "--dry-run")
    with_prior = run("pendulum", *brief, "--virtual", *hanging, "--prior", folder)
    assert with_prior.summary["samples"]["prior"] == 20
    logs = Logs(prepare("pendulum", {"plant.parameters.goal": "down"}), [folder])
    assert list(logs) and "{'goal': 'down'}" in logs.accounts()[0]["notes"][0]


@pytest.mark.slow
def test_a_group_lets_a_run_go_on_with_a_parameter_that_makes_no_difference():
    brief = ("--rate", 1000, "--no-tce")
    folder = run("pendulum", "--steps", 20, *brief, "--set", "plant.parameters.mass=2").folder
    with Journal(folder, writable=True) as journal:
        journal.set_fact("reward", {})  # as 0.1.0 left it
    again = ("run", "--resume", folder, "--steps", 30, "--set", "plant.parameters.mass=2.001")
    assert 'plants = [{ group = "rig" }]' in refusal(*again)
    succeed(*again, "--set", 'plants=[{group="rig"}]')
    assert len(read_run(folder).steps) == 30


@pytest.mark.slow
def test_a_context_excuses_only_a_change_that_it_shows():
    family = ("--set", "plants=[{parameters={mass=1}}, {parameters={mass=2}}]")
    folder = run("pendulum", "--steps", 20, "--rate", 1000, "--no-tce", *family).folder
    again = ("run", "--resume", folder, "--steps", 30, "--set")
    assert "plant.parameters" in refusal(*again, "plant.parameters.goal=down")
    succeed(*again, "plants.1.parameters.mass=3")
    assert set(read_run(folder).steps["context"][:, 0]) == {1, 2, 3}


def test_daemons_state_only_the_parameters_that_bind():
    hanging = {"plant.parameters.goal": "down"}
    assert "down" in reward_terms(prepare("pendulum", hanging))["plant.parameters"]
    for settings in ({}, hanging | {"plants": [{"group": "rig"}]}):
        assert reward_terms(prepare("pendulum", settings)) == {}
