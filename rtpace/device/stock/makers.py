"""Each maker's topics and payloads. When to send what, and what to believe, is the same for all: see `output`."""

import json
import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from rtpace.config.schema.device import OutputEntry
from rtpace.device.adapter import Publication
from rtpace.device.stock.hearing import BRIDGE_STATE, number, part

TIMER, POWER_ON = "off-timer", "power-on state"


class Told(NamedTuple):
    value: float | None
    settings: dict[str, bool]
    """Those that the message shows, and whether each is as it must be."""


class Dialect(ABC):
    settings: tuple[str, ...] = ()
    """What `arm` sets, and `read_back` asks for."""
    answers_repeats = True
    """It reports its state even after a command that changes nothing."""
    times_each_command = False
    """The timer is no setting, but part of each command, so it cannot be read back."""
    takes_fractions = True
    state_topics: list[str]
    availability_topics: list[str]
    change_topic: str | None = None
    """Where it reports a change of its state."""
    event_topic: str | None = None
    """Where `has_rebooted` looks, if a reboot does not show in its availability."""

    def __init__(self, entry: OutputEntry, expiry_s: float) -> None:
        self._topic, self._channel, self._is_switch = str(entry.topic), entry.channel, entry.is_switch
        self._is_dimmer, self.takes_fractions = entry.is_dimmer, self.takes_fractions and not entry.is_dimmer
        self._known: dict[str, float] = {}

    @abstractmethod
    def set(self, value: float, timer_s: float) -> list[Publication]: ...

    @abstractmethod
    def read(self, content: Any) -> Told: ...

    def ask(self) -> list[Publication]:
        """For its state, if it can be asked."""
        return []

    def arm(self) -> list[Publication]:
        return []

    def read_back(self) -> list[Publication]:
        return []

    def has_rebooted(self, event: Any) -> bool:
        return False

    def _dimmed(self, power: Any, level: Any, full: float = 100) -> float | None:
        """A dimmer may report its power and its level apart."""
        news = {key: value for key, value in (("power", number(power)), ("level", number(level))) if value is not None}
        self._known |= news
        if self._is_switch or not news:
            return news.get("power")
        if not self._known.get("power"):
            return self._known.get("power")
        return round(self._known["level"] * 100 / full, 0) if "level" in self._known else None


class TasmotaDialect(Dialect):
    settings = (TIMER, POWER_ON)

    def __init__(self, entry: OutputEntry, expiry_s: float) -> None:
        super().__init__(entry, expiry_s)
        self.state_topics = [f"stat/{entry.topic}/RESULT", f"tele/{entry.topic}/STATE"]
        self.availability_topics = [f"tele/{entry.topic}/LWT"]
        self.change_topic = self.state_topics[0]
        self._power, self._pulse_time = f"POWER{entry.channel or ''}", f"PulseTime{entry.channel or 1}"
        # Tenths of a second up to 111, and then seconds plus 100.
        self._pulse = math.floor(expiry_s) + 100 if expiry_s >= 12 else min(round(_in_tenths(expiry_s) * 10), 111)

    def set(self, value: float, timer_s: float) -> list[Publication]:
        level = [self._command("Dimmer", f"{value:g}")] if value and not self._is_switch else []
        return [*level, self._command(self._power, "ON" if value else "OFF")]  # only POWER restarts the timer

    def read(self, content: Any) -> Told:
        is_first = self._channel in (None, 1)
        power = part(content, self._power) or (is_first and (part(content, "POWER") or part(content, "POWER1"))) or None
        pulse, power_on = part(content, self._pulse_time, "Set"), part(content, "PowerOnState")
        shown = ((TIMER, pulse, self._pulse), (POWER_ON, power_on, 0))
        settings = {name: found == wanted for name, found, wanted in shown if found is not None}
        return Told(self._dimmed(power, part(content, "Dimmer")), settings)

    def ask(self) -> list[Publication]:
        return [*([] if self._is_switch else [self._command("Dimmer")]), self._command(self._power)]

    def arm(self) -> list[Publication]:
        return [self._command(self._pulse_time, str(self._pulse)), self._command("PowerOnState", "0")]

    def read_back(self) -> list[Publication]:
        return [self._command(self._pulse_time), self._command("PowerOnState")]

    def _command(self, name: str, payload: str = "") -> Publication:
        return f"cmnd/{self._topic}/{name}", payload.encode()


class ShellyDialect(Dialect):
    """From the second generation on."""

    settings = (TIMER, POWER_ON)

    def __init__(self, entry: OutputEntry, expiry_s: float) -> None:
        super().__init__(entry, expiry_s)
        self._component, self._id = "switch" if entry.is_switch else "light", entry.channel or 0
        self._source = f"{entry.topic}/rtpace-{self._component}-{self._id}"
        self.state_topics = [f"{self._source}/rpc", f"{entry.topic}/events/rpc"]
        self.availability_topics = [f"{entry.topic}/online"]
        self.change_topic = self.state_topics[1]
        self._timer = {"auto_off": True, "auto_off_delay": _in_tenths(expiry_s), "auto_on": False}

    def set(self, value: float, timer_s: float) -> list[Publication]:
        level = {"brightness": round(value)} if value and not self._is_switch else {}
        return [self._call("Set", on=bool(value), **level)]

    def read(self, content: Any) -> Told:
        said = part(content, "result") or part(content, "params", f"{self._component}:{self._id}")
        settings = {}
        if part(said, "auto_off") is not None:
            is_timed = all(abs((number(said.get(key)) or 0) - wanted) < 0.01 for key, wanted in self._timer.items())
            settings = {TIMER: is_timed, POWER_ON: said.get("initial_state") == "off"}
        return Told(self._dimmed(part(said, "output"), part(said, "brightness")), settings)

    def ask(self) -> list[Publication]:
        return [self._call("GetStatus")]

    def arm(self) -> list[Publication]:
        return [self._call("SetConfig", config={**self._timer, "initial_state": "off"})]

    def read_back(self) -> list[Publication]:
        return [self._call("GetConfig")]

    def _call(self, method: str, **parameters: Any) -> Publication:
        frame = {"id": 1, "src": self._source, "method": f"{self._component.title()}.{method}"}
        return _as_json(f"{self._topic}/rpc", frame | {"params": {"id": self._id, **parameters}})


class Zigbee2MqttDialect(Dialect):
    """A switch's channel is its endpoint. That of a dimmer or a valve is the property that holds its value."""

    takes_fractions = False

    def __init__(self, entry: OutputEntry, expiry_s: float) -> None:
        super().__init__(entry, expiry_s)
        self.state_topics = [self._topic]
        base, _, self._name = self._topic.partition("/")
        self.availability_topics = [f"{entry.topic}/availability", base + BRIDGE_STATE]
        self.change_topic, self.event_topic = self._topic, f"{base}/bridge/event"
        self.settings, self.times_each_command = (POWER_ON,) * entry.is_switch, entry.is_switch
        endpoint = entry.channel if entry.is_switch else None
        self._stem, self._suffix = (f"{entry.topic}/{endpoint}", f"_{endpoint}") if endpoint else (entry.topic, "")
        self._property = "state" if entry.is_switch else str(entry.channel or "brightness")

    def set(self, value: float, timer_s: float) -> list[Publication]:
        fields = _light(value, 254) if self._is_dimmer else {self._property: round(value)}
        if self._is_switch:
            fields = {"state": "ON", "on_time": _in_tenths(timer_s)} if value else {"state": "OFF"}
        return [_as_json(f"{self._stem}/set", fields)]

    def read(self, content: Any) -> Told:
        value = number(part(content, self._property + self._suffix))
        if self._is_dimmer:
            value = self._dimmed(part(content, "state"), value, 254)
        power_on = part(content, f"power_on_behavior{self._suffix}") or part(content, "power_on_behavior")
        return Told(value, {POWER_ON: power_on == "off"} if power_on else {})

    def ask(self) -> list[Publication]:
        return [_as_json(f"{self._stem}/get", dict.fromkeys([*["state"] * self._is_dimmer, self._property], ""))]

    def arm(self) -> list[Publication]:
        return [_as_json(f"{self._stem}/set", {"power_on_behavior": "off"})] * self._is_switch

    def read_back(self) -> list[Publication]:
        return [_as_json(f"{self._stem}/get", {"power_on_behavior": ""})] * self._is_switch

    def has_rebooted(self, event: Any) -> bool:
        return bool(part(event, "type") == "device_announce" and part(event, "data", "friendly_name") == self._name)


class GenericDialect(Dialect):
    """ON, OFF or a bare number, both ways."""

    def __init__(self, entry: OutputEntry, expiry_s: float) -> None:
        super().__init__(entry, expiry_s)
        self.state_topics, self.availability_topics = [self._topic], []
        self._command_topic = entry.command_topic or f"{entry.topic}/set"

    def set(self, value: float, timer_s: float) -> list[Publication]:
        if self._is_dimmer:
            return [_as_json(self._command_topic, _light(value, 255))]
        text = ("ON" if value else "OFF") if self._is_switch else f"{value:.6g}"
        return [(self._command_topic, text.encode())]

    def read(self, content: Any) -> Told:
        if self._is_dimmer:
            return Told(self._dimmed(part(content, "state"), part(content, "brightness"), 255), {})
        return Told(number(content), {})


class EsphomeDialect(GenericDialect):
    def __init__(self, entry: OutputEntry, expiry_s: float) -> None:
        super().__init__(entry, expiry_s)
        platform = "switch/" if entry.is_switch else "light/" if entry.is_dimmer else ""
        stem = f"{entry.topic}/{platform}{entry.channel}"
        self.state_topics, self.availability_topics = [f"{stem}/state"], [f"{entry.topic}/status"]
        self._command_topic, self.answers_repeats = f"{stem}/command", not entry.is_switch


DIALECTS: dict[str | None, type[Dialect]] = {
    "tasmota": TasmotaDialect,
    "shelly": ShellyDialect,
    "zigbee2mqtt": Zigbee2MqttDialect,
    "esphome": EsphomeDialect,
    "generic": GenericDialect,
}


def _light(percent: float, full: int) -> dict[str, Any]:
    return {"state": "ON", "brightness": round(percent * full / 100)} if percent else {"state": "OFF"}


def _in_tenths(seconds: float) -> float:
    """Rounded down, but never to 0, which is no timer."""
    return max(math.floor(round(seconds * 10, 6)), 1) / 10


def _as_json(topic: str, fields: dict[str, Any]) -> Publication:
    return topic, json.dumps(fields, separators=(",", ":")).encode()
