"""An example device in MicroPython, with a continuous output: the rig of heater.py, on 8 bits of PWM.

    micropython dimmer.py HOST PORT PREFIX RATE_HZ

dimmer.toml is the controller's side.
"""

import sys

import heater
from device import run


class Rig(heater.Rig):
    OUTPUTS = ((0, 100, 0, 1000),)  # per cent: lowest, highest, safe, and the most change in a second

    def apply(self, values):
        self.heating = round(values[0] / 100 * 255) / 255
        return [100 * self.heating]


if __name__ == "__main__":
    run(Rig(), sys.argv[1], int(sys.argv[2]), sys.argv[3], float(sys.argv[4]))
