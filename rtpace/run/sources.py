"""Picks the source of steps that a configuration describes."""

from rtpace.run.device.source import Devices
from rtpace.run.step_source import StepSource, Wiring
from rtpace.run.ticking import TickingPlants


def open_source(wiring: Wiring) -> StepSource:
    return Devices(wiring) if wiring.setup.config.device else TickingPlants(wiring)
