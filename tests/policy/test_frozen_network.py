"""The model learner's frozen policy: as C, as a file, and when served."""

import ctypes
import io
import json
import math
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.c_policies import c_decision, c_values
from support.commands import cli, refusal, run
from support.journals import read_run
from support.networks import BOX, drawn_policy

import rtpace
from rtpace.core.actions import Box
from rtpace.core.safety import Limit
from rtpace.core.samples import Layout
from rtpace.cython_ext.networks import Perceptron
from rtpace.policy import c_network
from rtpace.policy.c_export import write_c
from rtpace.policy.file import write_policy
from rtpace.policy.serve import answers

LINE = Box(("u",), (-0.7,), (1.9,))
FALLBACK = {"nearby": 6.0, "limits": (Limit(0, -math.inf, 2.0, 0.2), Limit(2, -1.9, 1.9, 0.0)), "has_when": True}
CASES = {
    "choices": {},
    "a line": {"box": LINE, "nearby": 4.0},
    "a box": {"box": BOX, "hidden": (256, 5)},
    "groups": {"layout": Layout(3, contexts=1), "groups": (0, 2), "hidden": (3, 20)},
    "groups with a box": {"box": BOX, "layout": Layout(3, contexts=1, action_values=3), "groups": (0, 2)},
    "everything": {
        "layout": Layout(3, contexts=2, features=4, mask_bytes=2),
        "groups": (0, 2),
        **FALLBACK,
        "nearby": 9,
    },
    "a box with a fallback": {"box": BOX, "layout": Layout(3, features=2, action_values=3), **FALLBACK},
}


def requests_for(policy, rng, count, far_share=0.1):
    """Some numbers are of any size that a double can have. Group 1 has no network, and nor has 0.5."""

    def numbers(width):
        scales = 10.0 ** rng.choice([*range(-3, 20), -320, 100, 307], (count, width))
        return rng.uniform(-2, 2, (count, width)) * np.where(rng.random((count, width)) < far_share, scales, 1)

    about = policy.description
    columns = {
        "observation": numbers(3),
        "allowed": rng.random((count, 10)) < rng.choice([0.1, 0.5, 1], (count, 1)),
        "features": numbers(about.layout.features),
        "context": np.hstack([numbers(1), rng.choice([0, 0, 0, 2, 2, 2, 1, 0.5], (count, 1))])[
            :, -about.layout.contexts :
        ],
        "when": rng.random(count) < 0.05,
    }
    names = ("observation", *["allowed"] * (not about.spec.box), *about.needs)
    return [{name: columns[name][row] for name in names} for row in range(count)]


def asker(policy, decide):
    box = policy.description.spec.box
    return lambda **request: c_values(decide, len(box.names), **request) if box else c_decision(decide, **request)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_c_gives_the_bits_that_python_does(case, compiled):
    rng = np.random.default_rng(1)
    write_policy(drawn_policy(rng, **CASES[case]), Path("made.npz"))
    policy = rtpace.freeze("made.npz", "made.c")
    ask = asker(policy, compiled("made.c", "-std=gnu11", "-O3", "-march=native").made_decide)  # invites fused sums
    requests = requests_for(policy, rng, 4000)
    expected = [policy.decide(**request) for request in requests]
    assert [ask(**request) for request in requests] == expected
    assert len(set(expected)) > (100 if "box" in CASES[case] else 10)
    assert "nearby" not in CASES[case] or 400 < expected.count(None) < 3600
    for odd in (math.nan, math.inf, -math.inf):
        for name in {"observation", "features", "context"} & requests[0].keys():
            acted = next(request for request, action in zip(requests, expected, strict=True) if action is not None)
            assert ask(**acted | {name: np.append(acted[name][:-1], odd)}) is None


@pytest.mark.slow
@pytest.mark.parametrize("case", ["everything", "a box with a fallback"])
def test_float_c_nearly_agrees(case, compiled):
    rng = np.random.default_rng(2)
    write_c(policy := drawn_policy(rng, **CASES[case]), Path("made.c"))
    ask = asker(policy, compiled("made.c", "-DMADE_REAL=float", "-Wdouble-promotion").made_decide)
    box, agreed = policy.description.spec.box, []
    for request in requests_for(policy, rng, 2000, far_share=0):
        request = {name: one.astype(np.float32) if one.dtype == float else one for name, one in request.items()}
        ours, theirs = policy.decide(**request), ask(**request)
        if box and ours and theirs:
            agreed.append((np.abs(np.subtract(ours, theirs)) < 1e-4 * np.subtract(box.high, box.low)).all())
        elif (ours, theirs) != (None, None):
            agreed.append(ours == theirs)
    assert len(agreed) > 200 and np.mean(agreed) > 0.99


def test_c_agrees_where_scores_tie_or_overflow(compiled):
    rng = np.random.default_rng(3)
    policy = drawn_policy(rng, hidden=(4, 4))
    policy.snapshot.arrays["0.actor1"][:] *= 1e37
    policy.snapshot.arrays["0.actor2"][:, 5:] = policy.snapshot.arrays["0.actor2"][:, :5]
    write_c(policy, Path("made.c"))
    decide, requests = compiled("made.c").made_decide, requests_for(policy, rng, 1000, far_share=0.5)
    assert [c_decision(decide, **one) for one in requests] == [policy.decide(**one) for one in requests]
    strategy, states = policy.held.policy.strategies[0], np.array([one["observation"] for one in requests])
    assert not np.isfinite(Perceptron(3, strategy.features, *strategy.actor).results(states)).all()


@pytest.mark.slow
def test_a_devices_limits_and_latches_come_before_the_network(compiled):
    rng, grounds = np.random.default_rng(4), Counter()
    trips = Limit(0, -math.inf, 1.8, 0.5, "hot", 7, True), Limit(2, -1.7, math.inf, 0.2, "low", 8, False)
    device = {"limits": (*trips, Limit(1, -math.inf, 1.9, 0.1)), "ranges": ((-5, 5),) * 2, "safe_action": 9}
    write_policy(drawn_policy(rng, nearby=6.0, **device), Path("rig.npz"))
    policy = rtpace.freeze("rig.npz", "rig.c")
    library = compiled("rig.c")
    for request in requests_for(policy, rng, 5000, far_share=0.02):
        if rng.random() < 0.3:
            policy.start(), library.rig_start()
        if rng.random() < 0.05:
            request["observation"][rng.integers(3)] = rng.choice([math.nan, math.inf, -math.inf])
        action = policy.decide(**request)
        assert c_decision(library.rig_decide, **request) == action
        grounds.update([action if action in (None, 7, 8, 9) else "network", *policy.arbiter.latched])
    assert min(grounds[one] for one in (None, 7, 8, 9, "network", "hot")) > 100


def test_a_boxs_names_stay_text(compiled):
    box = replace(BOX, names=('"}; #error */ /*', "??/ \\ \n %s $name $part", "température"))
    write_c(drawn_policy(np.random.default_rng(0), box, hidden=(2, 2)), Path("box.c"))
    stored = (ctypes.c_char_p * 3).in_dll(compiled("box.c"), "box_action_names")
    assert tuple(name.decode() for name in stored) == box.names


def test_c_is_refused_for_a_policy_that_explores_or_is_too_large(monkeypatch):
    policy = drawn_policy(np.random.default_rng(0))
    write_policy(policy, Path("made.npz"))
    monkeypatch.setattr(c_network, "MAX_NUMBERS", 1000)
    assert "at most 1,000" in refusal("freeze", "made.npz", "made.c")
    epoch = policy.snapshot.epoch
    policy.snapshot.arrays["0.figures"][3] = 0.5
    exploring = replace(policy.snapshot, epoch=replace(epoch, recipe=replace(epoch.recipe, explores=True)))
    write_policy(replace(policy, snapshot=exploring), Path("made.npz"))
    assert "only for a learned policy" in refusal("freeze", "made.npz", "made.c")
    assert not Path("made.c").exists()


@pytest.mark.slow
def test_a_real_run_freezes_serves_and_evaluates(compiled):
    folder = run("gym:Pendulum-v1", "--algorithm", "model", "--virtual", "--steps", 120, "--no-tce").folder
    assert cli("freeze", folder, "swing.npz").err == "Wrote a policy to swing.npz\n"
    assert cli("freeze", "swing.npz", "swing.c", "--nearby", 3).err == "Wrote a policy to swing.c\n"
    assert Path("swing.c").read_text().startswith("/* A frozen rtpace policy with 1 network.")
    policy, decide = rtpace.freeze(folder, "near.npz", nearby=3), compiled("swing.c").swing_decide
    visited = np.ascontiguousarray(read_run(folder).steps["obs"])
    states = np.vstack([visited, np.random.default_rng(0).normal(0, 4, (2000, 3))])
    expected = [policy.decide(state) for state in states]
    assert [c_values(decide, 1, state) for state in states] == expected
    assert None not in expected[:100] and None in expected
    (served,) = answers(policy, io.BytesIO(json.dumps(visited[0].tolist()).encode()))
    assert served == {"action": expected[0], "values": expected[0]}
    result = rtpace.evaluate("swing.npz", plant="gym:Pendulum-v1", episodes=1)
    assert result == rtpace.evaluate(folder, episodes=1) and result["units"] is None
