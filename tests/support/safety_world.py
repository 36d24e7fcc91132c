"""A rig, its broker and its controllers under every kind of trouble, beside a plain model of who must act.

The controllers are the product's own `Devices`, from a message's bytes to a command's. Only the socket and the thread
that runs the user's code are stood in for. The model shares no code with them: it is docs/safety.md's table.
"""

import functools
import itertools
import json
import random
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

from rtpace.config.documents import Document
from rtpace.config.setup import prepare_document
from rtpace.core.samples import Chooser
from rtpace.core.snapshot import HeldPolicy, Phase
from rtpace.device.code_thread import outcome_of
from rtpace.measure.memory import Memory
from rtpace.runtime.plants.devices import Devices
from rtpace.runtime.plants.holds import ALL_PLANTS, PAUSE, STOP, Holds, SharedHolds, decode_holds, encode_holds
from support.device_rigs import wiring_of

ACTIONS = OFF, HEAT, COOL, VENT, BRAKE, GO = "off", "heat", "cool", "vent", "brake", "go"
"""One for each who may act: the safe action, three limits, the fallback and the policy.

On a rig with a continuous output, each stands for the value that is its index.
"""
PERIOD_S, TICKS = 0.1, 120
RANGES = {"T": (-20, 150), "P": (0, 10)}
LIMITS = {
    "hot": {"of": "T", "above": 80, "action": COOL, "rearm": False, "margin": 5},
    "frost": {"of": "T", "below": 5, "action": HEAT, "rearm": True, "margin": 3},
    "burst": {"of": "P", "above": 9, "action": VENT, "rearm": False, "margin": 0},
    "runaway": {"of": "warming", "above": 450, "rearm": True, "margin": 400},
}
TEMPERATURES = [20, 30, 40] * 8 + [2, 6, 7, 72, 72, 77, 90]
PRESSURES = [1, 2] * 12 + [4, 4, 4, 6, 6, 6, 9.5]
CHOOSERS = {
    "near a limit": Chooser.LIMIT,
    "paused": Chooser.NO_DATA,
    "no data": Chooser.NO_DATA,
    "policy": Chooser.POLICY,
}
ACTORS = dict.fromkeys(CHOOSERS, "the fallback") | {"policy": "the policy", "limit": "a limit"}
BAD = [None, "nan", "broken", -127, 200, 65535, 1e38]


class Code:
    """The user's functions. Each spoils its arguments, and raises when the world says."""

    failing, has_raised = None, False

    @classmethod
    def call(cls, name, result, *arguments):
        for array in arguments:
            array[:] = -1000
        if cls.failing == name:
            cls.has_raised = True
            raise ValueError("outside my table")
        return result


def reward(before, action, after):
    return Code.call("reward", 0.5)


def features(observation, context):
    return Code.call("features", [observation[1]], observation)


def when(observation, context):
    return Code.call("when", bool(observation[1] > 5), observation)


def brake(observation, context):
    return Code.call("brake", ACTIONS.index(BRAKE), observation)


@functools.cache
def rig_of(fallback, left_out, is_continuous):
    """A set-up, and a learned policy that says GO and has data up to a pressure of 3."""
    device = {
        "observations": ["T", "P"],
        "actions": list(ACTIONS),
        "safe_action": OFF,
        "reward": reward,
        "ranges": RANGES,
        "derived": {"warming": {"kind": "rate", "of": "T"}, "smooth": {"kind": "mean", "of": "P", "ticks": 3}},
        "limits": {name: limit for name, limit in LIMITS.items() if name not in left_out},
    }
    if is_continuous:
        del device["actions"], device["safe_action"]
        device["outputs"] = {"u": {"range": [0, len(ACTIONS) - 1], "safe": 0}}
        for name, limit in device["limits"].items():
            device["limits"][name] = limit | {"action": {"u": ACTIONS.index(limit.get("action", OFF))}}
    near = {"controller": brake, "limits": {"T": {"high": 75, "margin": 5}}}
    tree = {
        "plant": {"reward_range": [0, 1], "action_levels": len(ACTIONS) if is_continuous else None},
        "run": {"rate_hz": 1 / PERIOD_S},
        "device": device,
        "metric": {"lipschitz": 1, "radius": 1, "features": features},
        "fallback": {None: {}, "limits": near, "when": near | {"when": when}}[fallback],
    }
    Code.failing = None
    setup = prepare_document(Document("rig", tree, Path.cwd()))
    held = HeldPolicy(replace(setup.header.epoch, phase=Phase.EXPLOITING))
    held.policy = SimpleNamespace(decide=lambda *_: ACTIONS.index(GO), has_data=lambda inputs, *_: inputs[0] <= 3)
    held.policy.new_recall = lambda: None
    return setup, held


class Model:
    """What one controller must answer. `world.stopped` and `world.latched` are the rig's, whoever controls it."""

    def __init__(self, world):
        self.world, self.tripped, self.newest, self.recent = world, set(), -1, []

    def hear(self, tick, readings, is_ready, is_well_formed):
        """Judges the limits, and returns the name of the limit that acts, if any."""
        self.values = {name: value for name, value in readings.items() if isinstance(value, int | float)}
        self.sound = {name for name, value in self.values.items() if RANGES[name][0] <= value <= RANGES[name][1]}
        self.is_bad = not is_well_formed or len(self.sound) < 2
        if is_well_formed:
            self._derive(tick, is_ready)
        acting, blind = [], []
        for name, limit in self.world.limits.items():
            value, low, high = self.values.get(limit["of"]), limit.get("below", -1e99), limit.get("above", 1e99)
            if value is not None and not low <= value <= high:
                self.tripped.add(name)
                acting.append(name)
            elif name in self.tripped and limit["of"] in self.sound:
                if low + limit["margin"] <= value <= high - limit["margin"]:
                    self.tripped.remove(name)
                else:
                    acting.append(name)
            elif limit["of"] not in self.sound:
                blind.append(name)
        self.world.latched |= any(not LIMITS[name]["rearm"] for name in self.tripped)
        for name in acting:
            earlier = list(LIMITS)[: list(LIMITS).index(name)]
            yields = (blind or self.world.latched) if LIMITS[name]["rearm"] else set(blind) & set(earlier)
            if LIMITS[name]["of"] in self.sound or not yields:
                return name
        return None

    def _derive(self, tick, is_ready):
        self.recent = [*self.recent[-2:], {name: self.values[name] for name in self.sound}][
            0 if tick == self.newest + 1 else -1 :
        ]
        if sum("T" in one for one in self.recent[-2:]) == 2:
            self.values["warming"] = (self.recent[-1]["T"] - self.recent[-2]["T"]) / PERIOD_S
            self.sound.add("warming")
        if sum("P" in one for one in self.recent) == 3:
            self.sound.add("smooth")
        self.newest, self.recent = tick, self.recent if is_ready else []

    def answer(self, limit, is_ready, has_policy, code):
        """The row of the table that applies, and its action. None is no command. `code` is ok, failed, late or hung."""
        world, values = self.world, self.values
        is_whole, is_near = len(self.sound) == 4, world.fallback and values.get("T", 0) > 70
        is_blind = any(one["of"] not in self.sound for one in world.limits.values())
        rows = [
            ("stop", world.stopped, OFF),
            ("limit", limit, limit and LIMITS[limit].get("action", OFF)),
            ("latch", world.latched, OFF),
            ("unheard latch", not world.process.is_current, OFF),
            ("bad reading", self.is_bad, OFF),
            ("hung code", code == "hung", OFF),
            ("blind", is_blind or (not is_whole and (is_near or world.fallback == "when")), OFF),
            ("late code", code == "late", None),
            ("failed code", code == "failed", OFF),
            ("paused with no fallback", world.paused and not world.fallback, OFF),
            ("no policy", not has_policy and not world.fallback, OFF),
            ("not ready", not is_ready, OFF),
            ("no history", not is_whole, None),
            ("near a limit", is_near or (world.fallback == "when" and values.get("P", 0) > 5), BRAKE),
            ("paused", world.paused, BRAKE),
            ("no data", world.fallback and (not has_policy or values.get("P", 0) > 3), BRAKE),
            ("policy", True, GO),
        ]
        return next((row, action) for row, applies, action in rows if applies)


class Process:
    """One life of a controller. Its `folder` and its `computer` can outlast it."""

    def __init__(self, world, folder, computer):
        self.world, self.folder, self.computer, self.model = world, folder, computer, Model(world)
        self.is_connected, self.has_policy, self.calls = False, world.rng.random() < 0.7, []
        self.has_untold_latch, self.is_current = False, True
        self.holds = SharedHolds([0])
        self.holds.recall(folder)
        for scope, holds in computer.items():
            self.holds.merge(scope, holds)
        wiring = wiring_of(
            world.setup,
            self._link,
            policy=lambda plant: world.policy,
            has_policy=lambda: self.has_policy,
            holds=self.holds,
            are_holds_current=lambda: self.is_current,
            code_thread=SimpleNamespace(start=lambda *call: self.calls.append(call), position=""),
            record=lambda sample: world.samples.append(sample),
            elapsed_ns=lambda: round(world.tick * PERIOD_S * 1e9),
            memory=folder,
        )
        self.devices = Devices(wiring)

    def _link(self, subscriptions, on_message, wait_for_broker):
        self.deliver = on_message
        return self

    def send(self, topic, payload, retain=False):
        if self.is_connected and retain:
            self.world.store(topic, payload)
        elif self.is_connected:
            self.world.commands.append(json.loads(payload))

    def hear_holds(self, topic, payload):
        self.holds.hear(topic.rpartition("/")[2], decode_holds(payload))
        self.deliver(topic, payload, False)

    def connect(self):
        self.is_connected = True
        self.holds.doubt_broker()
        self.world.latched |= self.has_untold_latch
        self.has_untold_latch = False
        for topic, payload in list(self.world.retained.items()):
            self.hear_holds(topic, payload)
        self.tend()

    def tend(self):
        for scope, holds in self.holds.unstored().items():
            self.send(f"rig/holds/{scope}", encode_holds(holds), retain=True)
        self.holds.remember(self.folder)
        self.computer |= {s: holds.merged(self.computer.get(s, Holds())) for s, holds in self.holds.copies.items()}

    def run_code(self):
        while self.calls:
            call, finish = self.calls.pop()
            finish(outcome_of(call))


class World:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.fallback = rng.choice([None, "limits", "when"])
        self.is_continuous, left_out = seed % 4 == 3, rng.choice([(), (), ("runaway",), ("runaway", "hot")])
        self.setup, self.policy = rig_of(self.fallback, left_out, self.is_continuous)
        self.limits = {name: LIMITS[name] for name in self.setup.config.device.limits}
        self.stopped = self.paused = self.latched = False
        self.row, self.action, self.answered_by = None, OFF, None
        self.retained, self.commands, self.samples, self.lost = {}, [], [], []
        self.rows, self.events = Counter(), Counter()
        self.tick, self.hung_ticks, self._tokens = 0, 0, itertools.count()
        self.computers, self.cut_off = [{}, {}], None
        self.process = Process(self, Memory(), self.computers[0])
        self.process.connect()

    def run(self):
        rng = self.rng
        chances = {
            self.kill: 0.02,
            self.take_over: 0.02,
            self.come_back: 0.1,
            self.restart_broker: 0.02,
            self.stop: 0.02,
            self.pause: 0.04,
            self.start: 0.3,
            self.deliver_late: 0.05,
        }
        for self.tick in range(TICKS):
            for event, chance in chances.items():
                if rng.random() < chance and event() is not False:
                    self.events[event.__name__] += 1
            self.process.has_policy |= rng.random() < 0.1
            self.process.is_current = rng.random() > 0.03
            self.process.devices._obey_holds()
            self.answered_by = None
            self.report()
        steps = self.setup.header.layout.records(b"".join(self.samples))
        assert set(steps["obs"][:, 0]) | set(steps["next_obs"][:, 0]) <= set(TEMPERATURES), "a spoiled step was kept"
        return self

    def store(self, topic, payload):
        self.retained[topic] = payload
        if self.process.is_connected:
            self.process.hear_holds(topic, payload)

    def kill(self):
        """With no time to write anything down. The next one may have another folder and another computer."""
        old, old.is_connected, self.answered_by = self.process, False, None
        if self.rng.random() < 0.3:
            self.rng.choice([self.stop, self.pause])()
        folder, computer = self.rng.choice([old.folder, Memory()]), self.rng.choice(self.computers)
        self.process, self.hung_ticks = Process(self, folder, computer), 0
        self.process.connect()

    def take_over(self):
        """The link fails, perhaps just after a reading has latched a limit, and a stand-in is started."""
        if self.cut_off:
            return False
        self.cut_off, self.cut_off.is_connected = self.process, False
        if self.rng.random() < 0.5 and "hot" in self.limits and not self.latched:
            readings = {"T": 90, "P": 1}
            self.cut_off.deliver("rig/device/0/obs", self.message(self.tick, readings, dt=None), False)
            self.cut_off.model.hear(self.tick, readings, True, False)
            self.latched, self.cut_off.has_untold_latch = False, True
        self.cut_off_hung_ticks, self.hung_ticks = self.hung_ticks, 0
        self.process = Process(self, Memory(), self.computers[1])
        self.process.connect()

    def come_back(self):
        """The first controller displaces its stand-in."""
        if not self.cut_off:
            return False
        self.process, self.cut_off, self.hung_ticks = self.cut_off, None, self.cut_off_hung_ticks
        self.process.connect()

    def restart_broker(self):
        """It forgets all. In a power cut the controller ends too, and the next has its folder or its computer."""
        old = self.process
        old.tend()
        self.retained.clear()
        if self.rng.random() < 0.5:
            folder, computer = self.rng.choice([(old.folder, {}), (Memory(), old.computer)])
            self.process, self.hung_ticks = Process(self, folder, computer), 0
        self.process.connect()

    def stop(self):
        self.stopped = True
        self.hold(STOP)

    def pause(self):
        """With no fallback, the policy's command must not run on until the next report."""
        self.paused = True
        is_under_way = self.row == "policy" and self.answered_by is self.process and not self.latched
        self.hold(PAUSE)
        assert all(command.get("stop") for command in self.commands)
        assert self.commands or self.fallback or not is_under_way, "a pause calls for the safe action at once"

    def hold(self, cause):
        self.commands = []
        stored = decode_holds(self.retained.get(topic := f"rig/holds/{ALL_PLANTS}", b""))
        self.store(topic, encode_holds(stored.merged(Holds({f"order {next(self._tokens)}": cause}))))
        self.answered_by = None

    def start(self):
        self.stopped = self.paused = self.latched = False
        self.process.holds.start()
        self.process.tend()

    def deliver_late(self):
        """A message that newer ones have overtaken."""
        if not self.lost or self.lost[0][0] > self.process.model.newest:
            return False
        tick, readings = self.lost.pop(0)
        self.commands = []
        self.process.deliver("rig/device/0/obs", self.message(tick, readings), False)
        self.latched |= (readings["T"] > 80 and "hot" in self.limits) or readings["P"] > 9
        assert all(command.get("stop") for command in self.commands)

    def message(self, tick, readings, **fields):
        message = {"v": 1, "boot": 1, "n": tick, "dt": round(PERIOD_S * 1e6), "obs": list(readings.values())}
        message |= {"a": ACTIONS.index(self.action), "lag": 1000} | fields
        if self.is_continuous:
            message |= {"v": 2, "u": [None if (value := message.pop("a")) == 99 else value], "out": [[0, 5, 0]]}
        return json.dumps(message).replace('"nan"', "nan").encode()

    def report(self):
        rng, process, tick = self.rng, self.process, self.tick
        readings = {"T": rng.choice(TEMPERATURES), "P": rng.choice(PRESSURES)}
        if rng.random() < 0.05:
            return self.lost.append((tick, readings))
        readings = {name: rng.choice(BAD) if rng.random() < 0.03 else value for name, value in readings.items()}
        is_ready, damage = rng.random() > 0.03, rng.choice([None] * 60 + ["field", "action", "cut"])
        fields = {"ready": is_ready} | {"field": {"dt": "soon"}, "action": {"a": 99}}.get(damage, {})
        payload = self.message(tick, readings, **fields)[: -5 if damage == "cut" else None]
        Code.failing, Code.has_raised = rng.choice([None] * 30 + ["reward", "features", "when", "brake"]), False

        self.commands, was_hung, kept = [], self.hung_ticks > 0, len(self.samples)
        process.deliver("rig/device/0/obs", payload, False)
        limit = process.model.hear(tick, {} if damage == "cut" else readings, is_ready, damage is None)
        if not was_hung and process.calls and rng.random() < 0.03:
            self.hung_ticks = rng.randrange(1, 6)
        elif not was_hung:
            process.run_code()
        code = "hung" if was_hung else "late" if self.hung_ticks else "failed" if Code.has_raised else "ok"
        row, action = process.model.answer(limit, is_ready, process.has_policy, code)
        sent = [ACTIONS[int(one["u"][0] if "u" in one else one.get("a", 0))] for one in self.commands]
        assert sent == [action] * (action is not None), f"tick {tick}: {row} calls for {action}, not {sent}: {payload}"
        assert all(("jump" in one) != (row in CHOOSERS) for one in self.commands if "u" in one), f"{row} and its slew"
        assert all(command.get("n", tick) == tick for command in self.commands), "an old observation was answered"
        for step in self.setup.header.layout.records(b"".join(self.samples[kept:])):
            if step["chooser"] != Chooser.OTHER:
                assert step["chooser"] == CHOOSERS[self.row], f"tick {tick}: {self.row} calls for another chooser"
        self.row, self.action, self.answered_by = row, action or self.action, process
        now = process.devices.now(process.devices.controllers[0])
        if action and (row != "limit" or action != OFF):
            assert now.actor == ACTORS.get(row, "the safe action"), f"{row} calls for another actor than {now.actor}"
            assert ("paused" in now.why) == ("paused" in row), f"{row} calls for another reason than {now.why}"
        self.rows[row] += 1

        if was_hung:
            self.hung_ticks -= 1
            if not self.hung_ticks:
                self.commands = []
                process.run_code()
                assert not self.commands, "code that returned too late was obeyed"
        if rng.random() < 0.7:
            process.tend()
