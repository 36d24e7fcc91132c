"""An adapter for another format gets the limits, the pairing and the safe action with no other change."""

from types import SimpleNamespace

import pytest
from support.device_rigs import Client, oven, wiring_of

from rtpace.core.snapshot import HeldPolicy
from rtpace.device.adapter import Adapter, BadReportError, Command, Report
from rtpace.device.check import Check
from rtpace.logs.device_log import from_reports
from rtpace.logs.formats.capture import captured_reports, is_capture
from rtpace.logs.formats.text import Passage
from rtpace.logs.tables.block import Ledger
from rtpace.runtime.plants.devices import Devices
from rtpace.runtime.plants.holds import ALL_PLANTS, STOP

PERIOD_NS = 10**8
LIMITS = {
    "device.limits.hot": {"of": "temperature", "above": 80, "action": "cool", "rearm": False},
    "device.limits.cold": {"of": "temperature", "below": 5, "action": "heat", "rearm": True},
}


class Plain(Adapter):
    """A relay that says its mode by name, and a thermometer whose every bare number makes a report."""

    TOPIC_PATTERN = r"/device/(\d)/(?:degrees|mode)"

    def __init__(self, rig, prefix, plant):
        self.rig, self.stem = rig, f"{prefix}/device/{plant}"
        self.topics = [f"{self.stem}/degrees", f"{self.stem}/mode"]
        self.tick, self.degrees, self.action = 0, None, rig.safe_action

    def read(self, message, now_ns):
        try:
            if message and message.topic.endswith("degrees"):
                self.degrees = float(message.payload)
            elif message:
                self.action = self.rig.actions.index(message.payload.decode())
        except ValueError:
            raise BadReportError("not understood", repr(message.payload)) from None
        if not self.is_due(message, now_ns):
            return None
        self.tick += 1
        return Report(0, self.tick, self.rig.period_s * 1e6, (self.degrees,), self.action, reward=0.5, lag_us=1)

    def is_due(self, message, now_ns):
        return message and message.topic.endswith("degrees")

    def write(self, command):
        action = command.action if isinstance(command, Command) else self.rig.safe_action
        return [(f"{self.stem}/set", self.rig.actions[action].encode())]


class Sampled(Plain):
    """The same, read once a period on the controller's clock."""

    due_ns = 0

    def is_due(self, message, now_ns):
        if is_due := not message and self.degrees is not None and now_ns >= self.due_ns:
            self.due_ns = now_ns + PERIOD_NS
        return is_due


class Room:
    def __init__(self, adapter):
        self.setup, self.now_ns, self.mode, self.samples = oven(LIMITS), 0, "off", []
        policy = HeldPolicy(self.setup.header.epoch)
        self.wiring = wiring_of(
            self.setup,
            self._link,
            lambda: self.now_ns,
            policy=lambda plant: policy,
            record=lambda sample: self.samples.append(sample),
            elapsed_ns=lambda: self.now_ns,
        )
        self.devices = Devices(self.wiring, adapter)

    def _link(self, subscriptions, on_message, wait_for_broker):
        assert {"rig/device/0/degrees", "rig/device/0/mode"} <= set(subscriptions)
        self.say = lambda leaf, text: on_message(f"rig/device/0/{leaf}", str(text).encode(), False)
        return SimpleNamespace(send=self._send, problem=None, raise_if_failed=lambda: None)

    def _send(self, topic, payload, retain=False):
        if topic == "rig/device/0/set":
            self.mode = payload.decode()

    def tick(self, degrees):
        self.now_ns += PERIOD_NS
        self.say("mode", self.mode)
        self.say("degrees", degrees)
        self.devices.poll(self.now_ns)
        return self.mode


@pytest.mark.parametrize("adapter", [Plain, Sampled])
def test_it_is_learned_from_limited_and_made_safe(adapter):
    room = Room(adapter)
    modes = [room.tick(degrees) for degrees in range(20, 50)]
    steps = room.setup.header.layout.records(b"".join(room.samples))
    assert steps["obs"].ravel().tolist() == list(range(20, 49)) and (steps["next_obs"] == steps["obs"] + 1).all()
    assert [room.setup.header.spec.actions[action] for action in steps["action"]] == modes[:-1]
    assert set(modes) == {"off", "heat", "cool"}

    assert room.tick(4) == "heat"
    room.wiring.holds.add(ALL_PLANTS, STOP)
    assert room.tick(4) == "off"
    room.wiring.holds.start()
    while room.tick(20) == "off":
        pass
    room.say("degrees", "unavailable")
    assert room.mode == "off"
    assert [room.tick(degrees) for degrees in [90] + [20] * 20] == ["cool"] + ["off"] * 20
    assert room.wiring.holds.latched(0) == {"hot"}


@pytest.mark.slow
def test_it_is_checked(mosquitto):
    with Client(mosquitto.port, "rig") as client:
        client.publish("degrees", b"90", retain=True).wait_for_publish()
        check = Check(oven(LIMITS | {"run.broker": mosquitto.url, "mqtt.topic": "rig"}), Sampled)
        findings = check.listen(0.5)["rig/device/0/degrees, rig/device/0/mode"]
    assert any("beyond limit hot" in finding.text for finding in findings)


def test_its_capture_is_paired():
    said = ["degrees 70", "set heat", "mode heat", "degrees 75", "degrees 85", "degrees 90"]
    lines = [f"rig/device/0/{line}" for line in said]
    rig, ledger = oven(LIMITS).stations[0].plant, Ledger("capture", False)
    assert is_capture(lines, Plain) and not is_capture(lines)
    (rows,) = from_reports(captured_reports([Passage(1, "\n".join(lines))], rig, ledger, Plain), rig, ledger)
    assert rows["obs"].ravel().tolist() == [70, 75] and rows["action"].tolist() == [1, 1]
    assert rows["terminated"].tolist() == [False, True] and rows["reward"] == pytest.approx([0.5, -10])
