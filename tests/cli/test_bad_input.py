"""A mistake gets one message that names its cause, the right exit status, and no traceback."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from support import toy_plants as toys
from support.commands import cli, refusal, run, started, write_toml
from support.journals import raw_sql

import rtpace

SETTINGS = {"run.steps": 50, "run.rate_hz": 1000, "metric.radius": 0.1, "metric.lipschitz": 1.0}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--set learner.gama=0.9", "learner.gama is not a setting (did you mean learner.gamma?)"),
        ("--set run.gamma=0.9", "did you mean learner.gamma?"),
        ("--set gamma=0.9", "did you mean learner.gamma?"),
        ("--set cpace.metric.radios=1", "did you mean metric.radius?"),
        ("--set plants=[{rate=1}]", "did you mean plants.0.rate_hz?"),
        ("--set learner.gamma=1", "learner.gamma: input should be less than 1"),
        ("--set learner.gamma=nan", "learner.gamma: input should be a finite number"),
        ("--set learner.gamma=0,9", "learner.gamma: input should be a valid number"),
        ("--set learner.exploration_bonus=true", "learner.exploration_bonus: input should be a number"),
        ("--set learner.gamma", "section.key=value"),
        ("--set learner=5", "learner must be a table"),
        ("--set .=1", "section.key"),
        ("--set plant.reward_range=[1]", "plant.reward_range is incomplete"),
        ("--set plant.reward_range=[1,0]", "reward_range must be"),
        ("--set plant.reward_range=[-1e308,1e308]", "reward_range"),
        ("--set plant.parameters.colour=1", "colour"),
        ("--set plant.parameters.mass=0", "plant.parameters.mass"),
        ("--set plant.class=nowhere.py:Plant", "there is no file"),
        ("--set plant.class=nowhere:Plant", "No module named 'nowhere'"),
        ("--set plant.class=rtpace.sim.chain:Chian", "no class or function named Chian"),
        ("--set plant.class=Chain", "file.py:Name"),
        ("--set metric.weights={angel=1}", "'angel', which is not one of angle, angular_speed"),
        ("--set metric.weights=[1]", "1 numbers, for 2 inputs"),
        ("--set metric.norm=manhattan", "'max' or 'euclidean'"),
        ("--set format=2", "format"),
        ("--rate 0", "run.rate_hz"),
        ("--rate inf", "run.rate_hz"),
        ("--episodes 0", "run.episodes"),
        ("--seed -1", "run.seed"),
        ("--plants 100000", "1024"),
        ("--broker http://127.0.0.1", "mqtt://"),
    ],
)
def test_a_wrong_setting(options, cause):
    assert cause in refusal("run", "pendulum", "--set", "run.episodes=1", *options.split())
    assert not list(Path().rglob("journal.sqlite"))


def test_a_wrong_option():
    reply = cli("run", "chain", "--episodes", "many")
    assert reply.status == 2
    assert "--episodes" in reply.err


@pytest.mark.slow
def test_an_unknown_plant_as_the_shell_sees_it():
    with started("run", "pendlum") as process:
        out, err = process.communicate()
    assert (process.returncode, out, len(err.splitlines())) == (2, "", 1)
    assert "unknown plant 'pendlum'" in err and "pendulum" in err


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot read plant.toml"),
        (b"", "plant.class is missing"),
        (b"[plant]\nclass = heater", "line 2"),
        ("[plant]".encode("utf-16"), "UTF-8"),
        ("[plant]\r\nclass = “heater”".encode(), "line 2, column 9), where it has '“' (left double quotation mark)"),
        ("[plant]\nclass =\xa0'heater'".encode(), "no-break space"),
        (b"[learner]\ngamma = 0,9", "(comma)"),
        (b"[plant]\n", "plant.class"),
        (b"cpace = 1", "[cpace.metric]"),
        (b"#" * 2**21, "limit"),
    ],
    ids=[
        "absent",
        "empty",
        "not toml",
        "utf-16",
        "curly quotes",
        "no-break space",
        "comma",
        "no class",
        "bare algorithm",
        "huge",
    ],
)
def test_a_wrong_file(content, cause):
    if content is not None:
        Path("plant.toml").write_bytes(content)
    assert cause in refusal("run", "plant.toml")


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("class Mine(:", "SyntaxError"),
        ("import json\njson.loads('{')", "mine.py, line 2"),
        ("import rtpace\nclass Mine(rtpace.Plant): pass", "reset"),
        ("raise SystemExit", "SystemExit"),
        ("class Mine: pass", "rtpace.Plant"),
    ],
)
def test_a_mistake_in_the_users_code(code, cause):
    Path("mine.py").write_text(code)
    assert cause in refusal("run", write_toml("mine.py:Mine", SETTINGS))


@pytest.mark.parametrize(
    ("declared", "cause"),
    [
        ({"observations": "x"}, "list of names"),
        ({"actions": ("a", "a")}, "repeat a name"),
        ({"actions": ()}, "1 to 256 actions"),
        ({"reward_range": (0, float("inf"))}, "reward_range"),
        ({"episode_steps": 0}, "episode_steps"),
        ({"action_values": [[1.0]]}, "action_values"),
        ({"action_values": 5}, "action_values"),
        ({"action_range": 5}, "action_range must be"),
        ({"episode_steps": property(lambda self: 1 / 0)}, "ZeroDivisionError"),
        ({"__init__": lambda self: sys.exit(0)}, "making the plant raised SystemExit"),
        ({"states": 3}, "not the index of one of 3 states"),
        ({"allowed_actions": lambda self, observation: [0, 0]}, "allows no action"),
        ({"allowed_actions": lambda self, observation: [1]}, "action mask has shape"),
        ({"reset": lambda self, rng: None}, "observation"),
        ({"model": lambda self: "linear"}, "FiniteModel"),
    ],
)
def test_a_plant_that_declares_the_wrong_thing(declared, cause):
    with pytest.raises(rtpace.InputError, match=cause):
        rtpace.run_plant(type("Mine", (toys.Sorter,), declared), settings=SETTINGS | {"run.virtual": True})
    assert not list(Path().rglob("journal.sqlite"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "cause", "virtual"),
    [
        ("nan state", "NaN", False),
        ("nan state", "NaN", True),
        ("infinite state", "infinity", True),
        ("long state", "shape (2,), where shape (1,) is expected", True),
        ("nested state", "shape (1, 1)", True),
        ("text state", "'hot'", True),
        ("nan reward", "the reward is NaN", True),
        ("no reward", "not a number: None", True),
        ("high reward", "2.5 is outside the reward_range [0, 2]", True),
        ("low reward", "-1.0 is outside", True),
        ("terminates", "can_terminate", True),
        ("returns nothing", "step must return", True),
        ("reward and flag swapped", "terminated must be True or False, not 0.5", True),
        ("info as the fourth", "truncated must be True or False, not {'power': 1}", True),
        ("several flags", "terminated must be True or False", True),
        ("exits", "SystemExit", True),
        ("raises", "the sensor is unplugged", True),
    ],
)
def test_a_plant_that_goes_wrong_keeps_the_steps_before(fault, cause, virtual):
    file = write_toml(toys.Faulty, SETTINGS | {"plant.parameters.fault": fault, "run.virtual": virtual})
    message = refusal("run", file, "--out", "kept", status=1 if fault == "raises" else 2)  # an OSError may pass
    assert cause in message and "episode 0, step 5" in message and message.endswith("kept keeps 5 steps")
    summary = json.loads(Path("kept/summary.json").read_text())
    assert (summary["status"], summary["samples"]["processed"]) == ("failed", 5)
    assert rtpace.verify("kept").actions == 5


@pytest.mark.parametrize("flag", [True, 1, 1.0, np.True_, np.array([True])], ids=repr)
def test_every_usual_way_to_write_a_flag_is_taken(flag):
    plant = type("Mine", (toys.Sorter,), {"step": lambda *_: ([0.0], 0.0, flag * 0, flag)})
    assert rtpace.run_plant(plant, settings=SETTINGS | {"run.virtual": True}).summary["episodes"] == 50


def test_a_run_that_cannot_be_scored_says_where_it_is_kept():
    untrue = type("Mine", (toys.Junction,), {"choices": lambda self, place: (0,)})
    with pytest.raises(rtpace.InputError, match="here keeps the run"):
        rtpace.run_plant(untrue, out="here", settings={"run.virtual": True, "run.steps": 20})
    assert rtpace.verify("here").actions == 20


def test_a_file_named_without_its_extension_is_suggested():
    Path("mine.toml").touch()
    assert "did you mean mine.toml?" in refusal("run", "mine")


def test_ctrl_c_while_the_program_loads(monkeypatch):
    def interrupted(name):
        raise KeyboardInterrupt

    monkeypatch.setattr("rtpace.cli.main.import_module", interrupted)
    assert cli("run", "chain") == (1, "", "\nAborted!\n")


@pytest.mark.slow
def test_an_unreachable_broker_leaves_no_run_behind(free_port):
    url = f"mqtt://127.0.0.1:{free_port}"
    reply = cli("run", "chain", "--broker", url, "--out", "here")
    assert reply.status in (1, 2) and reply.out == ""
    assert f"127.0.0.1:{free_port}" in reply.err.splitlines()[-1]
    assert not Path("here").exists()


@pytest.mark.parametrize("out", ["file", "file/below", "x" * 300], ids=["a file", "below a file", "a long name"])
def test_a_folder_that_cannot_be_made(out):
    Path("file").write_text("mine")
    assert f"cannot write to {out}" in refusal("run", "chain", "--virtual", "--out", out)
    assert Path("file").read_text() == "mine"


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
@pytest.mark.parametrize("out", ["locked", "locked/below"])
def test_a_folder_without_permission(out):
    Path("locked").mkdir(0o555)
    assert f"cannot write to {out}" in refusal("run", "chain", "--virtual", "--out", out)


READERS = [("replay", "--verify"), ("evaluate",), ("score",), ("export", "steps.csv")]


@pytest.mark.parametrize("command", READERS, ids=lambda command: command[0])
def test_a_folder_that_holds_no_sound_run(command):
    def complaint(folder):
        return refusal(command[0], folder, *command[1:])

    assert "absent" in complaint("absent")
    folder = run("chain", "--virtual", "--steps", 200).folder
    stretch = folder / "journal/00000001.rtz"
    content = stretch.read_bytes()
    for damaged in (b"", b"not a journal", content[: len(content) // 2]):
        stretch.write_bytes(damaged)
        shutil.rmtree(folder / "checkpoints", ignore_errors=True)
        shutil.rmtree(folder / "scores", ignore_errors=True)
        assert "rtpace salvage" in complaint(folder)
    shutil.rmtree(folder / "journal")
    assert "the folder journal/ beside it is missing" in complaint(folder)
    raw_sql(folder, "PRAGMA user_version = 99")
    assert "format 99" in complaint(folder)


@pytest.mark.parametrize("start", [("run",), ("run", "chain"), ("run", "chain", "--rate"), ()])
def test_a_misplaced_broker_url_is_not_repeated(start):
    assert refusal(*start, "mqtt://me:secret@127.0.0.1") == "rtpace: a broker's URL goes after --broker"
