"""An example device in MicroPython, with named actions: a simulated heater that is on or off.

    micropython heater.py HOST PORT PREFIX RATE_HZ

The rig never resets and sends no reward: heater.toml and heater_reward.py are the controller's side. For your own rig,
replace the class Rig, and keep device.py and tiny_mqtt.py. On a board, join the network first, and call `main` from
main.py.
"""

import random
import sys

from device import run


class Rig:
    """A heating element in a block of metal. Only the block has a thermometer. One period is one second."""

    ACTIONS = 2
    SAFE_ACTION = 0  # off

    def __init__(self):
        self.element = self.block = 20.0
        self.heating = False

    def apply(self, action):
        self.heating = action == 1

    def measure(self):
        self.element += 6.0 * self.heating - 0.3 * (self.element - self.block)
        self.block += 0.1 * (self.element - self.block) - 0.04 * (self.block - 20.0)
        return [round(self.block + random.uniform(-0.02, 0.02), 2)]


def main(host, port, prefix, rate_hz, user=None, password=None):
    run(Rig(), host, port, prefix, rate_hz, user, password)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3], float(sys.argv[4]))
