"""The two example firmwares and `rtpace device`, through mosquitto, against the rules of docs/protocol.md."""

import contextlib
import itertools
import json
import os
import random
import subprocess
import sys

import pytest
from support.commands import PATIENCE_S, wait_until
from support.device_rigs import FIRMWARE, Client, Relay, build_pendulum, command_ages_us, running

pytestmark = pytest.mark.slow

PREFIX, RATE_HZ, FOR_EVER_MS = "test/rig", 25, 400_000


@pytest.fixture(scope="module", params=["C", "MicroPython", "rtpace device"])
def firmware(request, program, tmp_path_factory):
    """The command that starts it on a port, its safe action, and another action."""
    if request.param == "rtpace device":
        options = ("pendulum", "--safe-action", "none", "--rate", RATE_HZ, "--topic", PREFIX, "--broker")
        return lambda port: (sys.executable, "-m", "rtpace", "device", *options, f"mqtt://127.0.0.1:{port}"), 1, 2
    if request.param == "MicroPython":
        start, actions = (program("micropython"), FIRMWARE / "heater.py"), (0, 1)
    else:
        headers = "#include <mosquitto.h>\n#include <cjson/cJSON.h>\n"
        if subprocess.run([program("cc"), "-E", "-"], input=headers, text=True, capture_output=True).returncode:
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("libmosquitto or cJSON is not installed")
        start, actions = (build_pendulum(tmp_path_factory.mktemp("firmware")),), (1, 2)
    return lambda port: (*start, "127.0.0.1", port, PREFIX, RATE_HZ), *actions


def answers(action, **changes):
    return lambda seen: [{"v": 1, "boot": seen["boot"], "n": seen["n"], "a": action, "ttl": FOR_EVER_MS} | changes]


def fuzzed(answer):
    """Twenty answers to each observation, each with an odd value or odd bytes in it."""
    rng = random.Random(0)
    odd = [None, True, "1", -1, 1.5, -(10**30), 10**30, 1e308, float("nan"), [], {}, [[1]]]

    def one(seen):
        fields = answer(seen)[0] | {rng.choice(["v", "boot", "n", "a", "ttl", "next", "stop"]): rng.choice(odd)}
        payload = bytearray(json.dumps(fields).encode())
        at = rng.randrange(len(payload))
        payload[at : at + rng.choice([0, 1, 99])] = rng.choice([b"", b"", rng.randbytes(2), b"[" * 300, b"9" * 300])
        return bytes(payload)

    return lambda seen: [one(seen) for _ in range(20)]


def was_answered(observation):
    return observation.get("cmd") == observation["n"] - 1


def is_uncommanded(observation):
    return "cmd" not in observation


def stop(client):
    client.answer = lambda seen: [{"v": 1, "stop": True}]
    return client.next_observations(where=is_uncommanded)[0]


def test_commands(firmware, mosquitto):
    command, safe, other = firmware
    with Client(mosquitto.port, PREFIX) as client, running(*command(mosquitto.port)):
        assert client.next_observations()[0]["a"] == safe

        obey = answers(other)
        ignored = [answers(other, **wrong) for wrong in ({"v": 2}, {"boot": 2**40}, {"n": 2**40}, {"ttl": 0}, {"a": 9})]
        ignored += [lambda seen: [b"", b"{", b"[]", b"null", b'{"v":1}', *obey(seen | {"n": seen["n"] - 1})]]
        client.answer = lambda seen: [message for make in ignored for message in make(seen)]
        assert all(is_uncommanded(seen) and seen["a"] == safe for seen in client.next_observations(10))

        client.answer = lambda seen: obey(seen) + answers(safe)(seen)
        assert {seen["a"] for seen in client.next_observations(5, was_answered)} == {other}, "only one answer counts"
        first = next(seen for seen in client.observations if was_answered(seen))
        assert 0 < first["lag"] <= first["dt"] and 0 < first["rtt"] <= first["dt"]

        assert stop(client)["a"] == safe
        start = len(client.observations)
        client.answer = answers(other, next=True)
        client.next_observations(where=was_answered)
        first = next(seen for seen in client.observations[start:] if was_answered(seen))
        assert (first["a"], "lag" in first) == (other, False)

        client.answer = fuzzed(obey)
        assert {seen["a"] for seen in client.next_observations(20)} <= set(range(max(safe, other) + 1))
        assert stop(client)["a"] == safe

        ticks = [seen["n"] for seen in client.observations]
        assert all(later > earlier for earlier, later in itertools.pairwise(ticks))


FAILING_HEATER = """
import sys
sys.path.insert(0, sys.argv[1])
import heater

class Rig(heater.Rig):
    def apply(self, action):
        print(action)
        super().apply(action)

    def measure(self):
        if self.heating:
            raise OSError("no thermometer")
        return super().measure()

heater.Rig = Rig
heater.main("127.0.0.1", int(sys.argv[2]), sys.argv[3], 25)
"""


def test_the_heater_is_switched_off_when_its_sensor_raises(program, mosquitto):
    command = [program("micropython"), "-c", FAILING_HEATER, FIRMWARE, str(mosquitto.port), PREFIX]
    with Client(mosquitto.port, PREFIX) as client:
        client.answer = answers(1)
        ended = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)
    assert "no thermometer" in ended.stdout + ended.stderr
    assert [line for line in ended.stdout.splitlines() if line.isdigit()] == ["0", "1", "0"]


def test_safe_within_the_expiry_when_the_network_is_cut_and_back_after_a_broker_crash(firmware, mosquitto):
    command, safe, other = firmware
    with Client(mosquitto.port, PREFIX) as client, contextlib.ExitStack() as stack:
        client.answer = answers(other, ttl=300)
        with Relay(mosquitto.port) as relay, running(*command(relay.port)):
            client.next_observations(3, was_answered)
            relay.is_cut, cut_at = True, len(relay.observations())
            after = wait_until(lambda: list(filter(is_uncommanded, relay.observations()[cut_at:])))
            assert after[0]["a"] == safe
            assert max(command_ages_us(relay.observations())) < 300_000

        stack.enter_context(running(*command(mosquitto.port)))
        boot = client.next_observations(where=lambda seen: seen["boot"] != after[0]["boot"])[0]["boot"]
        mosquitto.stop()
        mosquitto.start()
        assert client.next_observations(3, was_answered)[-1]["boot"] == boot
