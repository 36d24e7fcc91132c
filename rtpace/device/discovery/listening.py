"""Hears the discovery messages on a broker. It publishes nothing."""

import asyncio
import secrets

from rtpace.device.discovery.descriptions import TOPICS
from rtpace.transport.mqtt import Broker, Link

MAX_MESSAGES, MAX_MESSAGE_BYTES, MAX_BYTES = 10_000, 256 << 10, 32 << 20


class Heard:
    """The last payload of each topic. An empty one takes a device's description back."""

    def __init__(self) -> None:
        self.messages: dict[str, bytes] = {}
        self.left_out = 0
        self._bytes = 0

    def take(self, topic: str, payload: bytes, retained: bool) -> None:
        if (earlier := self.messages.pop(topic, None)) is not None:
            self._bytes -= len(topic) + len(earlier)
        size = len(topic) + len(payload)
        if size > MAX_MESSAGE_BYTES or self._bytes + size > MAX_BYTES or len(self.messages) >= MAX_MESSAGES:
            self.left_out += 1
        elif payload:
            self.messages[topic] = payload
            self._bytes += size


def listen(broker: Broker, seconds: float) -> Heard:
    async def for_a_while() -> None:
        async with Link(broker, f"rtpace-{secrets.token_hex(8)}", TOPICS, heard.take):
            await asyncio.sleep(seconds)

    heard = Heard()
    asyncio.run(for_a_while())
    return heard
