"""Continuous outputs: what is sent, what is learned, and what is refused."""

import io
import json
import math
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from support.c_policies import c_values
from support.commands import cli, refusal
from support.device_rigs import oven, supervisor_of

import rtpace
from rtpace.config.outputs import OutputRules
from rtpace.config.safety import suspended_by_stop
from rtpace.config.terms import differences, terms_of
from rtpace.core.samples import Chooser
from rtpace.core.snapshot import HeldPolicy
from rtpace.device.adapter import BadReportError, Command, Report, SafeCommand
from rtpace.device.inspection import Inspection
from rtpace.device.protocol import wire
from rtpace.device.protocol.firmware import OutputFirmware
from rtpace.journal.learner import JournalledLearner
from rtpace.journal.store.journal import Journal
from rtpace.logs.samples import Logs
from rtpace.policy.serve import answers

DECLARED = {"heat": OutputRules(0, 100, 0), "fan": OutputRules(0.1, 1.1, 0.3)}
SAFE, BLOWING = (0, 0.3), (0, 1.1)
OUTPUTS = {
    "device.actions": None,
    "device.safe_action": None,
    "device.outputs.heat": {"range": [0, 100], "safe": 0},
    "device.outputs.fan": {"range": [0.1, 1.1], "safe": 0.3},
    "device.limits.hot": {"of": "temperature", "above": 80, "action": {"fan": 1.1}, "rearm": False},
}
BOX = OUTPUTS | {"metric.lipschitz": None, "metric.radius": None, "learner.algorithm": "model"}
SLEW = {"device.outputs.heat.slew_per_s": 200, "device.outputs.fan.slew_per_s": 1}


class Loop:
    """Through the wire's bytes. `hardware` stands between the values that are sent and those that act."""

    def __init__(self, settings, wanted=None, hardware=lambda values: values, declared=DECLARED, **duty):
        self.setup, self.hardware = oven(settings), hardware
        self.now_us, self.samples, self.commands, self.acted = 0, [], [], []
        held = HeldPolicy(self.setup.header.epoch)
        if wanted is not None:
            held.policy = type("Constant", (), {"decide": lambda *_: wanted, "new_recall": lambda _: None})()
        self.supervisor = supervisor_of(self.setup, self._send, self.samples.append, held, **duty)
        self.firmware = OutputFirmware(1, declared, 0.1, 0)

    def tick(self, temperature=20.0):
        """Returns the values that are in force after the answer."""
        self.now_us += 100_000
        self.firmware.expire(self.now_us)
        report = self.firmware.report(self.now_us, (temperature,), 0.0)
        self.acted.append(report.action)
        self.supervisor.on_report(wire.decode_report(wire.encode_report(report), version=2))
        return self.firmware.action

    def _send(self, command):
        self.commands.append(command := wire.decode_command(wire.encode_command(command)))
        if isinstance(command, Command):
            command = command._replace(action=self.hardware(command.action))
        self.firmware.receive(command, self.now_us + 1000)

    @property
    def steps(self):
        return self.setup.header.layout.records(b"".join(self.samples))


def journalled(setup, samples):
    Path("run").mkdir()
    with Journal.create(Path("run"), setup.header) as journal:
        learner = JournalledLearner(journal, 0, writes_steps=True)
        learner.ingest(b"".join(samples))
        learner.publish()
        learner.commit()
    return "run"


@pytest.mark.parametrize(("settings", "wanted"), [(BOX, (50.0, 0.6)), (OUTPUTS, 4)], ids=["box", "grid"])
def test_the_policy_keeps_to_the_slew_and_limits_do_not(settings, wanted):
    declared = {"heat": OutputRules(0, 100, 0, 200), "fan": OutputRules(0.1, 1.1, 0.3, 1)}
    for device in (DECLARED, declared):
        loop = Loop(settings | SLEW, wanted, declared=device)
        expected = [(20, 0.4), (40, 0.5), (50, 0.6), BLOWING, SAFE]
        assert np.allclose([loop.tick(degrees) for degrees in (20, 20, 20, 90, 20)], expected)
    assert loop.supervisor.rig.slew_per_step == pytest.approx((20, 0.1))
    if settings is BOX:
        assert np.allclose(loop.steps["action_values"], expected[:3])
        assert loop.steps["chooser"].tolist() == [Chooser.SLEWED, Chooser.SLEWED, Chooser.POLICY]
    else:
        assert loop.steps["action"].tolist() == [4] * 3 and (loop.steps["chooser"] == Chooser.POLICY).all()
    assert suspended_by_stop(loop.setup.config) == ["limit hot (heat=0 fan=1.1 when temperature is above 80)"]


def test_rounded_values_are_learned_as_they_acted_and_verified_as_the_policys():
    loop = Loop(BOX, hardware=lambda values: (int(values[0] * 2.55) / 2.55, float(np.float32(values[1]))))
    for _ in range(31):
        loop.tick()
    loop.hardware = lambda values: (values[0] + (2 if values[0] < 50 else -2), values[1])
    loop.tick(), loop.tick()
    assert list(map(tuple, loop.steps["action_values"].tolist())) == loop.acted[1:]
    assert loop.steps["chooser"].tolist() == [Chooser.POLICY] * 31 + [Chooser.OTHER]
    assert rtpace.verify(journalled(loop.setup, loop.samples)).actions == 31
    Path("run").rename("sound")
    forged = loop.steps.copy()
    forged["chooser"] = Chooser.POLICY
    with pytest.raises(rtpace.RtpaceError, match="step 31 logged action"):
        rtpace.verify(journalled(loop.setup, [forged.tobytes()]))


def test_values_that_are_no_action_of_the_learner_make_no_step():
    wider = DECLARED | {"heat": OutputRules(0, 200, 0)}
    for settings, values in ((BOX, (150, 0.6)), (OUTPUTS, (30, 0.6))):
        loop = Loop(settings, hardware=lambda _, values=values: values, declared=wider)
        loop.tick(), loop.tick()
        assert not loop.samples and loop.supervisor.statistics.dropped["outputs outside the range or off the grid"] == 1


def test_pending_and_past_values_are_state_and_the_reward_gets_those_that_acted():
    paid = []
    settings = {
        "device.apply": "next",
        "device.derived.blew": {"kind": "past", "of": "fan"},
        "device.reward": lambda before, action, after: paid.append(action) or 0,
    }
    loop = Loop(BOX | SLEW | settings, (100.0, 1.1))
    for _ in range(4):
        loop.tick()
    assert loop.setup.header.spec.observations == ("temperature", "blew", "pending_heat", "pending_fan")
    assert np.allclose(loop.steps["obs"], [[20, 0.3, 0, 0.3], [20, 0.3, 20, 0.4]])
    assert np.allclose(loop.steps["action_values"], [[20, 0.4], [40, 0.5]])
    assert paid == [{"heat": 0, "fan": 0.3}, {"heat": 20, "fan": 0.4}]
    assert oven(OUTPUTS | settings).config.metric.discrete == []


def test_a_shadow_and_logs_give_the_same_steps():
    settings = BOX | {
        "device.derived.heated": {"kind": "past", "of": "heat"},
        "device.reward": lambda b, u, a: u["fan"] - 1,
    }
    setup, samples, commands = oven(settings), [], []
    watcher = supervisor_of(setup, commands.append, samples.append, shadow=True)
    values, foreign = [(7.5 * tick, 0.1 * tick + 0.1) for tick in range(6)], (OutputRules(0, 50, 9),) * 2
    reports = [Report(1, n, 1e5, (20.0 + n,), u, lag_us=1, outputs=foreign) for n, u in enumerate(values)]
    for report in reports:
        watcher.on_report(report)
    live = setup.header.layout.records(b"".join(samples))
    assert not commands and np.allclose(live["action_values"], values[1:])
    Path("capture.txt").write_bytes(b"".join(b"rig/device/0/obs %s\n" % wire.encode_report(one) for one in reports))
    rows = (f"{20 + n},{heat},{fan}\n" for n, (heat, fan) in enumerate([*values[1:], SAFE]))
    Path("series.csv").write_text("temperature,heat,fan\n" + "".join(rows))
    for source, first in (("capture.txt", 0), ("series.csv", 1), (journalled(setup, samples), 0)):
        logged = np.concatenate(list(Logs(setup, [source])))
        for name in ("obs", "action_values", "reward", "next_obs"):
            assert np.array_equal(logged[name], live[name][first:]), (source, name)


def test_missed_is_the_ticks_between_two_steps():
    loop = Loop(BOX | {"device.ranges.temperature": [0, 100]})
    for degrees in [20, 20, 20, *[math.nan] * 5, 20, 20]:
        loop.tick(degrees)
    loop.firmware.tick += 3
    loop.tick(), loop.tick()
    loop.firmware = OutputFirmware(2, DECLARED, 0.1, loop.now_us)
    loop.tick(), loop.tick(), loop.tick()
    assert loop.steps["missed"].tolist() == [0, 0, 6, 4, 1, 0]


@pytest.mark.parametrize(
    ("heat", "words"),
    [
        (OutputRules(0, 1, 0), "device.outputs.heat.range is [0, 100], beyond the device's [0, 1]"),
        (OutputRules(0, 100, 5), "device.outputs.heat.safe is 0, and the device's is 5"),
        (OutputRules(0, 100, 0, 5), "device.outputs.heat.slew_per_s is not given, and the device allows at most 5"),
        (OutputRules(-10, 255, 0), None),
    ],
)
def test_a_device_that_contradicts_the_file_is_named_and_kept_safe(heat, words):
    loop = Loop(BOX, declared={"heat": heat, "fan": OutputRules(*map(float, np.float32([0.1, 1.1, 0.3])))})
    inspection = Inspection(loop.supervisor.rig)
    for tick in range(1, 4):
        inspection.on_report(loop.firmware.report(tick * 100_000, (20,), 0), tick * 1e5)
    problems = [finding.text for finding in inspection.findings() if finding.is_problem]
    assert problems[:1] == ([words] if words else [])
    loop.now_us = 300_000
    loop.tick()
    assert (loop.commands == [SafeCommand()]) == (loop.supervisor.activity == "safe: other outputs") == bool(words)


V2 = {"v": 2, "boot": 1, "n": 0, "dt": 1e5, "obs": [90], "u": [0, 0.3], "out": [[0, 100, 0], [0.1, 1.1, 0.3]]}


@pytest.mark.parametrize(
    ("settings", "changes", "words"),
    [
        (BOX, {"v": 1, "a": 0}, "speaks version 1 and so has named actions: the file needs device.actions"),
        (
            {"device.limits.hot": {"of": "temperature", "above": 80, "action": "cool", "rearm": False}},
            {},
            "speaks version 2 and so has continuous outputs: the file needs device.outputs",
        ),
        (BOX, {"u": [0], "out": [[0, 100, 0]]}, '"u" has 1 numbers, and device.outputs 2'),
    ],
)
def test_a_device_of_another_kind_is_named_latches_and_is_stopped(settings, changes, words):
    commands = []
    supervisor, notes = supervisor_of(oven(settings), commands.append, None), []
    supervisor._monitor._note = lambda kind, detail: notes.append(detail)
    message = wire.Message("", json.dumps(V2 | changes).encode())
    try:
        supervisor.on_report(wire.OwnProtocol(supervisor.rig, "rig", 0).read(message, 0))
    except BadReportError as error:
        supervisor.on_bad_message(error)
    assert words in notes[0] and commands == [SafeCommand()] and supervisor.arbiter.latched == {"hot"}


@pytest.mark.parametrize("key", ["u", "out"])
def test_odd_values_are_a_bad_message(key):
    for odd in (None, 1, "1", {}, [], [None, 1], [1e31, 1], [True, 1], [[0, 1]] * 2, [[0, 1, None]] * 2, [[0, 1, 0]]):
        with pytest.raises(BadReportError, match=f'"{key}" must'):
            wire.decode_report(json.dumps(V2 | {key: odd}).encode(), version=2)
    longest = Command(2**53, 2**53, (-1.2345678901234567e-100,) * 4, 3 * 10**9, True, True, True)
    assert len(wire.encode_command(longest)) < 220


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (OUTPUTS | {"device.outputs.heat.safe": None}, "device.outputs.heat.safe is missing"),
        (OUTPUTS | {"device.outputs.heat.safe": 101}, r"heat.safe is 101, outside \[0, 100\]"),
        (OUTPUTS | {"device.outputs.heat.range": [0, 0]}, r"\[lowest, highest\]"),
        (OUTPUTS | {"device.outputs.heat.slew_per_s": 0}, "greater than 0"),
        (OUTPUTS | {"device.outputs.temperature": {"range": [0, 1], "safe": 0}}, "name of an observation"),
        (OUTPUTS | {f"device.outputs.{name}": {"range": [0, 1], "safe": 0} for name in "abc"}, "at most 4"),
        (OUTPUTS | {"device.safe_action": "off"}, "device.safe_action is for named actions"),
        (OUTPUTS | {"device.min_on_s.heat": 1}, "device.min_on_s is for named actions"),
        (OUTPUTS | {"device.limits.hot.action": "off"}, "must be a table of values"),
        (OUTPUTS | {"device.limits.hot.action": {"pump": 1}}, "names 'pump', which is not one of heat, fan"),
        (OUTPUTS | {"device.limits.hot.action": {"fan": 100}}, "action.fan is 100, outside"),
        (OUTPUTS | {"device.derived.did": {"kind": "past", "of": "action"}}, "not one of temperature, heat, fan"),
        ({"device.limits.hot": OUTPUTS["device.limits.hot"]}, "values need device.outputs"),
        ({"device.actions": None}, "device.actions is missing"),
        ({"device.action_values": {"off": 0, "heat": 1}}, "no value for cool"),
        ({"device.action_values": {"off": 0, "heat": 1, "cool": [1, 2]}}, "lists of one length"),
    ],
)
def test_wrong_settings_are_named(settings, cause):
    with pytest.raises(rtpace.InputError, match=cause):
        oven(settings)


def test_named_actions_take_values_and_outputs_are_terms():
    spec = oven({"device.action_values": {"cool": -40, "off": 0, "heat": 100}}).header.spec
    assert spec.action_values == ((0,), (100,), (-40,))
    assert "device.outputs" in differences(*(terms_of(oven(one).header) for one in (BOX, BOX | SLEW)))


def test_the_simulator_needs_safe_values_for_a_continuous_plant():
    plant = Path(__file__).parents[1] / "support/box_learner.py"
    Path("follow.toml").write_text(f'plant.class = "{plant}:Follow"')
    assert "heat needs a --safe-value from 10 to 20" in refusal("device", "follow.toml", "--safe-value", "valve=0")
    assert "names 'fan'" in refusal("device", "follow.toml", "--slew", "fan=1")
    assert "for a continuous action" in refusal("device", "pendulum", "--safe-value", "force=0")


class Oven(rtpace.Plant):
    observations, actions, action_range = ("temperature",), ("heat", "fan"), ((0, 0.1), (100, 1.1))
    episode_steps = 5

    def __init__(self):
        self.taken = []

    def reset(self, rng):
        return [20.0]

    def step(self, observation, action, rng):
        self.taken.append(tuple(action))
        return [(20.0, 90.0)[len(self.taken) == 3]], 0, False


@pytest.mark.slow
@pytest.mark.parametrize("settings", [BOX | SLEW, OUTPUTS | SLEW, OUTPUTS], ids=["box", "grid", "no slew"])
def test_the_live_policy_the_file_and_the_c_give_the_same_values(settings, compiled):
    settings = settings | {"device.ranges.temperature": [-20, 150], "fallback.action": [0, 0.1]}
    setup, samples, commands, rng = oven(settings), [], [], random.Random(0)
    watcher, grid = supervisor_of(setup, None, samples.append, shadow=True), setup.stations[0].plant.outputs.box.grid(3)
    for tick in range(110 if setup.header.spec.box else 1000):
        values = rng.choice(grid.values)
        watcher.on_report(Report(1, tick, 1e5, (rng.uniform(15, 25),), values, values[0] / 100, lag_us=1))
    rtpace.freeze(journalled(setup, samples), "oven.npz")
    assert "Limit hot: heat=0 fan=1.1 when" in cli("freeze", "oven.npz", "oven.c").err
    policy, library, seen = rtpace.load_policy("oven.npz"), compiled("oven.c"), Counter()
    live = supervisor_of(setup, commands.append, lambda sample: None, policy.held)
    has_slew = "device.outputs.fan.slew_per_s" in settings
    for tick in range(1000):
        if rng.random() < 0.5:
            live.on_holds(False, set()), policy.start(), library.oven_start()
        degrees = rng.choice([90, math.nan, 70]) if rng.random() < 0.2 else rng.uniform(17, 23)
        in_force = rng.uniform(0, 100), rng.uniform(0.1, 1.1)
        live.on_report(Report(1, tick, 1e5, (degrees,), in_force, 0.0))
        needs = {"outputs": np.array(in_force)} if has_slew else {}
        values = policy.decide([degrees], **needs)
        assert c_values(library.oven_decide, 2, np.array([degrees], float), **needs) == values
        assert values in (None, getattr(commands[-1], "action", SAFE))
        seen[kind := values if values in (None, SAFE, BLOWING) else "policy"] += 1
        assert kind != "policy" or not has_slew or (np.abs(np.subtract(values, in_force)) < [20.001, 0.1001]).all()
    assert len(seen) == 4 and min(seen.values()) > 20, seen

    requests = [{"observation": [95]}, {"observation": [20], "start": True, "outputs": [0, 1, 2]}]
    hot, bad = answers(rtpace.load_policy("oven.npz"), io.BytesIO("\n".join(map(json.dumps, requests)).encode()))
    assert hot == {"action": BLOWING, "values": BLOWING, "tripped": ["hot"], "latched": ["hot"]}
    assert bad["action"] == SAFE and "`outputs`" in bad["error"]

    rtpace.evaluate("oven.npz", plant=(plant := Oven()), episodes=1, settings={"fallback.action": [0, 0.1]})
    assert plant.taken[3:] == [BLOWING, SAFE]
    assert plant.taken[0] == rtpace.load_policy("oven.npz").decide([20], **{"outputs": SAFE} if has_slew else {})
