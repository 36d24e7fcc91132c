"""Tasmota 14, with one relay or one dimmer, and a DS18B20."""

import math
import re
from datetime import datetime, timedelta
from typing import Any

from rtpace.device.adapter import Message
from rtpace.device.standins.base import Output, StandIn, state_text

_STATES = {"off": 0, "false": 0, "on": 1, "true": 1, "toggle": 2}
_LOCKED_ON, _INVERTED = 4, 5


class Tasmota(StandIn):
    report_every_s = 300.0
    pulse_time = 0
    power_on_state = 3
    power_key = "POWER"
    """It is POWER1 after `SetOption26 1`."""

    def __init__(self, topic: str, output: Output = "switch", has_thermometer: bool = False) -> None:
        super().__init__(topic, output, has_thermometer)
        self.topics = [f"cmnd/{topic}/#"]
        self.will = Message(f"tele/{topic}/LWT", b"Offline", True)
        self._boots, self._connections = 1, 0

    def _greet(self) -> None:
        self._connections += 1
        self._send(self.will.topic, "Online", True)
        self._send(f"cmnd/{self.topic}/POWER", "")  # it does, and so asks itself for its state
        if self._connections == 1:
            self._send(f"tele/{self.topic}/INFO1", {"Info1": {"Module": "Generic", "Version": "14.3.0(tasmota)"}})
            self._send(f"tele/{self.topic}/INFO3", {"Info3": {"RestartReason": "Power On", "BootCount": self._boots}})
            self._tell_power()
            self._report()
        relay = {None: 0, "switch": 1, "dimmer": 2}[self.output]
        config = {
            **{"dn": self.topic, "fn": [self.topic, *[None] * 7], "mac": self.mac, "md": "Generic", "sw": "14.3.0"},
            **{"ofln": "Offline", "onln": "Online", "state": ["OFF", "ON", "TOGGLE", "HOLD"], "t": self.topic},
            **{"ft": "%prefix%/%topic%/", "tp": ["cmnd", "stat", "tele"], "rl": [relay, *[0] * 7]},
            **{"so": {"4": 0, "20": 0}, "lt_st": int(relay == 2), "ver": 1},
        }
        self._send(f"tasmota/discovery/{self.mac}/config", config, True)
        self._send(f"tasmota/discovery/{self.mac}/sensors", {"sn": self._sensors(), "ver": 1}, True)

    def _report(self) -> None:
        self._send(f"tele/{self.topic}/STATE", self._state())
        if self.has_thermometer and self.celsius is not None:
            self._send(f"tele/{self.topic}/SENSOR", self._sensors())

    def _obey(self, topic: str, text: str) -> None:
        leaf = topic.rpartition("/")[2].lower()
        name = leaf.rstrip("0123456789")
        index = leaf[len(name) :]
        digits = re.match(r"\d{1,9}", text)
        number = int(digits[0]) if digits else _STATES.get(text.lower(), -1)
        if name == "backlog":
            for command, _, value in (part.strip().partition(" ") for part in text.split(";")):
                if command and not command.lower().startswith("backlog"):
                    self._obey(command, value.strip())
        elif name == "power" and self.output and index in ("", "0", "1"):
            if 0 <= number <= 2:
                self._switch(not self.is_on if number == 2 else bool(number), "MQTT")
            else:
                self._tell_power()
        elif name == "dimmer" and self.output == "dimmer":
            if 0 <= number <= 100:
                self.brightness = number / 100 or self.brightness
                if self.is_on != bool(number):  # so a new level alone leaves the timer running
                    self._set_power(bool(number))
            self._answer({self.power_key: state_text(self.is_on), "Dimmer": round(100 * self.brightness)})
        elif name == "pulsetime" and index in ("", "1"):
            self._pulse_time(number, is_listing=not (index or text))
        elif name == "poweronstate":
            self.power_on_state = number if 0 <= number <= _INVERTED else self.power_on_state
            if number == _LOCKED_ON:
                self._switch(True, "MQTT")
            self._answer({"PowerOnState": self.power_on_state})
        elif name == "teleperiod":
            if 0 <= number <= 3600:
                self.report_every_s = {0: math.inf, 1: 300}.get(number, max(number, 10))
            self._answer({"TelePeriod": 0 if self.report_every_s == math.inf else round(self.report_every_s)})
        elif name == "state":
            self._answer(self._state())
        elif name == "status" and number in (8, 10, 11):
            status = {"StatusSTS": self._state()} if number == 11 else {"StatusSNS": self._sensors()}
            self._send(f"stat/{self.topic}/STATUS{number}", status)
        else:
            self._answer({"Command": "Error" if name == "power" else "Unknown"})

    def _pulse_time(self, number: int, is_listing: bool) -> None:
        if 0 <= number < 65_536:
            self.pulse_time = number
            self._start_pulse()
        left_s = 0 if self._flips_s == math.inf else self._flips_s - self._now_s
        left = int(left_s + 100 if left_s > 11.1 else 10 * left_s)
        if is_listing:
            self._answer({"PulseTime": {"Set": [self.pulse_time, *[0] * 31], "Remaining": [left, *[0] * 31]}})
        else:
            self._answer({"PulseTime1": {"Set": self.pulse_time, "Remaining": left}})

    def _switch(self, is_on: bool, source: str) -> None:
        self._set_power(is_on)
        self._tell_power()

    def _on_timer(self) -> None:
        self._switch(self.power_on_state == _INVERTED, "timer")

    def _start(self, is_power_cut: bool) -> None:
        """PowerOnState counts only after a power cut. A crash or a restart brings back the state, with a new pulse."""
        self._boots, self._connections = self._boots + 1, 0
        after_cut = (False, True, not self.is_on, self.is_on, True, False)[self.power_on_state]
        self._set_power(after_cut if is_power_cut else self.is_on)

    def _set_power(self, is_on: bool) -> None:
        self.is_on, self._flips_s = is_on or self.power_on_state == _LOCKED_ON, math.inf
        if self.is_on != (self.power_on_state == _INVERTED) and self.power_on_state != _LOCKED_ON:
            self._start_pulse()

    def _start_pulse(self) -> None:
        pulse_s = self.pulse_time - 100 if self.pulse_time > 111 else self.pulse_time / 10
        self._flips_s = self._now_s + (pulse_s or math.inf)

    def _tell_power(self) -> None:
        if self.output:
            self._answer({self.power_key: state_text(self.is_on)})
            self._send(f"stat/{self.topic}/{self.power_key}", state_text(self.is_on))

    def _answer(self, result: dict[str, Any]) -> None:
        self._send(f"stat/{self.topic}/RESULT", result)

    def _state(self) -> dict[str, Any]:
        state = {"Time": self._time(), "UptimeSec": int(self._now_s - self._booted_s), "MqttCount": self._connections}
        power = {self.power_key: state_text(self.is_on)} if self.output else {}
        return state | power | ({"Dimmer": round(100 * self.brightness)} if self.output == "dimmer" else {})

    def _sensors(self) -> dict[str, Any]:
        """A failed probe is left out."""
        if not self.has_thermometer or self.celsius is None:
            return {"Time": self._time()}
        probe = {"Id": self.mac, "Temperature": round(self.celsius, 1)}
        return {"Time": self._time(), "DS18B20": probe, "TempUnit": "C"}

    def _time(self) -> str:
        return (datetime(1970, 1, 1) + timedelta(seconds=int(self._now_s))).isoformat()
