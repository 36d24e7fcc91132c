"""`rtpace discover` reads what devices say of themselves, and trusts none of it."""

import json
import tomllib

import pytest
from support.commands import cli, started, steps_of, succeed, wait_until

from rtpace.core.errors import InputError
from rtpace.device.discovery import listening
from rtpace.device.discovery.descriptions import field_of, found_in
from rtpace.device.discovery.starting_file import chosen, starting_text, write_starting_file
from rtpace.device.standins.esphome import EspHome
from rtpace.device.standins.home import MAKERS, Home
from rtpace.device.standins.tasmota import Tasmota
from rtpace.device.standins.zigbee2mqtt import Zigbee2Mqtt
from rtpace.sim.room import Room

LINK = {"broker": "mqtt://127.0.0.1:1883", "mqtt": {}}


def retained_by(*devices):
    return {one.topic: one.payload for device in devices for one in device.connect(0) if one.retained}


def described(topic, config):
    return found_in({f"homeassistant/{topic}/config": json.dumps(config).encode()})


def text_for(found, goal=None, protected_by=None):
    return starting_text(chosen(found, "sensor", None), chosen(found, "output", None), goal, protected_by, LINK)


@pytest.mark.parametrize("maker", MAKERS)
def test_each_makers_pair_gives_a_short_file_that_a_run_takes(maker, tmp_path):
    home = Home(Room(), maker, maker, seed=0)
    text = text_for(found_in(retained_by(home.plug, home.thermometer)), protected_by="its script")
    write_starting_file(tmp_path / "home.toml", text)
    device = tomllib.loads(text)["device"]
    sensor, heater = device["sensors"]["temperature"], device["outputs"]["heater"]
    assert len(text.splitlines()) <= 10 and (heater["kind"], heater["topic"]) == (maker, home.plug.topic)
    home.thermometer.celsius = 17.3
    value = json.loads({one.topic: one.payload for one in home.thermometer.advance(9999)}[sensor["topic"]])
    for key in filter(None, sensor.get("field", "").split(".")):
        value = value[key]
    assert value == 17.3 and sensor["max_age_s"] > home.thermometer.report_every_s
    with pytest.raises(InputError, match="exists"):
        write_starting_file(tmp_path / "home.toml", text.replace("20", "21"))
    assert (tmp_path / "home.toml").read_text() == text


@pytest.mark.parametrize("dimmer", [Tasmota("a", "dimmer"), Zigbee2Mqtt("z/a", "dimmer"), EspHome("a", "dimmer")])
def test_a_dimmer_is_in_per_cent(dimmer):
    (found,) = found_in(retained_by(dimmer))
    assert (found.settings["topic"], found.settings["range"]) == (dimmer.topic, [0, 100])


def test_a_device_message_with_abbreviations_and_a_base_topic():
    parts = {
        "a": {"p": "sensor", "name": "Wet", "unit_of_meas": "%", "val_tpl": "{{value_json.a['b c']}}", "exp_aft": 90},
        "b": {"p": "sensor", "name": "Signal", "unit_of_meas": "dB", "ent_cat": "diagnostic"},
        "c": {"p": "number", "cmd_t": "~/number/c/command", "stat_t": "~/number/c/state", "min": 0},
        "d": {"p": "switch", "name": "Fan", "cmd_t": "~/fan"},
        "e": {"p": "switch", "name": "Odd", "cmd_t": "~/odd", "pl_on": "OFF", "pl_off": "ON"},
    }
    config = {"dev": {"name": "Küche"}, "~": "k", "stat_t": "~/all", "avty": [{"t": "up/~"}], "cmps": parts}
    assert {one.name: one.settings for one in described("device/k", config)} == {
        "kuche": {"kind": "esphome", "topic": "k", "channel": "number/c", "range": [0, 100]},
        "kuche_fan": {"kind": "generic", "topic": "k/all", "command_topic": "k/fan"},
        "kuche_odd": {},
        "kuche_wet": {"topic": "k/all", "field": "a.b c", "max_age_s": 90, "availability": "up/k"},
    }


@pytest.mark.parametrize(
    ("template", "field"),
    [
        ("{{ value }}", ""),
        ('{{ value_json["a"].b | float(0) | round(1) }}', "a.b"),
        ("{{ value_json.a / 10 }}", None),
        ("{{ value_json['a.b'] }}", None),
        ("{{ value_json.a.upper() }}", None),
        ("{{ value_json.a }}{{ 7 * 7 }}", None),
    ],
)
def test_only_a_plain_template_is_understood(template, field):
    (found,) = described("sensor/a", {"stat_t": "a", "unit_of_meas": "°C", "val_tpl": template})
    assert field_of(template) == field and (field is None) == ("not understood" in str(found.problem))


def test_text_from_the_network_stays_text():
    topic = 'a" }\\ é 🔥 [plant] class = "x'
    sensor = described("sensor/a", {"stat_t": topic, "unit_of_meas": "°C", "name": "\x1b[2J a\nb"})
    tree = tomllib.loads(text_for(sensor + found_in(retained_by(Tasmota("plug")))))
    assert sensor[0].name == "2j_a_b" and tree["device"]["sensors"]["temperature"]["topic"] == topic
    for bad in ("a\nb", "a/#", "\ud800", "a" * 201, "", 7):
        assert described("sensor/a", {"stat_t": bad, "unit_of_meas": "°C"})[0].problem


def test_a_value_of_any_type_in_any_place_is_borne():
    devices = Tasmota("a", "dimmer"), Zigbee2Mqtt("z/b", "dimmer", True), EspHome("c", "switch", True)
    messages = retained_by(*devices)
    for topic in (topic for topic in messages if topic.endswith(("config", "sensors"))):
        config = json.loads(messages[topic])
        spoiled = [json.dumps(config | {key: odd}).encode() for key in config for odd in (None, 7, [[]], {"t": {}})]
        for payload in (*spoiled, b"[" * 100_000, b"\xff", b"3"):
            assert len(found_in(messages | {topic: payload})) >= 4  # of 5


def test_nothing_is_guessed_that_could_do_harm():
    wet = described("sensor/wet", {"stat_t": "wet", "unit_of_meas": "%"})
    plugs = found_in(retained_by(Tasmota("heater"), Tasmota("freezer")))
    assert chosen(plugs, "output", None) is None and chosen(plugs, "output", "heater").settings["topic"] == "heater"
    with pytest.raises(InputError, match="--limit"):
        text_for(wet + plugs[:1])
    with pytest.raises(InputError, match="--protected-by"):
        text_for(wet + found_in(retained_by(EspHome("plug"))), (50.0, 30.0))
    limits = tomllib.loads(text_for(wet + plugs[:1], (50.0, 30.0)))["device"]["limits"]
    assert limits == {"too_low": {"of": "reading", "below": 30, "rearm": True}}


@pytest.mark.parametrize(("base", "watched"), [("z2m", "bridge/state"), ("zigbee2mqtt", "hall/availability")])
def test_the_starts_of_a_bridge_with_any_base_topic_are_seen(base, watched):
    thermometer = Zigbee2Mqtt(f"{base}/hall", None, has_thermometer=True)
    thermometer.tells_availability = True
    assert found_in(retained_by(thermometer))[0].settings["availability"] == f"{base}/{watched}"


def test_what_is_kept_is_bounded():
    heard = listening.Heard()
    heard.take("large", bytes(listening.MAX_MESSAGE_BYTES), True)
    for number in range(listening.MAX_MESSAGES + 1):
        heard.take(str(number), b"{}", True)
    heard.take("0", b"", True)
    assert (len(heard.messages), heard.left_out) == (listening.MAX_MESSAGES - 1, 2)


@pytest.mark.slow
def test_from_discover_to_control(mosquitto):
    options = "--broker", mosquitto.url
    with started("device", "room", "--as", "tasmota,zigbee2mqtt", "--rate", 4, *options) as room:
        wait_until(lambda: "Wrote home.toml" in cli("discover", "--seconds", 0.2, *options).out)
        succeed("run", "home.toml", "--rate", 4, "--steps", 8, "--no-tce", "--out", "run")
        room.terminate()
        assert room.wait() == 0
    steps = steps_of("run")
    assert 1 in steps["action"] and (steps["next_obs_2"] == steps["action"]).all()  # as the plug reported it
    assert (steps["obs_1"] == 20).all()
    assert cli("discover", "--seconds", 0.1, *options).status == 1  # it has taken its descriptions back
