"""Which reports make a transition, and what state is derived from them."""

import json
import math
import random

import numpy as np
import pytest
from support.device_rigs import oven

from rtpace.core.errors import InputError
from rtpace.device.adapter import BadReportError, Command, Report, SafeCommand
from rtpace.device.protocol.wire import decode_command, decode_report, encode_command, encode_report
from rtpace.device.supervision.pairing import COUNTER_RESTART_REPORTS, Drop, Pairing

HOT = {"of": "temperature", "above": 80, "action": "off", "rearm": True}


def pairing(settings=None):
    return Pairing(oven(settings).stations[0].plant)


def report(tick, temperature=20.0, action=0, lag_us=0, **changes):
    return Report(7, tick, 100_000, (temperature,), action, 0.5, lag_us=lag_us)._replace(**changes)


def states(settings, temperatures, actions=None):
    pairs, actions = pairing(settings), actions or [0] * len(temperatures)
    paired = [
        pairs.push(report(tick, *row, lag_us=1)) for tick, row in enumerate(zip(temperatures, actions, strict=True))
    ]
    return [one.situation and one.situation.observation.tolist() for one in paired]


def test_the_action_is_the_one_that_the_later_report_says_was_applied():
    pairs = pairing()
    assert pairs.push(report(0, 20, action=2)).dropped is Drop.FIRST
    step = pairs.push(report(1, 21, action=1, lag_us=25_000, interval_us=109_000)).transition
    assert (*step.before.observation, step.action, step.reward, *step.after.observation) == (20, 1, 0.5, 21)


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        ({}, {"tick": 5}, Drop.OLD),
        ({}, {"tick": 4}, Drop.OLD),
        ({}, {"tick": 7}, Drop.LOST),
        ({}, {"power_up": 8}, Drop.REBOOT),
        ({}, {"interval_us": 111_000}, Drop.MISTIMED),
        ({}, {"interval_us": 89_000}, Drop.MISTIMED),
        ({}, {"lag_us": 25_001}, Drop.MIXED),
        ({}, {"action": 1}, Drop.UNDATED),
        ({}, {"episode": 1}, Drop.BETWEEN_EPISODES),
        ({}, {"ready": False}, Drop.BETWEEN_EPISODES),
        ({"ready": False}, {}, Drop.BETWEEN_EPISODES),
        ({"end": "truncated"}, {}, Drop.BETWEEN_EPISODES),
    ],
)
def test_reports_that_make_no_transition(first, second, reason):
    pairs = pairing()
    pairs.push(report(5)._replace(**first))
    assert pairs.push(report(6)._replace(**second))[1:3] == (None, reason)


def test_a_device_that_restarts_with_the_same_boot_is_heard_again():
    pairs = pairing()
    pairs.push(report(5000))
    dropped = [pairs.push(report(tick)).dropped for tick in range(COUNTER_RESTART_REPORTS + 1)]
    assert dropped == [Drop.OLD] * (COUNTER_RESTART_REPORTS - 1) + [Drop.REBOOT, None]


def test_a_quick_restart_with_the_same_boot_is_not_joined_to_the_old_ticks():
    pairs = pairing()
    for tick in range(3):
        pairs.push(report(tick, 80))
    steps = [pairs.push(report(tick, 20 + tick)).transition for tick in range(5)]
    assert [(*step.before.observation, *step.after.observation) for step in steps if step] == [(23, 24)]


def test_derived_state():
    derived = {
        "speed": {"kind": "rate", "of": "temperature", "ticks": 2},
        "smooth": {"kind": "mean", "of": "temperature", "ticks": 3},
        "before": {"kind": "past", "of": "temperature"},
        "did": {"kind": "past", "of": "action"},
    }
    found = states({"device.derived": derived}, [1, 2, 6, 4], [0, 1, 2, 0])
    assert found == [None, None, pytest.approx([6, 25, 3, 2, 2]), pytest.approx([4, 10, 4, 6, 0])]


def test_a_rate_goes_the_short_way_round_a_circle():
    derived = {"speed": {"kind": "rate", "of": "temperature", "wrap": 360}}
    assert states({"device.derived": derived}, [350, 10, 355])[1:] == [[10, 200], [355, -150]]


def test_derived_state_never_spans_a_gap():
    pairs = pairing({"device.derived.speed": {"kind": "rate", "of": "temperature"}})
    dropped = [pairs.push(report(tick)).dropped for tick in (0, 1, 2, 4, 5, 6)]
    assert dropped == [Drop.FIRST, Drop.NO_HISTORY, None, Drop.LOST, Drop.NO_HISTORY, None]


def test_at_the_next_tick_the_pending_action_is_state_and_the_reward_sees_the_one_that_acted():
    seen = []
    settings = {"device.apply": "next", "device.reward": lambda *arguments: seen.append(arguments) or 1}
    pairs = pairing(settings)
    pairs.push(report(0, 20, action=2))
    step = pairs.push(report(1, 19, action=1)).transition
    assert (step.before.observation.tolist(), step.action, step.after.observation.tolist()) == ([20, 2], 1, [19, 1])
    assert seen == [({"temperature": 20, "pending_action": 2}, "cool", {"temperature": 19, "pending_action": 1})]
    assert pairs.push(report(2, lag_us=1)).dropped is Drop.MIXED
    assert oven(settings).config.metric.discrete == ["pending_action"]
    past = {"device.apply": "next", "device.derived.did": {"kind": "past", "of": "action"}}
    assert states(past, [1, 2], [2, 1]) == [None, [2, 2, 1]]


@pytest.mark.parametrize(
    ("settings", "changes", "kind"),
    [
        ({}, {"signals": (1.0, 2.0)}, "wrong length"),
        ({}, {"action": 3}, "unknown action"),
        ({}, {"reward": 1.5}, "bad reward"),
        ({}, {"reward": None}, "no reward"),
        ({}, {"end": "terminated"}, "undeclared end"),
        ({"device.ranges.temperature": [0, 100]}, {"signals": (-127.0,)}, "out of range"),
        ({"device.reward": lambda *_: math.nan}, {}, "bad reward"),
        ({"device.reward": lambda *_: math.sqrt(-1)}, {}, "bad reward"),
    ],
)
def test_reports_that_contradict_the_configuration(settings, changes, kind):
    pairs = pairing(settings)
    pairs.push(report(0))
    with pytest.raises(BadReportError) as raised:
        pairs.push(report(1)._replace(**changes))
    assert raised.value.kind == kind


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"device.safe_action": None}, "device.safe_action is missing"),
        ({"device.safe_action": "stop"}, "not one of off, heat, cool"),
        ({"plant.reward_range": None}, "plant.reward_range is missing"),
        ({"plant.class": "rtpace.sim.chain:Chain"}, "no plant.class"),
        ({"device.expiry_s": 0.2, "device.apply": "next"}, "must be 0.25 or more"),
        ({"device.min_on_s.boil": 1}, "device.min_on_s names 'boil'"),
        ({"device.ready.temperature": [30, 20]}, r"\[lowest, highest\]"),
        ({"device.derived.temperature": {"kind": "past", "of": "temperature"}}, "repeat a name"),
        ({"device.derived.duty": {"kind": "mean", "of": "action"}}, "only kind"),
        ({"device.limits.hot": {"of": "temperature", "action": "off", "rearm": True}}, "needs `below` or `above`"),
        ({"device.limits.hot": {"of": "temperature", "above": 1, "action": "off"}}, "rearm"),
        ({"device.limits.hot": HOT, "device.ranges.temperature": [0, 80]}, "could never act"),
    ],
)
def test_wrong_settings_are_named(settings, cause):
    with pytest.raises(InputError, match=cause):
        oven(settings)


def test_the_examples_of_the_protocol_page():
    text = (
        b'{"v":1,"boot":81723,"n":1041,"dt":10003,"obs":[3.1,-0.2],"a":2,"cmd":1040,"lag":350,"rtt":350,"r":1,"ep":3}'
    )
    expected = Report(81723, 1041, 10003, (3.1, -0.2), 2, 1, 3, None, True, 1040, 350, 350)
    assert decode_report(text) == decode_report(encode_report(expected)) == expected
    assert encode_command(Command(81723, 1041, 0, 30)) == b'{"v":1,"boot":81723,"n":1041,"a":0,"ttl":30}'
    assert decode_report(b"\xef\xbb\xbf" + text) == expected
    values = {"v": 2, "boot": 1, "n": 2, "u": [0.1, -1e-7, 3], "ttl": 4, "next": True, "jump": True}
    assert json.loads(encode_command(Command(1, 2, (np.float64(0.1), -1e-7, 3), 4, True, False, True))) == values
    assert encode_command(SafeCommand()) == b'{"v":1,"stop":true}'
    longest = Command(2**53, 2**53, 255, 3 * 10**9, True, True)
    assert decode_command(encode_command(longest)) == longest and len(encode_command(longest)) < 120


@pytest.mark.slow
def test_fuzzed_messages_are_refused_by_kind_or_give_finite_transitions():
    rng, kinds, transitions = random.Random(0), set(), 0
    odd = [None, True, "1", -1, 1.5, 10**400, 1e308, math.nan, math.inf, [], {}, [[1]], [None], "terminated", 0, 1e-320]
    pairs = pairing({"device.derived.speed": {"kind": "rate", "of": "temperature"}})
    for tick in range(10_000):
        fields = json.loads(encode_report(report(tick, rng.uniform(-1e30, 1e30), command=1, round_trip_us=9)))
        if rng.random() < 0.3:
            key, value = rng.choice([*fields, "lag", "ep", "end", "ready"]), rng.choice(odd)
            fields[key] = [value] if key == "obs" and rng.random() < 0.5 else value
        payload = bytearray(json.dumps(fields).encode())
        if rng.random() < 0.2:
            at = rng.randrange(len(payload))
            nested = b"[" * (depth := rng.randrange(2000)) + b"]" * depth
            payload[at : at + rng.choice([0, 1, 500])] = rng.choice([b"", rng.randbytes(2), nested, b"9" * 5000])
        for decode in (decode_command, lambda payload: pairs.push(decode_report(payload)).transition):
            try:
                step = decode(bytes(payload))
            except BadReportError as error:
                kinds.add(error.kind)
                step = None
        if step:
            transitions += 1
            assert np.isfinite([*step.before.observation, *step.after.observation]).all()
            assert -1 <= step.reward <= 1 and step.action in range(3)
    assert transitions > 500 and 8 < len(kinds) < 16


@pytest.mark.slow
def test_nesting_at_any_depth_is_only_a_bad_message():
    for depth in range(1, 2000):
        with pytest.raises(BadReportError):
            decode_report(b'{"v":1,"obs":[],"boot":%s%s}' % (b"[" * depth, b"]" * depth))
