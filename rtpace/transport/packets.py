"""The few MQTT 3.1.1 packets that follow a login, at QoS 0. A library's way to each costs more than a tick."""

import functools
from collections.abc import Sequence

CONNACK, PUBLISH, SUBSCRIBE, SUBACK = 0x20, 0x30, 0x82, 0x90
"""First bytes. A message's also has its QoS and `RETAINED`."""
RETAINED = 0x01
PING, PING_ANSWER, DISCONNECT = b"\xc0\0", b"\xd0\0", b"\xe0\0"
READ_BYTES = 96 << 10
"""At once. It holds our largest message, and is less than malloc would map afresh for each read."""

_QOS = 0x06
_MAX_TOPIC_BYTES = 65_535


class PacketStream:
    """Cuts the bytes that are added to `unread` into packets."""

    def __init__(self) -> None:
        self.unread = bytearray()

    def take(self) -> tuple[bytes, int] | None:
        """The next whole packet, and where its body starts. It raises a ValueError for a length that is none."""
        unread, length, start = self.unread, 0, 1
        while start < len(unread):
            byte = unread[start]
            length |= (byte & 0x7F) << 7 * (start - 1)
            start += 1
            if byte < 0x80:
                if (end := start + length) > len(unread):
                    break
                packet = bytes(unread[:end])
                del unread[:end]
                return packet, start
            if start > 4:
                raise ValueError("not an MQTT packet")
        return None


def topic_and_payload_start(packet: bytes, start: int) -> tuple[str, int]:
    """Of a message. It raises a ValueError or an IndexError for a malformed one."""
    end = start + 2 + (packet[start] << 8 | packet[start + 1])
    if end > len(packet):
        raise ValueError("a topic that is longer than its packet")
    return packet[start + 2 : end].decode(), end + 2 if packet[0] & _QOS else end


def publication(topic: str, payload: bytes, retain: bool) -> bytes:
    return _head(topic, len(payload), retain) + payload


def subscription(number: int, topics: Sequence[str]) -> bytes:
    body = b"".join([number.to_bytes(2), *(_text(topic) + b"\0" for topic in topics)])
    return _opening(SUBSCRIBE, len(body)) + body


@functools.lru_cache(4096)
def _head(topic: str, payload_bytes: int, retain: bool) -> bytes:
    if "+" in topic or "#" in topic:
        raise ValueError(f"cannot publish on {topic!r}, which has a wildcard")
    name = _text(topic)
    return _opening(PUBLISH | retain, len(name) + payload_bytes) + name


def _text(topic: str) -> bytes:
    if not 0 < len(encoded := topic.encode()) <= _MAX_TOPIC_BYTES:
        raise ValueError(f"a topic must have 1 to {_MAX_TOPIC_BYTES:,} bytes")
    return len(encoded).to_bytes(2) + encoded


def _opening(first: int, length: int) -> bytes:
    opening = bytearray([first])
    while length >= 0x80:
        opening.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*opening, length])
