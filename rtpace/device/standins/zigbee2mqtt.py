"""Zigbee2MQTT 2, and one device behind it. The link is the bridge's, and each message has all that it has cached."""

import math
from typing import Any

from rtpace.device.adapter import Message
from rtpace.device.standins.base import Output, StandIn, is_number, state_text, table_in

_POWER_ON_BEHAVIORS = ("off", "on", "toggle", "previous")


class Zigbee2Mqtt(StandIn):
    REBOOT_DROPS_LINK = False
    report_every_s = 3600.0
    report_change_k = 1.0
    power_on_behavior = "previous"
    has_timer = True
    """Some firmware takes `on_time` and stays on."""
    is_in_range = True
    """Otherwise the bridge neither reaches nor hears the device."""
    tells_availability = False
    tells_last_seen = False

    def __init__(self, topic: str, output: Output = "switch", has_thermometer: bool = False) -> None:
        """The topic is whole, as in zigbee2mqtt/hall."""
        super().__init__(topic, output, has_thermometer)
        self._base, _, self._name = topic.partition("/")
        self._address = f"0x0012{self.mac.lower()}"
        self.topics = [f"{topic}/set", f"{topic}/set/#", f"{topic}/get", f"{topic}/get/#"]
        self.will = Message(f"{self._base}/bridge/state", b'{"state":"offline"}', True)
        self._cache: dict[str, Any] = {"state": "OFF"} if output else {}
        self._off_wait_s, self._waits_until_s = 0.0, -math.inf

    def tell_battery(self, now_s: float) -> list[Message]:
        """A report of something else, which repeats the cached temperature."""
        self._run_timer(now_s)
        self._hear({"battery": 90})
        return self._sent()

    def _greet(self) -> None:
        self._send(self.will.topic, {"state": "online"}, True)
        watched = [self.will.topic]
        if self.tells_availability:
            watched.append(f"{self.topic}/availability")
            self._send(watched[-1], {"state": "online" if self.is_in_range else "offline"}, True)
        shared = {
            "availability": [{"topic": one, "value_template": "{{ value_json.state }}"} for one in watched],
            "device": {"identifiers": [f"zigbee2mqtt_{self._address}"], "name": self._name},
            "origin": {"name": "Zigbee2MQTT"},
            "state_topic": self.topic,
        }
        entities: dict[tuple[str, str], dict[str, Any]] = {}
        command = {"command_topic": f"{self.topic}/set", "name": None}
        if self.output == "switch":
            entities["switch", "switch"] = command | {"value_template": '{{ value_json["state"] }}', "payload_on": "ON"}
        elif self.output:
            entities["light", "light"] = command | {"schema": "json", "brightness": True, "brightness_scale": 254}
        for field, unit in (("temperature", "°C"), ("battery", "%")) if self.has_thermometer else ():
            reading = {"value_template": f'{{{{ value_json["{field}"] }}}}', "unit_of_measurement": unit}
            category = {"entity_category": "diagnostic"} if field == "battery" else {}
            entities["sensor", field] = reading | category | {"device_class": field}
        for (platform, name), entity in entities.items():
            config = shared | entity | {"unique_id": f"{self._address}_{name}_zigbee2mqtt"}
            self._send(f"homeassistant/{platform}/{self._address}/{name}/config", config, True)
        if self._cache:  # however old it is, and not marked as retained
            self._send(self.topic, self._cache)

    def _report(self) -> None:
        if self.has_thermometer and self.celsius is not None:
            self._hear({"temperature": round(self.celsius, 2)})
        elif self.output:
            self._hear({"state": state_text(self.is_on)})

    def _obey(self, topic: str, text: str) -> None:
        verb, _, key = topic.removeprefix(f"{self.topic}/").partition("/")
        request = table_in(text) or {key or "state": int(text[:9]) if text.isdecimal() else text}
        if not (self.output and self.is_in_range):  # a thermometer sleeps, and a failure is only logged
            return
        if verb == "get":
            known = {"state": state_text(self.is_on), "power_on_behavior": self.power_on_behavior}
            dimmed = {"brightness": round(254 * self.brightness)} if self.output == "dimmer" else {}
            for name, value in (known | dimmed).items():
                if name in request:
                    self._hear({name: value} | (dimmed if name == "state" else {}))
            return
        if (behavior := request.get("power_on_behavior")) in _POWER_ON_BEHAVIORS:
            self.power_on_behavior = behavior
            self._hear({"power_on_behavior": behavior})
        self._set(str(request.get("state")).lower(), request)

    def _set(self, state: str, request: dict[str, Any]) -> None:
        on_s, wait_s, level = request.get("on_time", 0), request.get("off_wait_time", 0), request.get("brightness")
        if self.output == "dimmer" and state != "off" and level is not None and is_number(level):
            # This is another Zigbee command, which has no `on_time`.
            self.brightness = min(max(round(level), 0), 254) / 254 or self.brightness
            self._switch(level > 0, "MQTT")
            self._hear({"state": state_text(self.is_on), "brightness": round(254 * self.brightness)})
        elif state == "on" and request.keys() & {"on_time", "off_wait_time"}:
            if all(is_number(one) and 0 <= one < 6553.5 for one in (on_s, wait_s)):  # 16 bits of tenths
                self._timed_on(on_s, wait_s)
        elif state in ("on", "off", "toggle"):
            self._switch(not self.is_on if state == "toggle" else state == "on", "MQTT")
            self._hear({"state": state_text(self.is_on)})  # the bridge's echo

    def _timed_on(self, on_s: float, wait_s: float) -> None:
        """It has no echo, and cannot shorten a timer. After an early off, it is ignored for the wait."""
        if not self.is_on and self._now_s < self._waits_until_s:
            self._waits_until_s = min(self._waits_until_s, self._now_s + wait_s)
            return
        if self.has_timer:
            self._flips_s = max(self._now_s + on_s, self._flips_s if self._flips_s < math.inf else 0)
            self._off_wait_s = wait_s
        self._switch(True, "MQTT")

    def _switch(self, is_on: bool, source: str) -> None:
        if not is_on:
            self._waits_until_s = self._now_s + (0 if source == "timer" else self._off_wait_s)
            self._flips_s, self._off_wait_s = math.inf, 0
        if is_on != self.is_on:
            self.is_on = is_on
            self._hear({"state": state_text(is_on)})

    def _start(self, is_power_cut: bool) -> None:
        """Its state may now differ from the cached one, and it does not say so."""
        self.is_on = (False, True, not self.is_on, self.is_on)[_POWER_ON_BEHAVIORS.index(self.power_on_behavior)]
        self._off_wait_s, self._waits_until_s = 0, -math.inf
        if self.is_in_range:
            data = {"friendly_name": self._name, "ieee_address": self._address}
            self._send(f"{self._base}/bridge/event", {"type": "device_announce", "data": data})

    def _hear(self, fields: dict[str, Any]) -> None:
        if self.is_in_range:
            self._cache |= fields | {"linkquality": 96}
            if self.tells_last_seen:
                self._cache["last_seen"] = round(1000 * self._now_s)
            self._send(self.topic, self._cache)
