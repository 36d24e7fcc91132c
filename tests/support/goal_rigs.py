"""A heated room behind the device protocol, with the product's supervisor and learner, and with no clock or socket."""

import copy
import math
from pathlib import Path

import numpy as np

from rtpace.config.documents import Document
from rtpace.config.setup import prepare_document
from rtpace.core.snapshot import HeldPolicy
from rtpace.device.adapter import Command
from rtpace.device.protocol import wire
from rtpace.device.protocol.firmware import Firmware, OutputFirmware
from rtpace.journal.learner import JournalledLearner
from support.device_rigs import supervisor_of

PERIOD_S = 60
PERIOD_US = PERIOD_S * 10**6
VALVE = {"device.outputs.valve": {"range": [0, 100], "safe": 0}}
RELAY = {"device.actions": ["off", "heat"], "device.safe_action": "off"}


def room_setup(settings):
    tree = {
        "run": {"rate_hz": 1 / PERIOD_S},
        "goal": {"track": {"temperature": {"to": 20}}},
        "device": {"observations": ["temperature"], "no_limits": True},
    }
    return prepare_document(Document("room", tree, Path.cwd()), copy.deepcopy(settings))


class Room:
    """A radiator warms the air, and the walls cool it. Full heat holds it 20 K above the outside."""

    def __init__(self, radiator_ticks=4.0, air_ticks=15.0, noise_k=0.02, seed=0):
        self.outside_c, self.air_c, self.warmth = 12.0, 12.0, 0.0
        self._keeps = math.exp(-1 / radiator_ticks), math.exp(-1 / air_ticks)
        self._noise_k, self._rng = noise_k, np.random.default_rng(seed)

    def advance(self, share):
        """Returns the reading a tick later."""
        before, self.warmth = self.warmth, share + self._keeps[0] * (self.warmth - share)
        settled_c = self.outside_c + 10 * (before + self.warmth)
        self.air_c = settled_c + self._keeps[1] * (self.air_c - settled_c)
        return self.air_c + self._noise_k * self._rng.normal()


class RoomRig:
    """With a `journal` it learns after each tick. `own` is the device's own controller, which is then shadowed."""

    def __init__(self, setup, room, journal=None, own=None, prior=b"", boot=0):
        self.setup, self.room, self.own, self.rig = setup, room, own, setup.stations[0].plant
        self.set_points, self.held = setup.stations[0].set_points, HeldPolicy(setup.header.epoch)
        self.now_us, self.midnight_s = 0, 0.0
        self.samples, self.reports, self.air_c, self.shares = [], [], [], []
        self.learner = journal and JournalledLearner(journal, 0, writes_steps=True)
        if self.learner:
            self.learner.resume()
            self.learner.ingest(prior)
            self.learner.publish()
            self.held.adopt(self.learner.publisher.whole_snapshot())
        clocks = (lambda: 1000 * self.now_us, lambda: self.now_us / 1e6 - self.midnight_s)
        self.supervisor = supervisor_of(setup, self._send, self._record, self.held, bool(own), boot, clocks)
        self.power_up(1)

    def power_up(self, number):
        rig = self.rig
        if rig.outputs:
            self.firmware = OutputFirmware(number, rig.stated_outputs, PERIOD_S, self.now_us)
        else:
            self.firmware = Firmware(number, len(rig.actions), rig.safe_action, self.now_us)

    def run(self, ticks, is_heard=True):
        firmware = self.firmware
        for _ in range(ticks):
            acting = firmware.action
            self.shares.append(acting[0] / 100 if self.rig.outputs else float(self.rig.actions[acting] == "heat"))
            reading = self.room.advance(self.shares[-1])
            self.air_c.append(self.room.air_c)
            self.now_us += PERIOD_US
            firmware.expire(self.now_us)
            report = firmware.report(self.now_us, (reading,), None)
            if self.own:
                self._send(Command(report.power_up, report.tick, self.own(reading), self.rig.expiry_ms))
            if is_heard:
                self.reports.append(message := wire.encode_report(report))
                self.supervisor.on_report(wire.decode_report(message, version=wire.version_for(acting)))
        if self.learner:
            self.learner.commit()
        return self

    def _send(self, command):
        self.firmware.receive(wire.decode_command(wire.encode_command(command)), self.now_us + 1000)

    def _record(self, sample):
        self.samples.append(sample)
        if self.learner:
            self.learner.ingest(sample)
            if snapshot := self.learner.update():
                self.held.adopt(snapshot)

    @property
    def steps(self):
        return self.setup.header.layout.records(b"".join(self.samples))


class Pi:
    """Gives a share from 0 to 1. Its integral follows that, so it does not wind up."""

    def __init__(self, gain, integral_ticks):
        self._gain, self._integral_ticks, self._integral = gain, integral_ticks, 0.0

    def share(self, error):
        share = min(max(self._gain * error + self._integral, 0.0), 1.0)
        self._integral += (share - self._integral) / self._integral_ticks
        return share
