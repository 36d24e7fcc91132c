"""Frozen policies: the file, serving it, and the C that is written from it."""

import ctypes
import json
import math
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from support.c_policies import c_decision
from support.commands import refusal, run, succeed
from support.journals import read_run
from support.learners import recipe_of
from support.whole_runs import exploiting

import rtpace
from rtpace.core.metric import APART, HORIZON, Coordinate, Metric
from rtpace.core.safety import Limit
from rtpace.core.samples import Chooser, Layout
from rtpace.core.snapshot import Epoch, Phase, Snapshot
from rtpace.core.spec import PlantSpec
from rtpace.policy.c_export import write_c
from rtpace.policy.file import write_policy
from rtpace.policy.frozen import Description, FrozenPolicy
from rtpace.sim.pendulum import Pendulum

SPEED_LIMIT = {"angular_speed": {"low": -9, "high": 9, "margin": 0.5}}


@pytest.fixture(scope="module")
def pendulum_run(tmp_path_factory):
    settings = {
        "run": {"virtual": True, "update_every": 100, "episodes": 30},
        "phases.explore_steps": 6000,
        "fallback": {"action": "none", "limits": SPEED_LIMIT, "nearby": 1.5},
        "tce.enabled": False,
    }
    return rtpace.run_plant("pendulum", out=tmp_path_factory.mktemp("pendulum"), settings=settings).folder


@pytest.mark.slow
def test_c_agrees_with_python_on_a_learned_pendulum(pendulum_run, compiled):
    succeed("freeze", pendulum_run, "swing.npz")
    succeed("freeze", "swing.npz", "swing.c")
    policy, decide = rtpace.load_policy("swing.npz"), compiled("swing.c").swing_decide
    states = np.random.default_rng(0).uniform((-7, -9.5), (7, 9.5), (100_000, 2))
    expected = [policy.decide(state) for state in states]
    assert [c_decision(decide, state) for state in states] == expected
    assert min(expected.count(answer) for answer in (0, 1, 2, None)) > 5000


@pytest.mark.slow
def test_float_c_nearly_agrees(pendulum_run, compiled):
    policy = rtpace.freeze(pendulum_run, "swing.c")
    decide = compiled("swing.c", "-DSWING_REAL=float", "-Wdouble-promotion").swing_decide
    states = np.random.default_rng(0).uniform((-3, -8), (3, 8), (5000, 2)).astype(np.float32)
    differs = np.array([c_decision(decide, state) != policy.decide(state) for state in states])
    *_, second, best = np.sort(policy.held.policy.values(states[differs].astype(float))).T
    assert differs.mean() < 0.03 and np.array_equal(second.astype(np.float32), best.astype(np.float32))  # ties alone


PLAIN = (Coordinate(0, 1.0), Coordinate(1, 0.5), Coordinate(2, 2.0))
MIXED = (Coordinate(0, 1.5, period=3.0), Coordinate(1, 2.0, log_floor=0.05), Coordinate(2, 1.0))
ACTION_POINTS = ((0.0, 0.0), (0.3, 0.0), (0.3, 0.4), (2.0, 0.1))


def made_up(rng, axes=PLAIN, euclidean=False, action_points=None, layout=None, coarse=False, value_spread=1, **changes):
    """The last action has a single unit, and the one before it none. `coarse` makes distances and values tie."""
    layout = layout or Layout(3)
    metric = Metric((layout.features or 3) + layout.contexts, axes, euclidean, 4, action_points)
    usual = {"tolerance": 0.1, "radius": 0.2, "free_radius": 0.1, "lowest": -1.0, "highest": 1.5, "optimistic": False}
    about = {
        name: changes.pop(name, default) for name, default in (("limits", ()), ("nearby", None), ("has_when", False))
    }
    spec = PlantSpec("made-up", ("x", "y", "z"), ("a", "b", "c", "d"), (0, 1), False)
    points = metric.space().points(draw(rng, (600, metric.inputs), coarse))
    actions = np.append(rng.integers(0, 2, 599), 3).astype(np.int32)
    values = 0.7 + value_spread * draw(rng, 600, coarse)
    epoch = Epoch(recipe_of(metric, **usual | changes), phase=Phase.EXPLOITING)
    arrays = {"points": points, "actions": actions, "values": values}
    return FrozenPolicy(Description(spec, layout, **about), Snapshot(1, 1, True, {}, 600, arrays, epoch))


def draw(rng, shape, coarse):
    return rng.integers(-3, 4, shape) / 2 if coarse else rng.uniform(-2, 2, shape)


EVERYTHING = {
    "axes": (*MIXED, Coordinate(3, 0.3), Coordinate(4, 0.2)),
    "euclidean": True,
    "action_points": ACTION_POINTS,
    "layout": Layout(3, contexts=1, features=4, mask_bytes=1, bounds=1),
    "neighbours": 4,
    "slope": -0.5,
    "nearby": 4.0,
    "limits": (Limit(0, -math.inf, 2.0, 0.2), Limit(2, -1.9, 1.9, 0.0)),
    "has_when": True,
}
CASES = {
    "max norm": {},
    "euclidean, several neighbours": {"euclidean": True, "neighbours": 5},
    "logarithms and periods": {"axes": MIXED, "slope": -1.0, "nearby": 2.0},
    "action distances": {"axes": MIXED, "action_points": ACTION_POINTS, "neighbours": 3, "nearby": 2.0},
    "ties": {
        "coarse": True,
        "axes": (Coordinate(0, 1.0, period=2.0), *PLAIN[1:]),
        "neighbours": 2,
        "action_points": ACTION_POINTS,
    },
    "discrete": {"coarse": True, "axes": (Coordinate(0, APART), Coordinate(1, 1.0)), "euclidean": True, "nearby": 1.0},
    "cells": {
        "axes": (Coordinate(0, APART, period=3.0, cell=0.4), Coordinate(1, APART, cell=0.1)),
        "radius": 0.0,
        "nearby": 3.0,
    },
    "rounding": {"neighbours": 7, "value_spread": 2e-16},
    "everything": EVERYTHING,
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_c_agrees_with_python(case, compiled):
    rng, coarse = np.random.default_rng(1), CASES[case].get("coarse", False)
    write_policy(made_up(rng, **CASES[case]), Path("made.npz"))
    policy = rtpace.freeze("made.npz", "made.c")
    count = 4000
    columns = {
        "observation": draw(rng, (count, 3), coarse),
        "allowed": rng.random((count, 4)) < 0.8,
        "features": draw(rng, (count, 4), coarse),
        "context": draw(rng, (count, 1), coarse),
        "bound": np.where(rng.random(count) < 0.1, math.inf, rng.uniform(-1.2, 3, count)),
        "when": rng.random(count) < 0.05,
    }
    names = ("observation", "allowed", *policy.description.needs)
    requests = [dict(zip(names, row, strict=True)) for row in zip(*(columns[name] for name in names), strict=True)]
    decide = compiled("made.c", "-std=gnu11", "-march=native").made_decide  # which invites fused multiply-adds
    expected = [policy.decide(**request) for request in requests]
    assert [c_decision(decide, **request) for request in requests] == expected
    assert {0, 1, None} <= set(expected)


def test_c_hands_over_on_nan_and_keeps_names_as_text(compiled):
    names = ('"}; #error */ /*', "??/ \\ \n %s $name", "température 1", "\x01" + "2")
    policy = made_up(np.random.default_rng(0))
    about = policy.description
    spec = replace(about.spec, name="*/ #error", observations=names[:3], actions=names)
    write_c(replace(policy, description=replace(about, spec=spec)), Path("2 Odd-name.c"))
    library = compiled("./2 Odd-name.c")
    stored = (ctypes.c_char_p * 4).in_dll(library, "policy_2_odd_name_action_names")
    assert tuple(name.decode() for name in stored) == names
    decisions = [c_decision(library.policy_2_odd_name_decide, np.array([0, x, 0])) for x in (0.0, math.nan, math.inf)]
    assert [decision is None for decision in decisions] == [False, True, True]


def test_the_file_is_the_policy_that_the_run_exploited(pendulum_run):
    rtpace.freeze(pendulum_run, "swing.npz")
    policy, record = rtpace.load_policy("swing.npz"), read_run(pendulum_run)
    steps = record.steps[exploiting(record)]
    logged = [step["action"] if step["chooser"] == Chooser.POLICY else None for step in steps]
    assert [policy.decide(step["obs"]) for step in steps] == logged
    assert len(steps) == 3000 and None in logged


def test_a_policy_file_evaluates_like_its_run():
    folder = run("chain", "--virtual", "--episodes", 30, "--no-tce").folder
    succeed("freeze", folder, "chain.npz")
    from_file = rtpace.evaluate("chain.npz", plant="chain", episodes=3)
    assert from_file == rtpace.evaluate(folder, episodes=3) and from_file["mean_return"] > 50
    assert "--plant" in refusal("evaluate", "chain.npz")
    assert "observations are not" in refusal("evaluate", "chain.npz", "--plant", "pendulum")


def test_a_policy_file_is_evaluated_with_its_own_hand_over(pendulum_run):
    def evaluated(source, **options):
        return rtpace.evaluate(source, episodes=3, **options)

    plant = {"plant": "pendulum", "settings": {"fallback.action": "none"}}
    rtpace.freeze(pendulum_run, "same.npz")
    rtpace.freeze(pendulum_run, "wary.npz", nearby=1)
    as_run, wary = evaluated(pendulum_run), evaluated(pendulum_run, settings={"fallback.nearby": 1})
    assert evaluated("same.npz", **plant) == as_run != wary == evaluated("wary.npz", **plant)
    assert "hand over to" in refusal("evaluate", "same.npz", "--plant", "pendulum")


class Watched(Pendulum):
    steps = ()

    def step(self, observation, action, rng):
        self.steps += ((observation, action),)
        return super().step(observation, action, rng)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [{}, {"phases.explore_steps": 400}, {"learner.algorithm": "cpace", "metric": {"radius": 0.1, "lipschitz": 3}}],
    ids=["automatic", "exploited", "cpace"],
)
def test_the_file_and_the_c_pick_what_evaluate_picks(settings, compiled):
    quick = {"run": {"virtual": True, "update_every": 100, "steps": 500}, "tce.enabled": False}
    rtpace.run_plant(Watched(), out="run", settings=quick | {"learner.algorithm": "concurrent"} | settings)
    rtpace.evaluate("run", plant=(plant := Watched()), episodes=3)
    rtpace.freeze("run", "swing.npz")
    rtpace.freeze("run", "swing.c")
    policy, decide = rtpace.load_policy("swing.npz"), compiled("swing.c").swing_decide
    assert len(plant.steps) == 900
    assert all(policy.decide(state) == c_decision(decide, state) == action for state, action in plant.steps)


@pytest.mark.slow
def test_serving_answers_each_line_at_once_and_outlives_bad_ones(pendulum_run):
    policy = rtpace.freeze(pendulum_run, "swing.npz")
    command = [sys.executable, "-m", "rtpace", "serve", "swing.npz"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:

        def ask(line):
            print(line, file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())

        for bad in ("", "[0, NaN]", "[1]", "{}", '{"observation": [0, 0], "bound": 1}', "[" * 9999, "1" * 200_000):
            answer = ask(bad)
            assert answer["action"] is None and answer["error"]
        action = policy.decide([0.1, 0])
        assert ask("[0.1, 0]") == {"action": action, "name": policy.action_names[action], "values": [50 * action - 50]}
        assert ask('{"observation": [0.1, 0], "allowed": [false, true, false]}')["name"] == "none"
        assert ask("[0, 8.7]") == ask("\ufeff[0, 8.7]") == {"action": None}
    assert server.returncode == 0


def test_what_the_users_code_gave_must_be_passed():
    policy = made_up(np.random.default_rng(0), **EVERYTHING)
    with pytest.raises(rtpace.InputError, match="needs `when`"):
        policy.decide([0, 0, 0], features=[0] * 4, context=[0], bound=1)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_bad_files_are_refused_and_never_unpickled():
    write_policy(made_up(np.random.default_rng(0)), Path("good.npz"))
    with np.load("good.npz") as archive:
        good = dict(archive)
    changes = {
        "has format 4": {"rtpace_policy": 4},
        "damaged": {"values": np.array([Trap()])},
        "or it is damaged": {"actions": good["actions"] + 1},
        "not an rtpace policy": {"points": good["points"][:, :2]},
    }
    for message, change in changes.items():
        np.savez("bad.npz", **good | change)
        assert message in refusal("serve", "bad.npz")
    assert not Path("unpickled").exists()
    Path("bad.npz").write_bytes(Path("good.npz").read_bytes()[:-40])
    assert "damaged" in refusal("freeze", "bad.npz", "out.c")
    assert "rtpace freeze" in refusal("serve", ".")
    assert "cannot read" in refusal("serve", "missing.npz")
    assert ".npz or .c" in refusal("freeze", "good.npz", "policy.h")
    assert "from 1 to" in refusal("freeze", "good.npz", "out.c", "--nearby", "nan")


@pytest.mark.parametrize("edit", [{"reach": -1}, {"reach": math.nan}, {"approximation": math.nan}])
def test_an_edited_recipe_never_reaches_the_kernels(pendulum_run, edit):
    rtpace.freeze(pendulum_run, "good.npz")
    with np.load("good.npz") as archive:
        stored = json.loads(archive["description"].tobytes())
        stored["rule"]["recipe"]["reading"] |= edit
        np.savez("bad.npz", **dict(archive) | {"description": np.frombuffer(json.dumps(stored).encode(), np.uint8)})
    assert "damaged" in refusal("serve", "bad.npz")


def test_freezing_replaces_a_policy_and_no_other_file(pendulum_run):
    Path("main.c").write_text("int main(void) { return 0; }")
    Path("notes.npz").write_text("not an archive")
    np.savez("data.npz", measured=[1.0])
    for file in map(Path, ("main.c", "notes.npz", "data.npz")):
        before = file.read_bytes()
        with pytest.raises(rtpace.InputError, match="is not a frozen policy"):
            rtpace.freeze(pendulum_run, file)
        assert file.read_bytes() == before
    for file in map(Path, ("swing.c", "swing.npz")):
        rtpace.freeze(pendulum_run, file)
        before = file.read_bytes()
        rtpace.freeze(pendulum_run, file, nearby=2)
        assert file.read_bytes() != before


def test_a_policy_of_format_1_opens():
    policy = made_up(np.random.default_rng(0), limits=(Limit(0, -math.inf, 1.0, 0.2),), nearby=4.0)
    about = {name: asdict(policy.description)[name] for name in ("spec", "layout", "nearby", "has_when")}
    about["rule"] = {
        **{"metric": asdict(policy.held.epoch.recipe.metric), "gamma": 0.9, "tolerance": 0.1, "radius": 0.2},
        **{"lipschitz": 1.0, "slope": 0.0, "free_radius": 0.1, "reach": HORIZON, "lowest": -1.0, "highest": 1.5},
        **{"max_units": 10**6, "samples_per_unit": 1, "bonus": 0.0, "cpace": False, "neighbours": 1},
        **{"approximation": 0.0, "optimistic": False, "random_share": 0.0, "reward_log_floor": 0.0},
        **{"automatic": [], "tuned_on": 0, "frozen": True, "local_model": False},
    }
    about["limits"] = [{"source": 0, "low": -math.inf, "high": 1.0, "margin": 0.2}]
    units = policy.snapshot.arrays
    np.savez("old.npz", rtpace_policy=1, description=np.frombuffer(json.dumps(about).encode(), np.uint8), **units)
    old, states = rtpace.load_policy("old.npz"), np.random.default_rng(1).uniform(-2, 2, (200, 3))
    decisions = [old.decide(state) for state in states]
    assert decisions == [policy.decide(state) for state in states] and {0, 1, None} <= set(decisions)
