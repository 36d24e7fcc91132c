"""A controller as Home Assistant sees it, through the shipped ACL."""

import asyncio
import json
import re
from pathlib import Path

import pytest
from support.commands import PATIENCE_S, refusal
from support.secure_broker import link_as, password_of, secure

from rtpace.config.setup import prepare
from rtpace.runtime.operator.home_assistant import HomeAssistant
from rtpace.runtime.plants.holds import MAX_HOLDS, PAUSE, STOP, Holds, encode_holds
from rtpace.transport.topics import Topics
from rtpace.transport.wire import BadMessageError

ROOM = """
plant.name = "rig"
run.rate_hz = 0.01
mqtt.home_assistant = true
goal.track.air = { to = 20, range = [15, 25] }
fallback.pid.power = { of = "air", gain = 10, integral_s = 1000 }

[device]
observations = ["air"]
outputs.power = { range = [0, 100], safe = 0 }
limits.hot = { of = "air", above = 30, rearm = false }
"""


def configs_of(text, prefix="rtpace/rig"):
    Path("room.toml").write_text(text)
    home, sent = HomeAssistant(prepare("room.toml"), Topics(prefix)), {}
    home.announce()
    home.flush(sent.__setitem__)
    return home, {topic: json.loads(payload) for topic, payload in sent.items() if topic.endswith("/config")}


def test_names_stay_out_of_ids_and_templates_and_stay_apart():
    names = ["{{ ü/#' }}", "{{ ö/+' }}"]
    text = ROOM.partition("goal")[0] + "".join(f'goal.track."{name}".to = 20\n' for name in names)
    text += f"[device]\nobservations = {json.dumps(names)}\noutputs.power = {{ range = [0, 1], safe = 0 }}"
    home, configs = configs_of(text)
    assert not configs.keys() & configs_of(text, "rtpace.rig")[1].keys()
    numbers = [config for topic, config in configs.items() if "/number/" in topic]
    assert [config["name"] for config in numbers] == [f"{name} set point" for name in names]
    for topic, config in configs.items():
        assert re.fullmatch(r"homeassistant/\w+/rtpace/[\w-]+/config", topic, re.ASCII)
        assert config.get("value_template", "{{").count("{{") == 1
    key = numbers[1]["command_topic"].rpartition("/")[2]
    assert home.order_in(key, b"-3.5").set_points.root == {names[1]: -3.5}
    for entity, payload in ((key, b"nan"), (key, b"\xff"), (key, b""), ("run", b""), ("start", b"PRESS")):
        with pytest.raises(BadMessageError):
            home.order_in(entity, payload)


def test_it_needs_one_controller_for_all_plants():
    Path("room.toml").write_text(ROOM)
    assert "leave out --only" in refusal("controller", "room.toml", "--plants", 2, "--only", 0)


def test_no_number_of_pauses_pushes_a_stop_out():
    pauses = Holds({f"b{count}": PAUSE for count in range(2 * MAX_HOLDS)})
    assert STOP in Holds({"a": STOP}).merged(pauses).causes.values()


@pytest.mark.slow
async def test_it_appears_takes_orders_ends_no_latch_and_is_missed(deployment, program):
    login, heard = secure(deployment, program), {}
    deployment.plant.write_text(ROOM)
    outdated = next(topic for topic in configs_of(ROOM.replace("air", "floor"))[1] if "/number/" in topic)

    async def until(condition):
        async with asyncio.timeout(PATIENCE_S):
            while not condition():
                assert controller.poll() in (None, -9), deployment.log("controller")
                await asyncio.sleep(0.01)

    def config(name):
        configs = (json.loads(payload) for topic, payload in heard.items() if topic.endswith("/config") and payload)
        return next((one for one in configs if one.get("name") == name), None)

    def status():
        return json.loads(heard.get("rtpace/rig/status/controller", "{}"))

    def state(name):
        return status()["home"][re.findall(r"'(.*?)'", config(name)["value_template"])[1]]

    async def press(name, then, payload=b"PRESS"):
        home.send(config(name)["command_topic"], payload)
        await until(then)

    def note(topic, payload, retained):
        heard[topic] = payload

    async with (
        link_as(deployment, "homeassistant", ["#"], note) as home,
        link_as(deployment, "device0") as device,
        link_as(deployment, "operator") as operator,
    ):
        home.send(outdated, b"{}", retain=True)
        home.send("rtpace/rig/home/order/stop", b"PRESS", retain=True)
        await home.drain()
        password = {"RTPACE_BROKER_PASSWORD": password_of("controller")}
        controller = deployment.start("controller", *login("controller"), environment=password)
        await until(lambda: heard.get(outdated) == b"" and heard.get("rtpace/rig/home/availability") == b"online")
        assert (state("air set point"), state("Learning"), status()["hold"]) == (20, "ON", None)
        assert (config("air set point")["min"], config("air set point")["max"]) == (15, 25)
        await press("air set point", lambda: state("air set point") == 22.5, b"22.5")
        await press("Pause", lambda: state("State") == "paused by an operator")
        await press("Stop", lambda: "stopped: " in state("Alarms"))
        await press("Run", lambda: status()["hold"] is None)

        hot = json.dumps({"v": 2, "boot": 1, "n": 0, "dt": 10**8, "obs": [31], "u": [0], "out": [[0, 100, 0]]}).encode()
        await until(lambda: device.send("rtpace/rig/device/0/obs", hot) and "limit hot" in state("Alarms"))
        assert state("Acting") == "a limit (beyond limit hot)"
        operator.send("rtpace/rig/holds/all", encode_holds(Holds({"by hand": STOP})), retain=True)
        await until(lambda: status()["hold"])
        await press("Run", lambda: status()["faults"].get("refused order"))
        assert status()["hold"] == "stopped" and "limit hot is latched" in state("Alarms")

        heard.clear()
        home.send("homeassistant/status", b"online")
        await until(lambda: config("Run"))
        deployment.kill("controller")
        await until(lambda: heard.get("rtpace/rig/home/availability") == b"offline")
