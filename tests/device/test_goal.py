"""A device with a goal: what it observes and is paid, what its policy remembers, and how well it holds a set point."""

import copy
import itertools
import time
from pathlib import Path

import numpy as np
import pytest
from support.goal_rigs import PERIOD_S, RELAY, VALVE, Pi, Room, RoomRig, room_setup
from support.journals import prior_of

import rtpace
from rtpace.config.setup import on_grid, prepare
from rtpace.core.goal.recall import RECALL_STEPS
from rtpace.core.policy import questions
from rtpace.core.samples import Chooser
from rtpace.device.adapter import Command, Report
from rtpace.device.inspection import Inspection
from rtpace.device.simulator import SimulatedDevice, actuators_of
from rtpace.journal.resuming import resumed_journal
from rtpace.logs.samples import Logs
from rtpace.policy.freeze import description_of, usage_notes
from rtpace.runtime.plants.devices import as_local_s

NEXT = {"device.apply": "next"}
WARMING = {"device.derived.warming": {"kind": "rate", "of": "temperature"}}
HOT = {"device.limits.hot": {"of": "temperature", "above": 30, "rearm": True, "margin": 1}}
STAGES = RELAY | {"device.actions": ["heat", "off", "low"], "device.action_values": {"off": 0, "low": 40, "heat": 90}}
KINDS = {"valve": VALVE, "relay": RELAY, "stages": STAGES}


def learning(name, setup):
    return resumed_journal(setup, Path(name), "learner")


def column(rig, name, field="obs"):
    return rig.steps[field][:, rig.setup.header.spec.observations.index(name)]


def test_the_goal_takes_what_the_device_declares():
    def goal(settings):
        return room_setup(settings).header.spec.goal

    (valve,) = goal({"device.outputs.valve": {"range": [0, 100], "safe": 30, "slew_per_s": 0.25}}).outputs
    assert (valve.rest, valve.slew_per_step) == (30, 15)
    assert (goal(VALVE).outputs[0].slew_per_step, goal(VALVE).dwell_steps) == (None, 1)
    assert goal(STAGES | {"device.safe_action": "low"}).outputs[0].rest == 40
    relay = goal(RELAY | {"device.actions": ["heat", "off"], "device.min_on_s.heat": 61, "device.min_off_s.heat": 180})
    assert (relay.levels, relay.outputs[0].rest, relay.dwell_steps) == (((1,), (0,)), 0, 4)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"goal": None}, r"reward_range is missing.*or a \[goal\]"),
        ({"plant.reward_range": [0, 1]}, "takes the place of plant.reward_range"),
        ({"device.min_off_s.heat": 6001}, "at most 100 ticks, and 6001 s is 101"),
        ({"plants": [{"rate_hz": 1}, {}]}, "need one rate"),
        (HOT | {"goal.track.temperature.to": 31}, "31 is no set point for temperature"),
    ],
)
def test_wrong_settings_are_named(settings, cause):
    with pytest.raises(rtpace.InputError, match=cause):
        room_setup(RELAY | settings)


@pytest.mark.parametrize("timing", [{}, NEXT], ids=["now", "next"])
@pytest.mark.parametrize("kind", KINDS)
def test_steps_show_each_answer_a_row_later_and_logs_give_the_same(kind, timing):
    setup = room_setup(
        KINDS[kind] | timing | WARMING | {"goal.costs": {"valve" if kind == "valve" else "action": {"use": 2}}}
    )
    rig = RoomRig(setup, Room()).run(12).run(1, is_heard=False).run(12)
    steps, goal = rig.steps, setup.header.spec.goal
    answers = steps["action_values"][:, 0] if kind == "valve" else np.array(goal.levels)[steps["action"], 0]
    assert (steps["next_obs"][:, -1] == answers).all() and len(set(answers)) == 2
    assert (steps["chooser"] == Chooser.POLICY).all() and steps["missed"].tolist() == [0] * 10 + [3] + [0] * 9
    assert steps["reward"] == pytest.approx(-np.abs(steps["next_obs"][:, 0] - 20) - 2 * answers / goal.outputs[0].high)
    Path("capture.txt").write_bytes(b"".join(b"rig/device/0/obs %s\n" % one for one in rig.reports))
    logged = np.concatenate(list(Logs(setup, ["capture.txt"])))
    for name in ("obs", "action", "action_values", "reward", "next_obs", "missed", "step"):
        assert np.array_equal(logged[name], steps[name]), name
    notes = " ".join(usage_notes(description_of(setup.header)))
    assert "warming is temperature less" in notes and bool(timing) == (" pending_" in notes)


@pytest.mark.parametrize("timing", [{}, NEXT], ids=["now", "next"])
def test_a_time_series_and_a_run_that_hit_a_limit_give_the_live_steps(timing):
    setup = room_setup(VALVE | HOT | timing)
    with learning("run", setup) as journal:
        rig = RoomRig(setup, Room(noise_k=0), journal).run(7)
        rig.room.air_c = 35
        live = rig.run(1).steps
    acting = [100 * share for share in rig.shares[1:]] + [0]
    rows = (f"{degrees!r},{valve!r}\n" for degrees, valve in zip(map(float, rig.air_c), acting, strict=True))
    Path("series.csv").write_text("temperature,valve\n" + "".join(rows))
    assert live["terminated"][-1]
    # A series does not say what acted before its first row, nor with "next" what its last answer was.
    for source, rows in (("run", slice(None)), ("series.csv", slice(1, 6 if timing else 7))):
        logged = np.concatenate(list(logs := Logs(setup, [source])))
        assert "rewards are not" not in str(logs.accounts())
        for name in ("obs", "action_values", "reward", "next_obs", "terminated"):
            assert logged[name][rows] == pytest.approx(live[name][rows]), (source, name)


def test_a_daily_schedule_follows_the_wall_clock_and_an_order_acts_at_the_next_report():
    rig = RoomRig(room_setup(VALVE | {"goal.track.temperature": {"schedule": {"06:00": 21, "22:00": 16}}}), Room())
    rig.midnight_s = -(20_000 * 86_400 + 6 * 3600 - 3 * PERIOD_S)
    rig.run(4).set_points.order({"temperature": 18})
    rig.run(2)
    assert column(rig, "temperature_set_point").tolist() == [16, 16, 21, 21, 18]
    assert column(rig, "temperature_steps_to_next").tolist() == [2, 1, 960, 959, 958]


def test_the_wall_clock_is_local(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        offsets_s = [as_local_s(unix_s) - unix_s for unix_s in (1_704_067_200, 1_719_792_000)]  # January and July
    time.tzset()
    assert offsets_s == [3600, 7200]


def test_a_limit_and_the_fallback_act_as_without_a_goal_and_cost_nothing_extra():
    fallback = {"fallback.action": 7, "fallback.limits.temperature": {"high": 28, "margin": 1}}
    rig = RoomRig(room_setup(VALVE | HOT | NEXT | WARMING | fallback), Room(air_ticks=1e9, noise_k=0))
    for degrees in (20, 20, 27.5, 27.5, 35, 29.5):
        rig.room.air_c = degrees
        rig.run(1)
    assert rig.steps["reward"] == pytest.approx([-7.5, -7.5, -15], abs=1e-6)
    assert rig.steps["terminated"].tolist() == [False, False, True]
    assert rig.steps["chooser"].tolist()[1:] == [Chooser.LIMIT] * 2 and rig.steps["next_obs"][-1, -1] == 7
    assert (rig.firmware.action, rig.supervisor.activity) == ((0,), "beyond limit hot")


def lose(rig):
    rig.run(1, is_heard=False)


def cut_off(rig):
    rig.run(12, is_heard=False)


def trip(rig):
    rig.room.air_c = 31
    rig.run(2)
    rig.room.air_c = 20


def stop(rig):
    rig.supervisor.on_holds(True, set())
    rig.run(3).supervisor.on_holds(False, set())


def reboot(rig):
    rig.power_up(2)


@pytest.mark.parametrize("trouble", [lose, cut_off, trip, stop, reboot])
def test_the_policy_remembers_what_really_happened_or_nothing_and_a_replay_sees_the_same(trouble):
    rig, seen = RoomRig(room_setup(VALVE | HOT), Room(noise_k=0)), {}

    def decide(inputs, mask, bound, key, sequence):
        seen[sequence] = inputs.reshape(RECALL_STEPS, -1)
        return (10.0 + 3 * sequence,)

    rig.held.policy.decide = decide
    trouble(rig.run(20))
    rig.run(5)
    window = seen[len(rig.samples)]
    known = window[~np.isnan(window[:, 0])]
    assert len(known) == (26 if trouble is lose else 5)
    assert known[:, 0] == pytest.approx(rig.air_c[-len(known) :], abs=0.02)
    assert known[:, -1] == pytest.approx(100 * np.array(rig.shares[-len(known) :]))
    for inputs, *_, sequence in questions(rig.held.policy, rig.setup.header.layout, 0, rig.steps):
        assert np.array_equal(inputs, seen[sequence].ravel(), equal_nan=True)


@pytest.mark.slow
@pytest.mark.parametrize("timing", [{}, NEXT], ids=["now", "next"])
def test_it_holds_a_set_point_through_trouble_and_verifies(timing):
    setup = room_setup(VALVE | HOT | timing | {"device.outputs.valve.slew_per_s": 0.5})
    with learning("run", setup) as journal:
        rig = RoomRig(setup, Room(), journal).run(150)
        for trouble in (lose, trip, stop, reboot):
            trouble(rig)
            errors = np.array(rig.run(40).air_c[-40:]) - 20
            assert np.abs(errors).max() < 1.5 and np.abs(errors[-10:]).max() < 0.1, trouble
    assert rtpace.verify("run").actions == len(rig.samples)


@pytest.mark.slow
def test_a_relay_keeps_its_minimum_times_and_leaves_no_offset():
    setup = room_setup(
        RELAY | {"device.min_on_s.heat": 180, "device.min_off_s.heat": 180, "goal.track.temperature.to": 16}
    )
    with learning("run", setup) as journal:
        rig = RoomRig(setup, Room(15, 60), journal).run(450)
    errors = np.array(rig.air_c[-200:]) - 16
    assert abs(errors.mean()) < 0.05 and np.abs(errors).mean() < 0.1
    lengths = [len(list(run)) for _, run in itertools.groupby(rig.shares)]
    assert min(lengths[1:-1]) == setup.header.spec.goal.dwell_steps == 4


def shadowed(set_points):
    """Its own PI has held the first of them for long. Returns what the learner says of it."""
    setup, room, pi = room_setup(VALVE), Room(), Pi(0.1, 15)
    share = 0.0
    for _ in range(300):
        share = pi.share(set_points[0] - room.advance(share))
    with learning("shadow", setup) as journal:
        rig = RoomRig(setup, room, journal, own=lambda reading: (100 * pi.share(wanted - reading),))
        rig.firmware.action = (100 * share,)
        for wanted in set_points:  # noqa: B007
            rig.run(60)
    assert (rig.steps["chooser"] == Chooser.OTHER).all()
    return room, rig.held.policy.outlook


@pytest.mark.slow
@pytest.mark.parametrize("set_points", [(20, 22, 19, 20), (20, 20, 20, 20)], ids=["moved", "still"])
def test_after_shadowing_it_probes_only_if_the_set_point_stood_still(set_points):
    room, watched = shadowed(set_points)
    has_moved, outlooks = len(set(set_points)) > 1, [watched]
    for folder, settings in (("another", {"learner.prior": ["shadow"]}), ("shadow", {})):
        setup = room_setup(VALVE | settings)
        with learning(folder, setup) as journal:
            rig = RoomRig(setup, copy.deepcopy(room), journal, prior=prior_of(setup).tobytes(), boot=1)
            outlooks.append(rig.held.policy.outlook)
            assert np.abs(np.array(rig.run(30).air_c) - 20).max() < 0.3, folder
            assert (np.ptp(rig.shares[1:9]) == pytest.approx(0.4)) != has_moved, folder
    for outlook in outlooks:
        assert outlook.is_exploring == bool(outlook.remarks) != has_moved
        assert all("the data is not enough to do without probing" in remark for remark in outlook.remarks)


def test_check_wants_no_reward_and_names_a_set_point_beyond_the_limits():
    settings = {"device.observations": ["temperature", "dial"], "goal.track.temperature.to": "dial"}
    for dial, problems in (
        (25, []),
        (35, ["dial: 35 is no set point for temperature: its range and limits allow at most 30"]),
    ):
        inspection = Inspection(room_setup(RELAY | HOT | settings).stations[0].plant)
        for tick in range(4):
            inspection.on_report(Report(1, tick, 6e7, (20, dial), 0, np.nan if tick else None), tick * 6e7)
        assert [finding.text for finding in inspection.findings() if finding.is_problem] == problems


def test_the_simulator_sends_the_plants_own_readings_alone():
    setup = on_grid(prepare("thermal"))
    device = SimulatedDevice(setup.stations[0], setup.header, actuators_of(setup, None, {"Q1": 0, "Q2": 0}, {}))
    report = device.tick(0)
    for _ in range(30):
        device.firmware.receive(Command(report.power_up, report.tick, (100.0, 0.0), 1000), 0)
        report = device.tick(0)
    assert report.reward is None and len(report.signals) == 2 and report.signals[0] > 55 > 35 > report.signals[1]
