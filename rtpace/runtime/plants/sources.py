"""Picks the source of steps that a configuration describes."""

from rtpace.runtime.plants.devices import Devices
from rtpace.runtime.plants.step_source import StepSource, Wiring
from rtpace.runtime.plants.ticking import TickingPlants


def open_source(wiring: Wiring) -> StepSource:
    return Devices(wiring) if wiring.setup.config.device else TickingPlants(wiring)
