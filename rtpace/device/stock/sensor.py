"""One reading from any topic. It holds until the next one, an outage or its greatest age, as in an event log."""

import math

from rtpace.config.schema.device import SensorEntry
from rtpace.config.schema.log import MAX_AGE_S, MAX_SILENT_PERIODS
from rtpace.device.adapter import Message
from rtpace.device.stock.hearing import BRIDGE_STATE, STALE, Availability, Complaint, number, parsed, part, quoted

NO_READING = "no reading"

HOME_ASSISTANT_STATE = "homeassistant/status"
RECITAL_NS = 15 * 10**9, 60 * 10**9
"""Some 30 s after Zigbee2MQTT hears that Home Assistant is online, it publishes what it remembers once more."""

_GAPS = ("unavailable", "unknown", "nan", "none", "")


class Sensor:
    def __init__(self, name: str, entry: SensorEntry, period_s: float) -> None:
        self.name, self.entry = name, entry
        self.max_age_s = entry.max_age_s or min(MAX_AGE_S, MAX_SILENT_PERIODS * period_s)
        base = entry.topic.partition("/")[0]
        bridge = base + BRIDGE_STATE if base.startswith("zigbee2mqtt") else None
        self._availability = Availability([topic for topic in (entry.availability, bridge) if topic])
        bridges = [topic for topic in self._availability.topics if topic.endswith(BRIDGE_STATE)]
        self._start_topics = [*bridges, HOME_ASSISTANT_STATE] if bridges else []
        self._starts_ns: dict[str, int] = {}
        self.topics = [entry.topic, *self._availability.topics, *self._start_topics]
        self.last_value = math.nan
        self.heard_ns = 0
        self._last_content: object = None
        self._lack = Complaint(NO_READING, f"nothing was heard on {entry.topic}")
        """Why there is no value, if there is none."""

    def value(self, now_ns: int) -> float:
        return self.last_value if self.age_s(now_ns) <= self.max_age_s else math.nan

    def age_s(self, now_ns: int) -> float:
        return (now_ns - self.heard_ns) / 1e9

    def problem(self, now_ns: int) -> Complaint | None:
        if not math.isnan(self.value(now_ns)):
            return None
        if math.isnan(self.last_value):
            return self._availability.problem or self._lack
        silence = f"nothing new on {self.entry.topic} for over {self.max_age_s:g} s (max_age_s)"
        return Complaint(STALE, f"{silence}, since {self.last_value:g}")

    def hear(self, message: Message, now_ns: int, sent_ns: int) -> None:
        """`sent_ns` is the earliest that it may have arrived."""
        if message.topic != self.entry.topic:
            if message.topic in self._start_topics and not message.retained:
                self._starts_ns[message.topic] = now_ns
            if message.topic in self._availability.topics:
                self._availability.hear(message, now_ns)
            if self._availability.problem:
                self._drop(NO_READING, f"nothing new was heard on {self.entry.topic} since it was offline")
            return
        found = content = parsed(message.payload)
        # Zigbee2MQTT can date the last radio message, and repeats the date with what it only remembers.
        is_repeat = part(content, "last_seen") and content == self._last_content
        if any(RECITAL_NS[0] <= now_ns - start_ns <= RECITAL_NS[1] for start_ns in self._starts_ns.values()):
            is_repeat = self._last_content in (None, content)
        self._last_content = content
        is_live = self._availability.is_live(message, now_ns) and not is_repeat
        if (field := self.entry.field) and isinstance(content, dict):
            *parents, key = field.split(".")
            if not (isinstance(parent := part(content, *parents), dict) and key in parent):
                self._lack = Complaint("missing field", f'there is no "{field}" in {quoted(message)}')
                return  # some devices send only what has changed
            found = parent[key]
        if not isinstance(found, dict | list) and str(found).casefold() in _GAPS:
            self._drop("sensor unavailable", f"heard {quoted(message)}")
        elif field and not isinstance(content, dict):
            self._drop("missing field", f'there is no "{field}" in {quoted(message)}, which is no JSON object')
        elif (raw := number(found)) is None:
            advice = ": say which part with `field`" if isinstance(found, dict) else ""
            self._drop("not a number", f"heard {quoted(message)}{advice}")
        elif is_live:
            self.last_value, self.heard_ns = self._scaled(raw), sent_ns
        elif self._scaled(raw) != self.last_value:
            self._drop(NO_READING, f"heard only {quoted(message)}, which was retained or cached, so its age is unknown")

    def _scaled(self, raw: float) -> float:
        return raw * self.entry.scale + self.entry.offset

    def _drop(self, kind: str, detail: str) -> None:
        self.last_value, self._lack = math.nan, Complaint(kind, detail)
