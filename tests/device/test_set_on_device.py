"""`rtpace set` reaches an `rtpace run` that controls a device, and a resumed run keeps the order."""

import json
from pathlib import Path

import pytest
from support.commands import cli, started, succeed, wait_until
from support.journals import read_run

import rtpace

RIG = """
run.rate_hz = 20
mqtt.topic = "rtpace/heater"
goal.track.temperature = { to = 21, range = [15, 25] }
phases.explore_steps = 0
fallback.pid.power = { of = "temperature", gain = 30, integral_s = 0.5 }
device = { observations = ["temperature"], outputs.power = { range = [0, 100], safe = 0 }, no_limits = true }
"""


@pytest.mark.slow
def test_an_order_reaches_a_run_on_a_device_and_outlasts_a_kill(mosquitto):
    def is_at(wanted):
        reply = cli("status", "rig.toml", *broker, "--json")
        reading = reply.status == 0 and json.loads(reply.out)[0]["loops"][0]["reading"]
        return reading and abs(reading - wanted) < 0.3

    succeed("init")
    Path("rig.toml").write_text(RIG)
    broker = ("--broker", mosquitto.url)
    with started("device", "heater.toml", "--safe-value", "power=0", "--rate", 20, *broker):
        with started("run", "rig.toml", "--out", "run", *broker):
            wait_until(lambda: is_at(21))
            print(succeed("set", "rig.toml", "temperature=24", *broker))
            wait_until(lambda: is_at(24))
        steps = len(read_run(Path("run")).steps)
        said = succeed("run", "rig.toml", "--out", "run", "--resume", "--steps", steps + 10, *broker)
        watched = succeed("run", "rig.toml", "--shadow", "--steps", 20, "--set", "phases=none", "--no-tce", *broker)
    assert rtpace.load_run("run").summary["tce"]["reference"] == "learned" and "Shadow" not in said
    assert "another controller acted" in watched and "this data is not enough" in watched
    assert read_run(Path("run")).steps["obs"][-10:, 1].tolist() == [24] * 10
