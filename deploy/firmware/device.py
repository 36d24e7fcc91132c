"""docs/protocol.md in MicroPython: all of a device but its rig. heater.py and dimmer.py are rigs.

A rig has `measure`, which returns the readings, and `apply`, which takes an action. For version 1 it has ACTIONS and
SAFE_ACTION. For version 2 it has OUTPUTS, each (lowest, highest, safe) with any slew a second as a fourth, and its
`apply` takes a list of values and returns those that really act.
"""

import json
import math
import os
import sys
import time

from tiny_mqtt import Client

MAX_TTL_MS = 10**12
COARSE_SLEEP_US = 10_000 if sys.platform == "esp32" else 0  # there, any wait lasts until the system's next tick
EAGER_US = 100_000  # how long after a tick its answer is then awaited without sleeping

_ticks_us, _total_us = time.ticks_us(), 0


def clock_us():
    """ticks_us wraps, and cannot span 9 minutes. This does not, so long as it is read more often than that."""
    global _ticks_us, _total_us
    before, _ticks_us = _ticks_us, time.ticks_us()
    _total_us += time.ticks_diff(_ticks_us, before)
    return _total_us


class Device:
    """A command is kept as (n, action, the time of its expiry, whether it may jump)."""

    def __init__(self, rig, period_s):
        self.rig, self.period_s = rig, period_s
        self.outputs = getattr(rig, "OUTPUTS", None)
        self.version = 2 if self.outputs else 1
        self.safe_action = [output[2] for output in self.outputs] if self.outputs else rig.SAFE_ACTION
        self.boot = int.from_bytes(os.urandom(3), "big")
        self.n = -1
        self.tick_us = clock_us()
        self.action = self.apply(self.safe_action)
        self.in_force = self.pending = None
        self.awaits_answer = False
        self.timing = {}

    def apply(self, action):
        """Returns what really acts."""
        applied = self.rig.apply(action)
        return applied if self.outputs else action

    def since_tick_us(self):
        return clock_us() - self.tick_us

    def action_in(self, message):
        """Raises ValueError unless it is one of this rig's."""
        if not self.outputs and message["a"] in range(self.rig.ACTIONS):
            return int(message["a"])
        values = message["u"] if self.outputs else None
        if isinstance(values, list) and len(values) == len(self.outputs) and all(map(math.isfinite, values)):
            return values
        raise ValueError

    def within_limits(self, values, may_jump):
        reached = []
        for at, output in enumerate(self.outputs):
            value, before = values[at], self.action[at]
            if len(output) > 3 and not may_jump:
                step = output[3] * self.period_s
                value = min(max(value, before - step), before + step)
            reached.append(min(max(value, output[0]), output[1]))
        return reached

    def put_in_force(self, command, at_tick=False):
        action = command[1] if command else self.safe_action
        if command and self.outputs:
            action = self.within_limits(action, command[3])
        if action != self.action:
            action = self.apply(action)
        if action != self.action and not at_tick:
            self.timing["lag"] = max(1, self.since_tick_us())
        self.action, self.in_force = action, command

    def check_expiry(self):
        if self.in_force and has_passed(self.in_force[2]):
            self.put_in_force(None)

    def obey(self, payload):
        try:
            message = json.loads(payload)
            if message.get("stop"):
                self.awaits_answer, self.pending = False, None
                self.put_in_force(None)
                return
            expires_us = self.tick_us + 1000 * int(min(message["ttl"], MAX_TTL_MS))
            is_current = self.awaits_answer and (message["boot"], message["n"]) == (self.boot, self.n)
            if message["v"] != self.version or not is_current or has_passed(expires_us):
                return
            command = (self.n, self.action_in(message), expires_us, message.get("jump") is True)
        except (ValueError, KeyError, TypeError, OverflowError, AttributeError):
            return
        self.awaits_answer = False
        self.timing["rtt"] = self.since_tick_us()
        if message.get("next"):
            self.pending = command
        else:
            self.put_in_force(command)

    def tick(self):
        now_us = clock_us()
        readings = self.rig.measure()
        if self.pending and not has_passed(self.pending[2]):
            self.put_in_force(self.pending, at_tick=True)
        self.n += 1
        dt = now_us - self.tick_us
        observation = {"v": self.version, "boot": self.boot, "n": self.n, "dt": dt, "obs": readings}
        observation.update({"u": self.action, "out": self.outputs} if self.outputs else {"a": self.action})
        observation.update(self.timing)
        if self.in_force:
            observation["cmd"] = self.in_force[0]
        self.tick_us, self.timing, self.pending, self.awaits_answer = now_us, {}, None, True
        return json.dumps(observation, separators=(",", ":")).encode()


def has_passed(time_us):
    return clock_us() >= time_us


def run(rig, host, port, prefix, rate_hz, user=None, password=None):
    device = Device(rig, 1 / rate_hz)
    client = Client(host, port, f"device-{device.boot}", prefix + "/device/0/cmd", user, password)
    try:
        serve(device, client, prefix, round(1e6 / rate_hz))
    finally:  # an output keeps its level after a sensor's exception or Ctrl-C
        rig.apply(device.safe_action)


def serve(device, client, prefix, period_us):
    due_us = clock_us()
    while True:
        device.check_expiry()
        if has_passed(due_us):
            client.publish(prefix + "/device/0/obs", device.tick())
            while has_passed(due_us):
                due_us += period_us
        if not device.in_force:  # connecting blocks, so it is done only on the safe action
            client.connect_if_down()
        wait_us = (min(due_us, device.in_force[2]) if device.in_force else due_us) - clock_us() - COARSE_SLEEP_US
        if COARSE_SLEEP_US and device.awaits_answer and device.since_tick_us() < EAGER_US:
            wait_us = 0
        for payload in client.receive(max(0, min(100, wait_us // 1000))):
            device.obey(payload)
