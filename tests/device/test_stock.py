"""Stock sensors and outputs, against the makers' stand-ins."""

import contextlib
import itertools
import math
import random
from datetime import UTC, datetime
from pathlib import Path

import pytest
from support.commands import run, started
from support.log_files import read, steps, table, write
from support.stock_world import EXPIRY_S, MAX_AGE_S, PERIOD_S, PLUGS, World, trial

import rtpace
from rtpace.config.safety import check_may_command
from rtpace.config.schema.device import SensorEntry
from rtpace.config.setup import prepare
from rtpace.core.errors import InputError
from rtpace.device.adapter import BadReportError, Command, Message
from rtpace.device.check import Check
from rtpace.device.inspection import Inspection
from rtpace.device.stock.adapter import StockDevices
from rtpace.device.stock.findings import findings
from rtpace.device.stock.sensor import Sensor
from rtpace.device.supervision.history import Dwell
from rtpace.journal.learner import JournalledLearner
from rtpace.journal.store.journal import Journal

FILE = """
[run]
rate_hz = 0.005

[goal]
track.temperature = { to = 20 }

[device]
sensors.temperature = { topic = "zigbee2mqtt/hall", field = "temperature", max_age_s = 3900 }
outputs.heater = { kind = "tasmota", topic = "plug" }
limits.warm = { of = "temperature", above = 26, rearm = true }
"""
HALL, HEATER = "zigbee2mqtt/hall", "device.outputs.heater"
WORDS = {"protected_by": "a cut-out"}


def setup_of(settings=None):
    return prepare(write("room.toml", FILE), settings)


def rig_of(settings=None):
    return setup_of(settings).stations[0].plant


def heating(kind="tasmota", **more):
    """Ten seconds into a period, past any trial of the timer."""
    world = World(kind, "esphome", **more).run(2 * PERIOD_S + 10)
    assert world.plug.is_on
    return world


class Bench:
    """The adapter alone, with a generic output that has obeyed a command."""

    def __init__(self, output, value, said, settings=()):
        self.rig = rig_of({HEATER: {"kind": "generic", "topic": "out", **WORDS, **output}, **dict(settings)})
        self.devices, self.now_ns = StockDevices(self.rig), 0
        self.hear(HALL, b'{"temperature":21}')
        self.hear("out", said)
        self.command(value)
        self.hear("out", said)

    def hear(self, *message):
        self.now_ns += 10**8
        with contextlib.suppress(BadReportError):
            self.devices.read(Message(*message), self.now_ns)
        return [payload for _, payload in self.devices.errands()]

    def command(self, value):
        return [payload for _, payload in self.devices.write(Command(0, 1, (value,), 1000))]


@pytest.mark.slow
def test_nothing_false_comes_of_mishaps_and_the_output_outlives_no_controller():
    assert sum(map(trial, range(60))) > 400


@pytest.mark.parametrize("kind", PLUGS)
def test_a_limit_acts_at_once_and_no_button_overrules_it(kind):
    world = heating(kind)
    world.thermometer.celsius = 26.5
    assert not world.run(6).plug.is_on and world.present.tripped == ["warm"]
    world.press()
    assert not world.run(1).plug.is_on


@pytest.mark.parametrize(("kind", "wish"), list(itertools.product(PLUGS, (0, 1))))
def test_a_press_stands_for_the_expiry_is_learned_and_has_a_timer(kind, wish):
    world = heating(kind)
    world.wish = wish
    known = len(world.run(PERIOD_S + 20).samples)
    world.press()
    assert world.run(EXPIRY_S).plug.is_on != wish and world.present.why == "heater was set by hand"
    assert len(world.levels) == len({time_s for time_s, _ in world.levels}) and world.levels[-1][0] < world.now_s - 170
    assert world.steps["action"][known:].tolist() == [1 - wish] * 2  # and the period of the press is dropped
    assert world.run(PERIOD_S).plug.is_on == wish
    world.press()
    world.run(1).is_dead = True
    assert not world.run(EXPIRY_S).plug.is_on


@pytest.mark.parametrize("kind", ["tasmota", "shelly", "zigbee2mqtt"])
def test_a_plug_stays_off_after_a_power_cut_and_is_armed_again_after_a_reset(kind):
    world = heating(kind)
    world.plug.reboot(world.now_s)
    assert not world.plug.is_on
    fresh = type(world.plug)(PLUGS[kind])
    vars(world.plug).update(pulse_time=0, power_on_state=3, power_on_behavior="previous")
    world.plug.config = getattr(fresh, "config", None)
    world.reboot()
    assert world.run(EXPIRY_S + 2 * PERIOD_S).plug.is_on
    world.is_dead = True
    world.plug.reboot(world.now_s)
    assert not world.plug.is_on


def test_a_plug_that_cannot_be_armed_is_never_switched_on():
    world = World()
    world.plug._pulse_time = lambda *_, **__: world.plug._answer({"Command": "Unknown"})
    assert world.run(5 * PERIOD_S).levels == [(0, 0)] and not world.samples
    assert "output not armed: device 0: heater: its off-timer did not read back" in world.notes[-1]


def test_a_zigbee_plug_that_ignores_its_timer_is_given_up():
    world = World("zigbee2mqtt", "esphome")
    world.plug.has_timer = False
    levels = world.run(10 * PERIOD_S).levels
    assert len(levels) == 7 and all(off[0] - on[0] < 7 for on, off in zip(levels[1::2], levels[2::2], strict=True))
    assert "does not turn off by its timer" in world.notes[-1]


@pytest.mark.parametrize("kind", PLUGS)
def test_a_frozen_plug_is_named_within_two_periods(kind):
    world = heating(kind)
    world.frozen.add(world.plug)
    world.wish = 0
    assert not world.present.is_silent and world.run(2 * PERIOD_S).present.is_silent
    assert "no answer: device 0: heater: no state came on " in world.notes[-1] and PLUGS[kind] in world.notes[-1]


def test_a_lost_report_spoils_its_period_and_a_chatty_plug_is_still_learned_from():
    world = heating("zigbee2mqtt")
    known = len(world.run(20).samples)
    world.plug.press(world.now_s)
    world.run(5).press()
    assert len(world.run(PERIOD_S).samples) == known
    world.plug.report_every_s = 20
    assert len(world.run(5 * PERIOD_S).samples) == known + 5


def test_a_stale_reading_turns_the_output_off_at_once():
    world = heating()
    world.frozen.add(world.thermometer)
    heard_s = max(time_s for time_s, one in world.carried if one.topic.endswith("temperature/state"))
    assert world.run(heard_s + MAX_AGE_S - 1 - world.now_s).plug.is_on and not world.run(7).plug.is_on
    assert "nothing new on hall/sensor/temperature/state for over 150 s" in world.present.why


def test_a_reading_ages_while_the_computer_sleeps():
    world = heating()
    world.frozen.add(world.thermometer)
    before_s = world.devices.slept_s()
    world.devices.slept_s = lambda: before_s + MAX_AGE_S
    assert not world.run(6).plug.is_on and "nothing new on hall/sensor" in world.present.why


@pytest.mark.parametrize("news", ["homeassistant/status", "zigbee2mqtt/bridge/state"])
def test_what_zigbee2mqtt_repeats_for_home_assistant_is_not_live(news):
    sensor, said = StockDevices(rig_of()).sensors[0], b'{"temperature":17}'
    assert news in sensor.topics

    def heard_s(time_s, *message):
        sensor.hear(Message(*message), time_s * 10**9, time_s * 10**9)
        return sensor.heard_ns / 1e9

    heard_s(1, HALL, said), heard_s(100, news, b"online")
    assert news.startswith("home") or heard_s(101, HALL, said) == 1
    assert [heard_s(130, HALL, said), heard_s(131, HALL, b'{"temperature":18}')] == [1, 131]
    assert heard_s(200, HALL, b'{"temperature":18}') == 200


@pytest.mark.parametrize(
    ("output", "value", "said", "other", "odd"),
    [
        ({}, 0.0, b"OFF", b"ON", b"-1"),
        ({}, 0.0, b"OFF", b"ON", b"0.5"),
        ({"range": [0, 60]}, 20.0, b"20", b"45", b"255"),
    ],
)
def test_a_generic_output_is_set_by_hand_only_to_what_it_may_be_told(output, value, said, other, odd):
    bench = Bench(output, value, said)
    assert bench.hear("out", other) == [] and bench.command(value) == [other]
    bench = Bench(output, value, said)
    assert bench.hear("out", odd) == bench.command(value) == [said]


def test_a_generic_output_is_doubted_after_a_break_in_our_link():
    bench = Bench({}, 0.0, b"OFF")
    with pytest.raises(BadReportError, match="'ON' on out"):
        bench.devices.read(Message("out", b"ON", retained=True), bench.now_ns)


def test_no_button_overrules_the_fallback_near_a_limit():
    bench = Bench({}, 0.0, b"OFF", {"fallback.action": 0, "fallback.limits.temperature": {"high": 25, "margin": 2}})
    bench.hear("out", b"ON"), bench.hear(HALL, b'{"temperature":24}')
    assert bench.command(0.0) == [b"OFF"]


def test_a_rival_controller_does_not_make_the_relay_chatter():
    world = heating()
    world.stop(9 * PERIOD_S)
    for _ in range(4 * PERIOD_S):
        world.run(0.25)
        if not world.plug.is_on:
            world.press()
    assert 6 < sum(not level for _, level in world.levels) < 30
    assert any("does not obey" in note for note in world.notes)


def test_a_press_does_not_pass_for_a_zigbee_timer():
    world = World("zigbee2mqtt", "esphome", min_on_s=100)
    world.plug.has_timer = False
    while not world.run(1).plug.is_on:
        pass
    world.run(70).press()
    assert "does not turn off by its timer" in world.run(20 * PERIOD_S).present.why


@pytest.mark.slow
def test_a_run_is_frozen_with_its_limit():
    world, celsius = World("tasmota", "esphome"), 20.0
    world.wish = lambda: world.rng.randrange(2)
    for _ in range(150):
        world.thermometer.celsius = celsius = celsius + 0.2 * (16 + 8 * world.plug.is_on - celsius)
        world.run(PERIOD_S)
    Path("run").mkdir()
    with Journal.create(Path("run"), world.setup.header) as journal:
        learner = JournalledLearner(journal, 0, writes_steps=True)
        learner.ingest(b"".join(world.samples))
        learner.publish()
        learner.commit()
    rtpace.freeze("run", "room.npz"), rtpace.freeze("room.npz", "room.c")
    assert [rtpace.load_policy("room.npz").decide([celsius]) for celsius in (17.0, 23.0)] == [(1.0,), (0.0,)]
    policy = rtpace.load_policy("room.npz")
    assert policy.decide([27.0]) == (0.0,) and policy.arbiter.tripped


def test_minimum_times_hold_for_a_switch():
    world = World("shelly", "esphome", min_on_s=150, min_off_s=270)
    world.wish = lambda: 1 - world.plug.is_on
    spans = [(after[0] - before[0], before[1]) for before, after in itertools.pairwise(world.run(2000).levels)]
    assert len(spans) > 4 and all(span_s >= (150 if level else 270) for span_s, level in spans)


def test_several_outputs_have_their_own_times_and_commands():
    valve = {"kind": "zigbee2mqtt", "topic": "z/valve", "channel": "position", "range": [0, 200], **WORDS}
    fan = {"kind": "generic", "topic": "fan/state", "command_topic": "fan/do", "min_off_s": 300, **WORDS}
    flap = {"kind": "esphome", "topic": "node", "channel": "number/flap", "range": [-1, 1], **WORDS}
    rig = rig_of({"device.outputs.valve": valve, "device.outputs.fan": fan, "device.outputs.flap": flap})
    dwell = Dwell(rig)
    dwell.note((0.0, 0.0, 0.0, -1.0))
    allowed = list(itertools.compress(rig.outputs.grid, dwell.allowed()))
    assert allowed == list(itertools.product((0, 1), (0, 100, 200), (0,), (-1, 0, 1)))
    sent = set(StockDevices(rig).write(Command(0, 1, (1.0, 100.0, 1.0, 0.5), 1000)))
    assert sent > {("z/valve/set", b'{"position":100}'), ("fan/do", b"ON"), ("node/number/flap/command", b"0.5")}
    assert ("cmnd/plug/POWER", b"OFF") in sent and ("cmnd/plug/PulseTime1", b"700") in sent


@pytest.mark.parametrize(
    ("messages", "words"),
    [
        ([(HALL, b'{"humidity":40}')], """no "temperature" in '{"humidity":40}' on zigbee2mqtt/hall"""),
        ([(HALL, b"21.5")], "'21.5' on zigbee2mqtt/hall, which is no JSON object"),
        ([(HALL, b'{"temperature":"warm"}')], """not a number: heard '{"temperature":"warm"}' on zigbee2mqtt/hall"""),
        ([(HALL, b'{"temperature":21}'), (HALL, b'{"temperature":nan}')], "sensor unavailable"),
        ([(HALL, b"[" * 60_000)], "missing field"),
        ([(HALL, b'{"temperature":21}', True)], "not known yet: heard only"),
        ([("zigbee2mqtt/bridge/state", b"online"), (HALL, b'{"temperature":21}')], "retained or cached"),
        ([(HALL, b'{"temperature":21}'), ("zigbee2mqtt/bridge/state", b'{"state":"offline"}')], "device offline"),
        ([(HALL, b'{"temperature":27}')], "beyond limit warm"),
        ([], "nothing was heard on stat/plug/RESULT"),
        ([("tele/plug/LWT", b"Online", True)], "it is online"),
    ],
)
def test_check_says_what_was_heard(messages, words):
    devices = StockDevices(rig := rig_of())
    for message in messages:
        try:
            devices.read(Message(*message), 0)
        except BadReportError as error:
            assert "plug" in str(error)
    assert words in "\n".join(one.text for each in findings(devices, rig, 0, 50).values() for one in each)


def test_check_answers_within_a_minute_at_a_slow_rate():
    assert Check(setup_of({"run.broker": "mqtt://127.0.0.1"})).enough_s < 60
    assert [Inspection(rig_of()).findings(seconds)[0].is_problem for seconds in (50, 500)] == [False, True]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"device.sensors.temperature.topic": "z/+/x"}, "'z/+/x' has a wildcard"),
        ({f"{HEATER}.topic": "#"}, "'#' has a wildcard"),
        ({f"{HEATER}.topic": "a\0"}, "cannot be printed"),
        ({f"{HEATER}.kind": "generic"}, "heater.protected_by = "),
        ({f"{HEATER}.kind": "zigbee2mqtt", f"{HEATER}.range": [0, 100]}, "can arm no off-timer"),
        ({f"{HEATER}.kind": "zigbee2mqtt", "device.expiry_s": 7000}, "at most 6,553 s"),
        ({f"{HEATER}.kind": "esphome"}, "heater.channel is missing"),
        ({f"{HEATER}.channel": "a/#"}, "heater.channel"),
        ({f"{HEATER}.safe": 1}, "safe must be 0"),
        ({f"{HEATER}.range": [0, 255]}, "for a dimmer"),
        ({"device.limits.warm.action": {"heater": 0.5}}, "a switch takes 0 or 1"),
        ({"device.outputs.twin": {"kind": "tasmota", "topic": "plug"}}, "same topic and channel"),
        ({"device.outputs.twin": {"kind": "tasmota", "topic": "plug", "channel": 1}}, "same topic and channel"),
        ({HEATER: {"kind": "zigbee2mqtt", "topic": "z/a", "channel": "level", "range": [0.1, 0.9]}}, "whole numbers"),
        ({"device.sensors.temperature.scale": 0}, "scale must not be 0"),
        ({"device.observations": ["other"]}, "leave out device.observations"),
        ({"run.plants": 2}, "one plant"),
    ],
)
def test_a_mistake_in_the_file_is_named(settings, words):
    with pytest.raises(InputError) as refusal:
        check_may_command(setup_of(settings).config)
    assert words in str(refusal.value)


def test_a_sensor_is_sampled_as_an_event_log_is():
    rng, rows = random.Random(1), [(0, "temperature", "20")]
    for period in sorted(rng.sample(range(200), 70)):
        rows.append((200 * period + 100, "temperature", rng.choice(["unavailable", *map(str, range(150, 160))])))
    rows += [(200 * period, "action", period % 2) for period in range(201)]
    log = write("log.csv", "time,signal,value\n" + "".join(f"{t},{name},{value}\n" for t, name, value in sorted(rows)))
    records, _ = read(log, write("room.toml", FILE), {"log.max_age_s": 600, "device.limits.warm.above": 999})

    sensor, ticks = Sensor("temperature", SensorEntry(topic="t", max_age_s=600), 200), []
    changes = {time_s: value for time_s, name, value in rows if name == "temperature"}
    for time_s in range(0, 200 * 201, 25):
        if time_s in changes:
            sensor.hear(Message("t", changes[time_s].encode()), time_s * 10**9, time_s * 10**9)
        if time_s % 200 == 25:
            ticks.append(sensor.value(time_s * 10**9))
    expected = [pair for pair in itertools.pairwise(ticks) if not math.isnan(sum(pair))]
    assert 50 < len(expected) < 170
    assert list(zip(records["obs"][:, 0], records["next_obs"][:, 0], strict=True)) == expected


def test_a_capture_with_times_gives_the_steps_of_the_run():
    world = World("tasmota", "esphome")
    world.wish = lambda: world.rng.randrange(2)
    lines = [
        f"{1.8e9 + time_s:.9f} {one.retained:d} {one.topic} {one.payload.decode()}\n"
        for time_s, one in world.run(20 * PERIOD_S).carried
    ]
    sensor = {"topic": "hall/sensor/temperature/state"}
    settings = {"run.rate_hz": 1 / PERIOD_S, "device.sensors.temperature": sensor}
    records, _ = read(write("capture.txt", "".join(lines)), write("room.toml", FILE), settings)
    assert len(records) >= 18 and records["action"].tolist() == world.steps["action"].tolist()[: len(records)]
    stamped = "".join(
        f"{datetime.fromtimestamp(float(time_s), UTC).isoformat()} {message}"
        for time_s, _, message in (line.split(" ", 2) for line in lines)
    )
    assert steps(write("iso.txt", stamped), "room.toml", settings) == table(records)
    with pytest.raises(InputError, match="no times"):
        read(write("bare.txt", "".join(line.split(" ", 2)[2] for line in lines)), "room.toml", settings)


@pytest.mark.slow
def test_the_short_file_controls_a_room_through_a_broker(mosquitto):
    Path("room.toml").write_text(FILE.replace(HALL, "zigbee2mqtt-demo/demo_room").replace('"plug"', '"demo_plug"'))
    options = ("--rate", 5, "--broker", mosquitto.url)
    forgiving = ("--set", "device.period_tolerance=0.5", "--set", "device.max_lag=0.5", "--no-tce")
    with started("device", "room", "--as", "tasmota,zigbee2mqtt", *options):
        result = run("room.toml", *options, *forgiving, "--steps", 10)
    assert result.summary["steps"] == 10 and result.summary["device"]["0"]["commands"] >= 10
