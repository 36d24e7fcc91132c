"""The example firmwares and `rtpace device`, through mosquitto, against the rules of docs/protocol.md."""

import builtins
import contextlib
import itertools
import json
import os
import random
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support.commands import PATIENCE_S, run, steps_of, succeed, wait_until
from support.device_rigs import FIRMWARE, Client, Relay, build_firmware, command_ages_us, in_front_of, running

import rtpace

pytestmark = pytest.mark.slow

PREFIX, RATE_HZ, FOR_EVER_MS = "test/rig", 25, 400_000


def built(name, program, folder, *options):
    headers = "#include <mosquitto.h>\n#include <cjson/cJSON.h>\n"
    if subprocess.run([program("cc"), "-E", "-"], input=headers, text=True, capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("libmosquitto or cJSON is not installed")
    return build_firmware(name, folder, *options)


@pytest.fixture(scope="module", params=["C", "MicroPython", "rtpace device"])
def firmware(request, program, tmp_path_factory):
    """The command that starts it on a port, its safe action, and another action."""
    if request.param == "rtpace device":
        options = ("pendulum", "--safe-action", "none", "--rate", RATE_HZ, "--topic", PREFIX, "--broker")
        return lambda port: (sys.executable, "-m", "rtpace", "device", *options, f"mqtt://127.0.0.1:{port}"), 1, 2
    if request.param == "MicroPython":
        start, actions = (program("micropython"), FIRMWARE / "heater.py"), (0, 1)
    else:
        start, actions = (built("pendulum", program, tmp_path_factory.mktemp("firmware")),), (1, 2)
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


HEATER = """
import rtpace

class Heater(rtpace.Plant):
    observations, actions, action_range = ["temperature"], ["power"], ([0], [100])

    def reset(self, rng):
        return [20]

    def step(self, observation, action, rng):
        return action, 0, False
"""
TIMING = [f"--set={one}" for one in (f"run.rate_hz={RATE_HZ}", "device.period_tolerance=0.5", "device.max_lag=0.5")]


@pytest.fixture(scope="module")
def two_heaters(program, tmp_path_factory):
    return built("two_heaters", program, tmp_path_factory.mktemp("firmware"), "-DSLEW_PER_S=1000")


@pytest.fixture(params=["C", "MicroPython", "rtpace device"])
def continuous(request, program, mosquitto):
    """A running device whose outputs go from 0 to 100, by at most 40 a tick."""
    place = ("127.0.0.1", mosquitto.port, PREFIX, RATE_HZ)
    if request.param == "C":
        return in_front_of(lambda heaters: heaters, request.getfixturevalue("two_heaters"), *place)
    if request.param == "MicroPython":
        return running(program("micropython"), FIRMWARE / "dimmer.py", *place)
    Path("heater.py").write_text(HEATER)
    Path("heater.toml").write_text('plant.class = "heater.py:Heater"')
    options = ("--safe-value", "power=0", "--slew", "power=1000", "--rate", RATE_HZ, "--topic", PREFIX, "--broker")
    return running(sys.executable, "-m", "rtpace", "device", "heater.toml", *options, mosquitto.url)


def test_a_device_enforces_its_own_ranges_slews_and_safe_values(continuous, mosquitto):
    with Client(mosquitto.port, PREFIX) as client, continuous:
        first = client.next_observations()[0]
        count = len(first["u"])
        assert (first["v"], first["u"], first["out"]) == (2, [0] * count, [[0, 100, 0, 1000]] * count)

        def values(value, **changes):
            return answers(0, **{"v": 2, "u": [value] * count} | changes)

        def way_to(value, answer):
            start, client.answer = len(client.observations) - 1, answer
            client.next_observations(where=lambda seen: seen["u"] == [value] * count)
            return [level for level, _ in itertools.groupby(seen["u"][0] for seen in client.observations[start:])]

        ignored = [values(odd) for odd in (None, "7", float("nan"), [7])]
        ignored += [values(7, v=1), values(7, u=[7] * 3), values(7, u=7), values(7, u=[]), values(7, ttl=0)]
        client.answer = lambda seen: [message for make in ignored for message in make(seen)]
        assert all(map(is_uncommanded, client.next_observations(4)))

        assert way_to(100, values(1e9)) == pytest.approx([0, 40, 80, 100])
        assert way_to(0, values(-5, next=True)) == pytest.approx([100, 60, 20, 0])
        assert way_to(100, values(100, jump=True, ttl=500)) == [0, 100]
        assert way_to(0, lambda seen: []) == [100, 0], "an expiry"
        way_to(100, values(100, jump=True))
        assert way_to(0, lambda seen: [{"v": 1, "stop": True}]) == [100, 0]


def test_two_heaters_learn_what_the_board_got_and_replay_alike(two_heaters, mosquitto):
    file, prefix = FIRMWARE / "two_heaters.toml", "rtpace/two-heaters"
    settings = [*TIMING, *(f"--set=device.outputs.{name}.slew_per_s=500" for name in ("Q1", "Q2"))]
    place = ("127.0.0.1", mosquitto.port, prefix, RATE_HZ)
    with (
        Client(mosquitto.port, prefix) as client,
        in_front_of(lambda heaters: np.divide(heaters, 2), two_heaters, *place),
    ):
        folder = run(file, "--broker", mosquitto.url, *settings, "--steps", 40, "--no-tce").folder
        assert client.next_observations(where=is_uncommanded)[0]["u"] == [0, 0]
    steps = steps_of(folder)
    for place in (0, 1):
        assert steps[f"next_obs_{place}"] == pytest.approx(steps[f"action_{place}"] / 2, rel=1e-6)
        assert np.abs(steps[f"action_{place}"] - steps[f"obs_{4 + place}"]).max() == pytest.approx(20, abs=1e-3)
    assert rtpace.verify(folder).actions == (steps.get("chooser", np.zeros(40)) == 0).sum() > 0
    assert steps["reward"] == pytest.approx(-np.abs(steps["next_obs_0"] - 50) - np.abs(steps["next_obs_1"] - 40))
    Path("capture.txt").write_text("".join(f"{prefix}/device/0/obs {json.dumps(one)}\n" for one in client.observations))
    told = succeed("replay", "capture.txt", "--plant", file, *settings, "--skip-bad-rows", "--dry-run", "--json")
    assert json.loads(told)["logs"][0]["used"] >= 40


class Board:
    """MicroPython's clock and a client, as on an ESP32: ticks wrap, and a wait lasts until the next 10 ms."""

    def __init__(self, ticks, ttl_ms):
        self.now_us, self.ticks, self.ttl_ms, self.seen, self.answer = 0, ticks, ttl_ms, [], None

    def ticks_us(self):
        self.now_us += 20
        return self.now_us % 2**30

    def ticks_diff(self, later, earlier):
        return (later - earlier + 2**29) % 2**30 - 2**29

    def connect_if_down(self):
        pass

    def publish(self, topic, payload):
        self.seen.append(json.loads(payload))
        if len(self.seen) == self.ticks:
            raise KeyboardInterrupt
        self.answer = self.now_us + 2000, json.dumps(answers(1, ttl=self.ttl_ms)(self.seen[-1])[0])

    def receive(self, wait_ms):
        until_us = self.now_us + 1000 * wait_ms
        while not (self.answer and self.answer[0] <= self.now_us):
            if self.now_us >= until_us:
                return []
            self.now_us += 10_000 - self.now_us % 10_000
        payload, self.answer = self.answer[1], None
        return [payload]


@pytest.mark.parametrize(("period_us", "ticks"), [(21_000, 30), (900_000_000, 4)])
def test_an_esp32_ticks_and_acts_on_time_at_short_and_long_periods(period_us, ticks):
    board, firmware = Board(ticks, ttl_ms=3 * period_us // 1000), {}
    modules = {"time": board, "sys": SimpleNamespace(platform="esp32"), "tiny_mqtt": SimpleNamespace(Client=None)}
    firmware["__builtins__"] = vars(builtins) | {"__import__": lambda name, *_: modules.get(name) or __import__(name)}
    exec((FIRMWARE / "device.py").read_text(), firmware)
    rig = SimpleNamespace(ACTIONS=2, SAFE_ACTION=0, apply=lambda action: None, measure=lambda: [0])
    with pytest.raises(KeyboardInterrupt):
        firmware["serve"](firmware["Device"](rig, period_us / 1e6), board, PREFIX, period_us)
    for seen in board.seen[1:]:
        assert was_answered(seen) and seen["rtt"] < 3000 and abs(seen["dt"] - period_us) < 1000


TWO_ADDRESSES = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <string.h>

int getaddrinfo(const char *host, const char *port, const struct addrinfo *hints, struct addrinfo **found) {
    __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    if (strcmp(host, "two.test")) return real(host, port, hints, found);
    return real("127.0.0.2", port, hints, found) || real("127.0.0.1", port, hints, &(*found)->ai_next);
}
"""


def test_the_c_firmware_tries_a_hosts_second_address(program, mosquitto, tmp_path):
    (tmp_path / "names.c").write_text(TWO_ADDRESSES)
    firmware = built("pendulum", program, tmp_path, "-O0", tmp_path / "names.c")
    with socket.socket() as deaf, Client(mosquitto.port, PREFIX) as client:
        deaf.bind(("127.0.0.2", mosquitto.port))
        with running(firmware, "two.test", mosquitto.port, PREFIX, RATE_HZ):
            assert client.next_observations()[0]["a"] == 1
