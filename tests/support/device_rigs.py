"""Devices for tests and benchmarks: configurations, the example firmwares, a bad network and a plain MQTT client."""

import contextlib
import copy
import json
import queue
import socket
import subprocess
import threading
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import paho.mqtt.client as paho

from rtpace.config.documents import Document, preset_text
from rtpace.config.setup import prepare_document
from rtpace.core.controller import Controller
from rtpace.core.snapshot import HeldPolicy
from rtpace.device.code_thread import outcome_of
from rtpace.device.supervision.supervisor import Ports, Supervisor
from rtpace.measure.link_statistics import LinkStatistics
from rtpace.measure.memory import Memory
from rtpace.runtime.plants.holds import SharedHolds
from rtpace.runtime.plants.simulation import Scoreboard
from rtpace.runtime.plants.step_source import Wiring
from rtpace.transport.topics import Topics

FIRMWARE = Path(__file__).parents[2] / "deploy" / "firmware"
PATIENCE_S = 120
BY_HAND = """
[learner]
samples_per_unit = 16
tolerance = 0.001

[metric]
weights.angular_speed = 0.25
periods.angle = 6.283185307179586
radius = 0.07
lipschitz = 5.0
"""


def pendulum_rig():
    """The text of the `device` preset, with the papers' learner, which takes no time to plan."""
    return preset_text("device") + BY_HAND


def oven(settings=None):
    """A checked setup for a device with one thermometer, at 10 Hz. `settings` are dotted overrides."""
    tree = {
        "plant": {"reward_range": [-1, 1]},
        "run": {"rate_hz": 10},
        "device": {"observations": ["temperature"], "actions": ["off", "heat", "cool"], "safe_action": "off"},
        "learner": {"gamma": 0.9},
        "metric": {"lipschitz": 1, "radius": 0.5},
    }
    return prepare_document(Document("oven", tree, Path.cwd()), settings)


def supervisor_of(setup, send, record, policy=None, shadow=False, boot=0, clocks=(int, float), **budget):
    """The user's code is run as soon as a report has been taken. `clocks` are the controller's and the wall's."""
    station, calls = replace(setup.stations[0], **{"episodes": None, "steps": None} | budget), []
    rig = copy.copy(station.plant)
    rig.shadow = shadow

    class Prompt(Supervisor):
        def on_report(self, report):
            super().on_report(report)
            while calls:
                self.backlog.finish(outcome_of(calls.pop()))

    def ignore(*_):
        pass

    ports = Ports(send, record, ignore, calls.append, lambda: True, clocks[0], ignore, clocks[1])
    controller = Controller(
        station, policy or HeldPolicy(setup.header.epoch), setup.header.seed, boot, Scoreboard(setup)
    )
    return Prompt(rig, controller, ports, LinkStatistics())


def wiring_of(setup, link, clock_ns=time.monotonic_ns, **parts):
    """For `Devices` with no process around it. `parts` has the policy, the clock and what takes the samples."""
    faults = SimpleNamespace(note=lambda *_: None)
    usual = {
        "setup": setup,
        "stations": setup.stations,
        "boot": 0,
        "endpoint": SimpleNamespace(topics=Topics("rig"), faults=faults, clock_ns=clock_ns, link=link),
        "has_policy": lambda: True,
        "holds": SharedHolds([0]),
        "are_holds_current": lambda: True,
        "code_thread": None,
        "scoreboard": Scoreboard(setup),
        "memory": Memory(),
    }
    return Wiring(**usual | parts)


def build_firmware(name, folder, *options):
    program = Path(folder, name)
    sources = ["-O2", "-Wall", "-Wextra", "-Werror", FIRMWARE / f"{name}.c", *options]
    subprocess.run(["cc", *sources, "-o", program, "-lmosquitto", "-lcjson", "-lm"], check=True)
    return program


@contextlib.contextmanager
def running(*command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def in_front_of(board, *command):
    """Runs two_heaters.c. At each tick, `board` gets the heaters' values for a period, and returns its readings."""

    def serve():
        with contextlib.suppress(OSError, ValueError):
            for line in firmware.stdout:
                word, *numbers = line.split()
                if word == b"set":
                    heaters = list(map(float, numbers))
                else:
                    firmware.stdin.write(numbers[0] + b"".join(b" %.9g" % one for one in board(heaters)) + b"\n")

    with running(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as firmware:
        threading.Thread(target=serve, daemon=True).start()
        yield firmware


class Client:
    """Hears every message under a prefix, and can play either side."""

    def __init__(self, port, prefix):
        self.observations, self.commands = [], []
        self._topic = f"{prefix}/device/0"
        self._arrived = threading.Condition()
        subscribed = threading.Event()
        self._paho = paho.Client(paho.CallbackAPIVersion.VERSION2)
        self._paho.on_connect = lambda client, *_: client.subscribe(f"{self._topic}/+")
        self._paho.on_subscribe = lambda *_: subscribed.set()
        self._paho.on_message = self._on_message
        self._paho.reconnect_delay_set(0.05, 0.2)
        self._paho.connect("127.0.0.1", port)
        self._paho.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._paho.loop_start()
        self.answer = lambda observation: []
        assert subscribed.wait(PATIENCE_S)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._paho.disconnect()
        self._paho.loop_stop()

    def publish(self, leaf, message, retain=False):
        payload = message if isinstance(message, bytes) else json.dumps(message)
        return self._paho.publish(f"{self._topic}/{leaf}", payload, retain=retain)

    def next_observations(self, count=1, where=lambda observation: True):
        """Waits for this many from now on."""
        start = len(self.observations)
        with self._arrived:
            assert self._arrived.wait_for(lambda: sum(map(where, self.observations[start:])) >= count, PATIENCE_S)
        return list(filter(where, self.observations[start:]))[:count]

    def _on_message(self, client, userdata, message):
        with contextlib.suppress(ValueError), self._arrived:
            parsed = json.loads(message.payload)
            if message.topic.endswith("/cmd"):
                self.commands.append(parsed)
            else:
                self.observations.append(parsed)
                for reply in self.answer(parsed):
                    self.publish("cmd", reply)
            self._arrived.notify_all()


class Relay:
    """The network between one device and its broker. It keeps all that the device sent, even while it is cut."""

    def __init__(self, broker_port, delay_s=lambda: 0.0):
        self.is_cut = False
        self.stalled_until_s = 0.0
        self._sent = bytearray()
        self._broker_port = broker_port
        self._delay_s = delay_s
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self.port = self._listener.getsockname()[1]
        self._start(self._accept)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for one in self._sockets:
            with contextlib.suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)
            one.close()

    def observations(self):
        """Read from the MQTT packets themselves."""
        stream, found, at = bytes(self._sent), [], 0
        while at + 3 < len(stream):
            is_long = stream[at + 1] >= 128
            start = at + 2 + is_long
            end = start + stream[at + 1] % 128 + 128 * stream[at + 2] * is_long
            if stream[at] == 0x30 and end <= len(stream):
                found.append(json.loads(stream[start + 2 + stream[start + 1] : end]))
            at = end
        return found

    def _start(self, job, *arguments):
        def quietly():
            with contextlib.suppress(OSError):
                job(*arguments)

        threading.Thread(target=quietly, daemon=True).start()

    def _accept(self):
        while True:
            device, _ = self._listener.accept()
            broker = socket.create_connection(("127.0.0.1", self._broker_port))
            self._sockets += [device, broker]
            for source, sink, kept in ((device, broker, self._sent), (broker, device, bytearray())):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                in_flight = queue.SimpleQueue()
                self._start(self._take, source, in_flight, kept)
                self._start(self._deliver, sink, in_flight)

    def _take(self, source, in_flight, kept):
        while chunk := source.recv(65536):
            kept += chunk
            if not self.is_cut:
                in_flight.put((max(time.monotonic(), self.stalled_until_s) + self._delay_s(), chunk))

    def _deliver(self, sink, in_flight):
        while True:
            due_s, chunk = in_flight.get()
            time.sleep(max(0, due_s - time.monotonic()))
            sink.sendall(chunk)


def command_ages_us(observations):
    """For each observation with a command in force, the device's time since the tick that the command answered."""
    now_us, ticks_us, ages = 0, {}, []
    for observation in observations:
        ticks_us[observation["n"]] = now_us = now_us + observation["dt"]
        if observation.get("cmd") in ticks_us:
            ages.append(now_us - ticks_us[observation["cmd"]])
    return ages
