"""An ESPHome node, with a switch or a light called `relay`, and a sensor called `temperature`."""

import math
from typing import Any

from rtpace.device.adapter import Message
from rtpace.device.standins.base import Output, StandIn, is_number, state_text, table_in


class EspHome(StandIn):
    report_every_s = 60.0
    off_after_s = math.inf
    """It has no timer, unless its owner has added a script that each command restarts."""

    def __init__(self, topic: str, output: Output = "switch", has_thermometer: bool = False) -> None:
        super().__init__(topic, output, has_thermometer)
        self._platform = "light" if output == "dimmer" else "switch"
        self._relay, self._sensor = f"{topic}/{self._platform}/relay", f"{topic}/sensor/temperature"
        self.topics = [f"{self._relay}/command"] if output else []
        self.will = Message(f"{topic}/status", b"offline", True)

    def _greet(self) -> None:
        self._send(self.will.topic, "online", True)
        if self.output:
            light = {"schema": "json", "supported_color_modes": ["brightness"]} if self.output == "dimmer" else {}
            self._describe(self._relay, light | {"cmd_t": f"{self._relay}/command"})
            self._tell_state()
        if self.has_thermometer:
            self._describe(self._sensor, {"dev_cla": "temperature", "unit_of_meas": "°C", "stat_cla": "measurement"})
            self._report()

    def _describe(self, entity: str, config: dict[str, Any]) -> None:
        *_, platform, name = entity.split("/")
        config |= {"name": name.title(), "stat_t": f"{entity}/state", "avty_t": self.will.topic}
        device = {"ids": self.mac.lower(), "name": self.topic, "sw": "2024.11.0", "mf": "Espressif"}
        config |= {"uniq_id": f"ESP{platform}{name}", "dev": device}
        self._send(f"homeassistant/{platform}/{self.topic}/{name}/config", config, True)

    def _report(self) -> None:
        if self.has_thermometer:
            self._send(f"{self._sensor}/state", "nan" if self.celsius is None else f"{self.celsius:.1f}", True)

    def _obey(self, topic: str, text: str) -> None:
        request: dict[str, Any] = table_in(text) if self.output == "dimmer" else {"state": text}
        if is_number(level := request.get("brightness", "")):
            self.brightness = min(max(level, 0), 255) / 255 or self.brightness
        states = {"ON": True, "OFF": False, "TOGGLE": not self.is_on}
        self._switch(states.get(str(request.get("state")).upper(), self.is_on) and level != 0, "MQTT")

    def _switch(self, is_on: bool, source: str) -> None:
        """A switch says nothing unless it changes. A light answers each command."""
        was_on, self.is_on = self.is_on, is_on
        self._flips_s = self._now_s + self.off_after_s if is_on else math.inf
        if was_on != is_on or self.output == "dimmer":
            self._tell_state()

    def _start(self, is_power_cut: bool) -> None:
        self.is_on = False

    def _tell_state(self) -> None:
        state = state_text(self.is_on)
        light = {"color_mode": "brightness", "state": state, "brightness": int(255 * self.brightness), "color": {}}
        self._send(f"{self._relay}/state", light if self.output == "dimmer" else state, True)
