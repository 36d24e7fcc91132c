"""The stand-ins keep the quirks that the makers document. An adapter must pass against those."""

import json

import pytest

from rtpace.device.adapter import Message
from rtpace.device.standins.esphome import EspHome
from rtpace.device.standins.shelly import Shelly
from rtpace.device.standins.tasmota import Tasmota
from rtpace.device.standins.zigbee2mqtt import Zigbee2Mqtt


def tell(device, topic, payload, now_s=0):
    text = payload if isinstance(payload, str) else json.dumps(payload)
    return {one.topic: one.payload.decode() for one in device.receive(Message(topic, text.encode()), now_s)}


def level_at(device, now_s):
    device.advance(now_s)
    return device.level


def test_each_on_restarts_tasmotas_pulse_and_a_query_does_not():
    plug = Tasmota("plug")
    answer = tell(plug, "cmnd/plug/PulseTime1", "130")
    assert answer == {"stat/plug/RESULT": '{"PulseTime1":{"Set":130,"Remaining":130}}'}
    for text, now_s in (("ON", 0), ("1", 20), ("", 40)):
        answer = tell(plug, "cmnd/plug/POWER", text, now_s)
        assert answer == {"stat/plug/RESULT": '{"POWER":"ON"}', "stat/plug/POWER": "ON"}
    assert (level_at(plug, 49.9), level_at(plug, 50)) == (1, 0)


@pytest.mark.parametrize(("state", "is_power_cut", "level"), [(3, True, 1), (0, True, 0), (0, False, 1)])
def test_tasmotas_power_on_state_counts_only_after_a_power_cut(state, is_power_cut, level):
    plug = Tasmota("plug")
    tell(plug, "cmnd/plug/Backlog", f"PowerOnState {state}; PulseTime 100; Power on")
    plug.reboot(8, is_power_cut)
    assert (level_at(plug, 17), level_at(plug, 18)) == (level, 0)


def test_shelly_answers_with_its_previous_state_and_flips_back_either_way():
    plug = Shelly("plug")
    request = {"id": 7, "src": "me", "method": "Switch.Set", "params": {"id": 0, "on": False, "toggle_after": 30}}
    plug.press(0)
    answers = tell(plug, "plug/rpc", request)
    assert json.loads(answers["me/rpc"]) == {"id": 7, "src": "plug", "dst": "me", "result": {"was_on": True}}
    assert list(answers) == ["plug/events/rpc", "me/rpc"]
    assert (level_at(plug, 29), level_at(plug, 30)) == (0, 1)
    assert "error" in json.loads(tell(plug, "plug/rpc", request | {"params": {"id": 1, "on": True}}, 30)["me/rpc"])


def test_a_zigbee_timer_has_no_echo_is_never_shortened_and_is_lost_with_the_power():
    plug = Zigbee2Mqtt("z/plug")
    assert tell(plug, "z/plug/set", {"state": "ON", "on_time": 300})
    assert not tell(plug, "z/plug/set", {"state": "ON", "on_time": 10})
    assert (level_at(plug, 299), level_at(plug, 300)) == (1, 0)
    tell(plug, "z/plug/set", {"state": "ON", "on_time": 10}, 300)
    plug.reboot(301)
    assert level_at(plug, 9999) == 1


def test_a_zigbee_thermometer_reports_a_change_and_the_bridge_repeats_its_cache():
    sensor, heard = Zigbee2Mqtt("z/hall", None, has_thermometer=True), []
    for now_s, sensor.celsius in ((0, 20.0), (60, 20.9), (120, 21.0), (180, 21.5)):
        heard += sensor.advance(now_s)
    heard += [*sensor.tell_battery(200), sensor.connect(300)[-1], *sensor.advance(3720)]
    assert [json.loads(one.payload)["temperature"] for one in heard] == [20, 21, 21, 21, 21.5]


def test_esphome_retains_its_state_and_does_not_answer_a_repeat():
    plug, on = EspHome("plug"), Message("plug/switch/relay/command", b"ON")
    assert plug.receive(on, 0) == [Message("plug/switch/relay/state", b"ON", True)]
    assert (plug.receive(on, 1), level_at(plug, 9999)) == ([], 1)


@pytest.mark.parametrize(
    ("maker", "topic", "payload"),
    [
        (Tasmota, "cmnd/z/a/Dimmer", "40"),
        (Shelly, "z/a/rpc", {"method": "Light.Set", "params": {"id": 0, "on": True, "brightness": 40}}),
        (Zigbee2Mqtt, "z/a/set", {"state": "ON", "brightness": 102}),
        (EspHome, "z/a/light/relay/command", {"state": "ON", "brightness": 102}),
    ],
)
def test_a_dimmer_takes_its_makers_scale_and_outlives_nonsense(maker, topic, payload):
    dimmer = maker("z/a", "dimmer")
    for nonsense in ("", "{", "[]", '{"state":[],"brightness":{},"params":3,"src":"#"}', "-1"):
        tell(dimmer, topic, nonsense)
    assert dimmer.level == 0
    tell(dimmer, topic, payload)
    assert dimmer.level == pytest.approx(0.4, abs=0.005)
