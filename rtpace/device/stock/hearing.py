"""What a payload says, and whether it is news."""

import contextlib
import math
from typing import Any, NamedTuple

from rtpace.device.adapter import Message
from rtpace.device.protocol.wire import as_reading, from_device_json

MAX_PAYLOAD_BYTES = 65_536
MAX_QUOTED_BYTES = 160
BRIDGE_STATE = "/bridge/state"
CACHE_WITHIN_NS = 60 * 10**9
"""After Zigbee2MQTT has said that it is online, it publishes what it remembers of each device."""
REPEAT_WITHIN_NS = 10**9

SILENCES = OFFLINE, NO_ANSWER, STALE = "device offline", "no answer", "stale reading"

_WORDS = {"on": 1.0, "true": 1.0, "off": 0.0, "false": 0.0}


class Complaint(NamedTuple):
    kind: str
    """One of a fixed set of names."""
    detail: str


def parsed(payload: bytes) -> Any:
    """JSON, or else text."""
    if len(payload) > MAX_PAYLOAD_BYTES:
        return f"over {MAX_PAYLOAD_BYTES:,} bytes"
    with contextlib.suppress(ValueError, RecursionError):
        return from_device_json(payload)
    return payload.decode(errors="replace").strip()


def part(content: Any, *path: str) -> Any:
    """None if it is not there."""
    for key in path:
        content = content.get(key) if isinstance(content, dict) else None
    return content


def number(content: Any) -> float | None:
    """On and off count as 1 and 0. None for what is no finite number."""
    if isinstance(content, str | bool):
        text = str(content).strip().casefold()
        try:
            content = _WORDS[text] if text in _WORDS else float(text)
        except ValueError:
            return None
    return value if math.isfinite(value := as_reading(content)) else None


def quoted(message: Message) -> str:
    text = message.payload[:MAX_QUOTED_BYTES].decode(errors="replace")
    return f"{text!r}{'...' * (len(message.payload) > MAX_QUOTED_BYTES)} on {message.topic}"


class Availability:
    """Of one device, from the topics on which it or its bridge says so."""

    def __init__(self, topics: list[str]) -> None:
        self.topics = topics
        self.is_heard = False
        self._offline: dict[str, Message] = {}
        self._cache_until_ns = -math.inf
        self._cached: bytes | None = None

    @property
    def problem(self) -> Complaint | None:
        return next((Complaint(OFFLINE, f"heard {quoted(one)}") for one in self._offline.values()), None)

    def hear(self, message: Message, now_ns: int) -> None:
        content = parsed(message.payload)
        state = part(content, "state") or content
        self.is_heard = True
        if is_online := number(state) == 1 or (isinstance(state, str) and state.casefold() == "online"):
            self._offline.pop(message.topic, None)
        else:
            self._offline[message.topic] = message
        if message.topic.endswith(BRIDGE_STATE) and not (is_online and message.retained):
            self._cached, self._cache_until_ns = None, now_ns + CACHE_WITHIN_NS if is_online else math.inf

    def is_live(self, message: Message, now_ns: int) -> bool:
        """Whether the device itself has just spoken, and not the memory of a broker or a bridge."""
        if message.retained:
            return False
        if now_ns < self._cache_until_ns and self._cached is None:
            self._cached, self._cache_until_ns = message.payload, now_ns + REPEAT_WITHIN_NS
        if now_ns < self._cache_until_ns and self._cached == message.payload:
            return False
        self._offline.clear()
        return True
