"""The simulated room, with one maker's plug on its heater and another's thermometer on its wall."""

import numpy as np

from rtpace.device.standins.base import StandIn
from rtpace.device.standins.esphome import EspHome
from rtpace.device.standins.shelly import Shelly
from rtpace.device.standins.tasmota import Tasmota
from rtpace.device.standins.zigbee2mqtt import Zigbee2Mqtt
from rtpace.sim.room import MOMENT_S, Room

MAKERS: dict[str, tuple[type[StandIn], str, str]] = {
    "tasmota": (Tasmota, "demo_plug", "demo_room"),
    "shelly": (Shelly, "shellyplusplugs-demo", "shellyplusht-demo"),
    "zigbee2mqtt": (Zigbee2Mqtt, "zigbee2mqtt-demo/demo_plug", "zigbee2mqtt-demo/demo_room"),
    "esphome": (EspHome, "demo-plug", "demo-room"),
}
"""With the topics of its plug and its thermometer. A real Zigbee2MQTT on the broker keeps its own bridge's state."""


class Home:
    """`speed` hurries the room and the devices' reports. Their off-timers keep to the time that they are given."""

    def __init__(self, room: Room, plug_maker: str, thermometer_maker: str, seed: int, speed: float = 1.0) -> None:
        self.room, self._rng, self.speed = room, np.random.default_rng(seed), speed
        self.plug = MAKERS[plug_maker][0](MAKERS[plug_maker][1])
        self.thermometer = MAKERS[thermometer_maker][0](MAKERS[thermometer_maker][2], None, has_thermometer=True)
        self.thermometer.celsius = room.reading_c
        self.thermometer.report_every_s /= speed
        if isinstance(self.thermometer, Zigbee2Mqtt):  # these three are as the guide has their owner set them
            self.thermometer.report_change_k = 0.1
        if isinstance(self.thermometer, Shelly):
            self.thermometer.status_ntf = True
        if isinstance(self.plug, EspHome):
            self.plug.off_after_s = 3 * room.period_s / speed

    def advance(self, now_s: float) -> None:
        """Up to this time since its start, with the plug as it is now."""
        while self.room.time_s + MOMENT_S <= now_s * self.speed:
            self.room.pass_moment(self.plug.level, self._rng)
        self.thermometer.celsius = self.room.reading_c
