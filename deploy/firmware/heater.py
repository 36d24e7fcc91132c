"""An example device in MicroPython: docs/protocol.md, with a simulated heater in place of hardware.

    micropython heater.py HOST PORT PREFIX RATE_HZ

The rig never resets and sends no reward: heater.toml and heater_reward.py are the controller's side. For your own rig,
replace the class Rig. On a board, join the network first, and call `main` from main.py.
"""

import json
import os
import random
import sys
import time

from tiny_mqtt import Client

ACTIONS = 2
SAFE_ACTION = 0  # off
MAX_TTL_MS = 500_000  # ticks_us wraps, and cannot span more


class Rig:
    """A heating element in a block of metal. Only the block has a thermometer. One period is one second."""

    def __init__(self):
        self.element = self.block = 20.0
        self.heating = False

    def apply(self, action):
        self.heating = action == 1

    def measure(self):
        self.element += 6.0 * self.heating - 0.3 * (self.element - self.block)
        self.block += 0.1 * (self.element - self.block) - 0.04 * (self.block - 20.0)
        return [round(self.block + random.uniform(-0.02, 0.02), 2)]


class Device:
    """A command is kept as (n, action, the time of its expiry)."""

    def __init__(self, rig):
        self.rig = rig
        self.boot = int.from_bytes(os.urandom(3), "big")
        self.n = -1
        self.tick_us = time.ticks_us()
        self.action = SAFE_ACTION
        self.in_force = self.pending = None
        self.awaits_answer = False
        self.timing = {}
        rig.apply(SAFE_ACTION)

    def since_tick_us(self):
        return time.ticks_diff(time.ticks_us(), self.tick_us)

    def put_in_force(self, command, at_tick=False):
        action = command[1] if command else SAFE_ACTION
        if action != self.action:
            self.rig.apply(action)
            if not at_tick:
                self.timing["lag"] = max(1, self.since_tick_us())
        self.action, self.in_force = action, command

    def check_expiry(self):
        if self.in_force and has_passed(self.in_force[2]):
            self.put_in_force(None)

    def obey(self, payload):
        try:
            message = json.loads(payload)
            if message["v"] != 1:
                return
            if message.get("stop"):
                self.awaits_answer, self.pending = False, None
                self.put_in_force(None)
                return
            expires_us = time.ticks_add(self.tick_us, 1000 * min(message["ttl"], MAX_TTL_MS))
            is_current = self.awaits_answer and (message["boot"], message["n"]) == (self.boot, self.n)
            if not is_current or message["a"] not in range(ACTIONS) or has_passed(expires_us):
                return
        except (ValueError, KeyError, TypeError, OverflowError):
            return
        self.awaits_answer = False
        self.timing["rtt"] = self.since_tick_us()
        command = (self.n, int(message["a"]), expires_us)
        if message.get("next"):
            self.pending = command
        else:
            self.put_in_force(command)

    def tick(self):
        now_us = time.ticks_us()
        readings = self.rig.measure()
        if self.pending and not has_passed(self.pending[2]):
            self.put_in_force(self.pending, at_tick=True)
        self.n += 1
        dt = time.ticks_diff(now_us, self.tick_us)
        observation = {"v": 1, "boot": self.boot, "n": self.n, "dt": dt, "obs": readings, "a": self.action}
        observation.update(self.timing)
        if self.in_force:
            observation["cmd"] = self.in_force[0]
        self.tick_us, self.timing, self.pending, self.awaits_answer = now_us, {}, None, True
        return json.dumps(observation, separators=(",", ":")).encode()


def has_passed(time_us):
    return time.ticks_diff(time.ticks_us(), time_us) >= 0


def main(host, port, prefix, rate_hz, user=None, password=None):
    device = Device(Rig())
    client = Client(host, port, f"heater-{device.boot}", prefix + "/device/0/cmd", user, password)
    try:
        serve(device, client, prefix, round(1e6 / rate_hz))
    finally:  # an output keeps its level after a sensor's exception or Ctrl-C
        device.rig.apply(SAFE_ACTION)


def serve(device, client, prefix, period_us):
    due_us = time.ticks_us()
    while True:
        device.check_expiry()
        if has_passed(due_us):
            client.publish(prefix + "/device/0/obs", device.tick())
            while has_passed(due_us):
                due_us = time.ticks_add(due_us, period_us)
        if not device.in_force:  # connecting blocks, so it is done only on the safe action
            client.connect_if_down()
        deadlines_us = (due_us, device.in_force[2]) if device.in_force else (due_us,)
        wait_us = min(time.ticks_diff(deadline_us, time.ticks_us()) for deadline_us in deadlines_us)
        for payload in client.receive(max(0, min(100, wait_us // 1000))):
            device.obey(payload)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3], float(sys.argv[4]))
