"""A controller of stock devices in virtual time: the real `Devices`, the makers' stand-ins, and a network between."""

import bisect
import functools
import heapq
import itertools
import random
import re
from pathlib import Path
from types import SimpleNamespace

from rtpace.config.documents import Document
from rtpace.config.setup import prepare_document
from rtpace.core.snapshot import HeldPolicy
from rtpace.device.adapter import Message
from rtpace.device.standins.home import MAKERS
from rtpace.runtime.plants.devices import Devices
from rtpace.runtime.plants.holds import ALL_PLANTS, STOP
from support.device_rigs import wiring_of

PERIOD_S, EXPIRY_S, MAX_AGE_S, LIMIT_C = 60, 180, 150, 26
LATEST_S, WILL_AFTER_S = 2, 5
UNSEEN_S = 10
"""A change in a period's last seconds, whose report is lost or late, cannot be known at the tick."""
PLUGS = {"tasmota": "plug", "shelly": "shelly-plug", "zigbee2mqtt": "zigbee2mqtt/hall plug", "esphome": "node"}
THERMOMETERS = {
    "tasmota": ("hall", {"topic": "tele/hall/SENSOR", "field": "DS18B20.Temperature", "availability": "tele/hall/LWT"}),
    "shelly": ("hall", {"topic": "hall/events/rpc", "field": "params.temperature:0.tC"}),
    "zigbee2mqtt": ("zigbee2mqtt2/hall", {"topic": "zigbee2mqtt2/hall", "field": "temperature"}),
    "esphome": ("hall", {"topic": "hall/sensor/temperature/state", "availability": "hall/status"}),
}
_SWITCHES_ON = re.compile(rb'\bON\b|"on":true')


@functools.cache
def room(plug="tasmota", thermometer="zigbee2mqtt", output="switch", **more):
    """`more` are settings of the output."""
    heater = {"kind": plug, "topic": PLUGS[plug], **more} | ({"range": [0, 100]} if output == "dimmer" else {})
    heater |= {"channel": "relay"} if plug == "esphome" else {}
    if plug == "esphome" or (plug, output) == ("zigbee2mqtt", "dimmer"):
        heater["protected_by"] = "its own timer"
    device = {
        "sensors": {"temperature": THERMOMETERS[thermometer][1] | {"max_age_s": MAX_AGE_S}},
        "outputs": {"heater": heater},
        "limits": {"warm": {"of": "temperature", "above": LIMIT_C, "rearm": True}},
    }
    tree = {"run": {"rate_hz": 1 / PERIOD_S}, "goal": {"track": {"temperature": {"to": 20}}}, "device": device}
    return prepare_document(Document("room", tree, Path.cwd()))


class World:
    """Each connection keeps its messages in order, as MQTT does. `wish` is what the policy chooses."""

    def __init__(self, plug="tasmota", thermometer="zigbee2mqtt", output="switch", seed=0, mishaps=0.0, **more):
        self.setup, self.rng, self.mishaps = room(plug, thermometer, output, **more), random.Random(seed), mishaps
        self.plug = MAKERS[plug][0](PLUGS[plug], output)
        self.plug.off_after_s = EXPIRY_S
        self.thermometer = MAKERS[thermometer][0](THERMOMETERS[thermometer][0], None, has_thermometer=True)
        self.thermometer.celsius, self.thermometer.report_every_s, self.thermometer.report_change_k = 20.0, 100, 0.1
        self.now_s, self.wish, self.problem, self.heard_ns = 0.0, 1, None, 0
        self.samples, self.sent, self.notes, self.carried, self.levels = [], [], [], [], [(0.0, 0.0)]
        self.cut, self.frozen, self.is_dead, self.is_on_by_hand = set(), set(), False, False
        self._events, self._order, self._free_s, self._retained, self._busy_s = [], itertools.count(), {}, {}, 0.0
        held = HeldPolicy(self.setup.header.epoch)
        held.policy = SimpleNamespace(decide=self._decide, new_recall=lambda: None)
        parts = {"policy": lambda plant: held, "record": self.samples.append}
        self.wiring = wiring_of(self.setup, self._link, self._clock_ns, elapsed_ns=self._clock_ns, **parts)
        self.wiring.endpoint.faults.note = lambda kind, detail: self.notes.append(f"{kind}: {detail}")
        self.devices = Devices(self.wiring)
        self.devices._heard_ns = {0: 0}
        for device in (self.plug, self.thermometer):
            self.publish(device, device.connect(0))
        self.at(1, lambda: self.publish(self.thermometer, self.thermometer.advance(self.now_s)))

    @property
    def steps(self):
        return self.setup.header.layout.records(b"".join(self.samples))

    @property
    def present(self):
        return self.devices.now(self.devices.controllers[0])

    def at(self, time_s, event):
        heapq.heappush(self._events, (time_s, next(self._order), event))

    def run(self, seconds):
        end_s = self.now_s + seconds
        while self.now_s < end_s:
            due_s = end_s if self.is_dead else self.devices.due_ns / 1e9 + 1e-6
            next_s = min(self.now_s + (1 if self.now_s < self._busy_s else 5), due_s, end_s)
            self.now_s = max(self.now_s, min(next_s, self._events[0][0]) if self._events else next_s)
            while self._events and self._events[0][0] <= self.now_s:
                heapq.heappop(self._events)[2]()
            for device in (self.plug, self.thermometer):
                if device not in self.frozen:
                    self.publish(device, device.advance(self.now_s))
            if not self.is_dead:
                self.devices.poll(self._clock_ns())
        return self

    def publish(self, device, messages):
        if self.plug.level != self.levels[-1][1]:
            self.levels.append((self.now_s, self.plug.level))
        for message in () if device in self.cut else messages:
            # A message that nothing would repeat is lost only with its connection.
            self._carry(device, functools.partial(self._at_broker, message), can_lose=not message.retained)

    def press(self):
        self.publish(self.plug, self.plug.press(self.now_s))
        self.is_on_by_hand = self.plug.is_on

    def reboot(self, is_power_cut=True):
        self.publish(self.plug, self.plug.reboot(self.now_s, is_power_cut))
        if self.plug.REBOOT_DROPS_LINK:
            self.disconnect(self.plug, 3)

    def disconnect(self, device, seconds):
        def connect():
            self.cut.discard(device)
            self.publish(device, device.connect(self.now_s))

        if device not in self.cut:
            self.cut.add(device)
            will = functools.partial(self._carry, device, functools.partial(self._at_broker, device.will), False)
            self.at(self.now_s + min(WILL_AFTER_S, seconds), will)
            self.at(self.now_s + seconds, connect)

    def lose_broker(self, seconds):
        def subscribe():
            self.problem = None
            for message in list(self._retained.values()):
                self._deliver(message)

        if not self.problem:
            self.problem = "lost the connection"
            self.at(self.now_s + seconds, subscribe)

    def stop(self, seconds):
        self.wiring.holds.add(ALL_PLANTS, STOP)
        self.at(self.now_s + seconds, self.wiring.holds.start)

    def send(self, topic, payload, retain=False):
        assert not retain
        self.sent.append((self.now_s, topic, payload))
        self._busy_s = self.now_s + 8
        if not self.problem:
            self._carry("controller", functools.partial(self._at_plug, Message(topic, payload)), can_lose=True)

    def raise_if_failed(self):
        pass

    def _link(self, subscriptions, on_message, wait_for_broker):
        self._subscriptions, self._on_message = subscriptions, on_message
        return self

    def _clock_ns(self):
        return round(self.now_s * 1e9)

    def _decide(self, inputs, mask, *_):
        wish = self.wish() if callable(self.wish) else self.wish
        if self.plug.output == "dimmer":
            return (float(wish),)
        return wish if not mask or mask[0] >> wish & 1 else 1 - wish

    def _carry(self, sender, arrive, can_lose):
        is_lost, is_late, is_repeated = (self.rng.random() < self.mishaps for _ in range(3))
        delay_s = self.rng.uniform(0, LATEST_S) if is_late else 0.05
        self._free_s[sender] = time_s = max(self._free_s.get(sender, 0), self.now_s + delay_s)
        for _ in range(0 if is_lost and can_lose else 1 + is_repeated):
            self.at(time_s, arrive)

    def _at_broker(self, message):
        if message.retained:
            self._retained[message.topic] = message
        self._deliver(message._replace(retained=False))

    def _deliver(self, message):
        if message.topic in self._subscriptions and not (self.problem or self.is_dead):
            self.carried.append((self.now_s, message))
            self._on_message(*message)

    def _at_plug(self, message):
        if self.plug not in self.cut | self.frozen:
            self.is_on_by_hand &= not _SWITCHES_ON.search(message.payload)
            self.publish(self.plug, self.plug.receive(message, self.now_s))


def trial(seed, periods=20):
    """One life full of mishaps, which ends badly. It returns the count of steps, and raises if anything was false."""
    rng, kinds = random.Random(seed), list(PLUGS)
    output = "dimmer" if seed % 5 == 4 else "switch"
    world = World(kinds[seed % 4], rng.choice(kinds), output, seed, mishaps=0.05)
    world.wish = lambda: rng.choice([0, 30, 80] if output == "dimmer" else [0, 1])
    thermometer, truths, stops = world.thermometer, [(0.0, 20.0)], []
    values = iter(rng.sample([tenths / 10 for tenths in range(100, 270) if tenths != 200], 2 * periods))

    def drift():
        thermometer.celsius = next(values)
        truths.append((world.now_s, thermometer.celsius))

    def silence(device, seconds):
        """A thermometer that has no power cannot greet, but its bridge can."""
        if device is thermometer and device.REBOOT_DROPS_LINK:
            return world.disconnect(device, seconds)
        world.frozen.add(device)
        world.at(world.now_s + seconds, lambda: world.frozen.discard(device))
        if device is thermometer:
            world.at(world.now_s + rng.uniform(0, seconds), lambda: world.disconnect(device, 3))

    def stop():
        stops.append((world.now_s, world.now_s + 70))
        world.stop(70)

    mishaps = [world.press] * 4 + [
        stop,
        lambda: world.reboot(rng.random() < 0.5),
        lambda: world.disconnect(rng.choice([world.plug, thermometer]), rng.uniform(1, 250)),
        lambda: world.lose_broker(rng.uniform(1, 250)),
        lambda: silence(thermometer, rng.uniform(100, 400)),
    ]
    for at in range(2 * periods):
        world.at((at + rng.random()) * PERIOD_S / 2, drift)
    for mishap in [rng.choice(mishaps[1 + seed % 2 :]) for _ in range(periods // 3)]:
        if mishap is not stop or not stops:
            world.at(rng.uniform(0, (periods - 1) * PERIOD_S), mishap)
    world.run(periods * PERIOD_S + rng.uniform(0, PERIOD_S))

    def were_true(start_s, end_s, history):
        first = bisect.bisect(history, (start_s, 1e9)) - 1
        return [value for time_s, value in history[max(first, 0) :] if time_s <= end_s]

    for step in world.steps:
        start_s = step["time_ns"] / 1e9
        acted = step["action_values"][0] / 100 if output == "dimmer" else step["action"]
        levels = were_true(start_s + PERIOD_S / 4, start_s + PERIOD_S - UNSEEN_S, world.levels)
        assert all(abs(level - acted) < 0.011 for level in levels), ("a false action", seed, start_s)
        for reading, time_s in ((step["obs"][0], start_s), (step["next_obs"][0], start_s + PERIOD_S)):
            assert reading in were_true(time_s - MAX_AGE_S - LATEST_S, time_s, truths), ("a false reading", seed)
    for time_s in (time_s for time_s, _, payload in world.sent if _SWITCHES_ON.search(payload)):
        recent = were_true(time_s - MAX_AGE_S - LATEST_S, time_s, truths)
        said = [one.payload for when_s, one in world.carried if when_s <= time_s and "hall" in one.topic.split("/")]
        heard = next(float(found[-1]) for one in reversed(said) if (found := re.findall(_READING, one)))
        assert heard in recent and heard <= LIMIT_C, ("on, with a stale or a high reading", seed, time_s)
        assert not any(start_s < time_s < min(end_s, stops[0][1]) for start_s, end_s in stops), ("on, stopped", seed)

    if (ending := seed // 4 % 3) == 0:
        world.is_dead = True
    elif ending == 1:
        world.run(0).cut.add(world.plug)
        world._events.clear()
    else:
        world.problem = "the broker is dead"
        world._events.clear()
    has_timer = not world.is_on_by_hand and (output, kinds[seed % 4]) != ("dimmer", "zigbee2mqtt")
    assert not (world.run(EXPIRY_S + LATEST_S).plug.is_on and has_timer), ("on after the expiry", seed)
    return len(world.samples)


_READING = re.compile(rb'(?:^|"[Tt]emperature":|"tC":)(\d+\.\d+)')
