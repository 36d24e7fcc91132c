"""The embedded broker's process: amqtt, with a password check in front of it and a limit on each of its queues.

amqtt keeps the sessions and subscriptions. Its own way to pass a message on goes through two unbounded queues and
several tasks, and formats the payload for a log that is off. So a run's messages never reach it.
"""

import asyncio
import contextlib
import functools
import hmac
import io
import logging
from collections.abc import Awaitable, Callable

from amqtt.adapters import BufferReader, StreamReaderAdapter, StreamWriterAdapter
from amqtt.broker import Broker
from amqtt.mqtt.connack import NOT_AUTHORIZED, ConnackPacket
from amqtt.mqtt.connect import ConnectPacket
from amqtt.mqtt.packet import MQTTFixedHeader
from paho.mqtt.client import topic_matches_sub

from rtpace.host.children import Note, child_main, report_ready
from rtpace.transport import packets

MAX_UNSENT_BYTES = 16 << 20
"""Per client. Messages for a client that is further behind are dropped, as other brokers drop them."""

_MAX_LOGIN_BYTES = 4096
_LOGIN_TIMEOUT_S = 5.0
_LISTENER = "default"

_matches = functools.lru_cache(4096)(topic_matches_sub)


class _Client(asyncio.StreamReaderProtocol, asyncio.BufferedProtocol):
    """Once it is admitted, its pings and its messages at QoS 0, if not retained, are dealt with as they are read."""

    _buffer = memoryview(bytearray(packets.READ_BYTES))

    def __init__(self, broker: Broker, serve: "_Serve") -> None:
        self._stream = asyncio.StreamReader()
        super().__init__(self._stream, functools.partial(serve, self))
        self.writer: _Writer | None = None
        """None until it is admitted."""
        self._broker = broker
        self._received = packets.PacketStream()

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        """An exception ends this client alone."""
        self._received.unread += self._buffer[:nbytes]
        if not self.writer and len(self._received.unread) > _MAX_LOGIN_BYTES:
            raise ValueError("too much before a login")
        while taken := self._received.take():
            packet, start = taken
            if self.writer and packet[0] == packets.PUBLISH:
                self._pass_on(packets.topic_and_payload_start(packet, start)[0], packet)
            elif self.writer and packet == packets.PING:
                self.writer.write(packets.PING_ANSWER)
            else:
                self._stream.feed_data(packet)

    def _pass_on(self, topic: str, packet: bytes) -> None:
        receivers = {
            session.client_id
            for topic_filter, subscribers in self._broker.subscriptions.items()
            if _matches(topic_filter, topic)
            for session, _ in subscribers
        }
        for client_id, (_, handler) in self._broker.sessions.items():
            if client_id in receivers and handler.writer:
                handler.writer.write(packet)


_Serve = Callable[[_Client, asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


class _Reader(StreamReaderAdapter):
    """Gives amqtt the checked login first."""

    def __init__(self, stream: asyncio.StreamReader, login: bytes) -> None:
        super().__init__(stream)
        self._login = io.BytesIO(login)

    async def read(self, n: int = -1) -> bytes:
        return self._login.read(n) or await super().read(n)


class _Writer(StreamWriterAdapter):
    """Never waits, so one stalled client cannot hold up the others."""

    def __init__(self, stream: asyncio.StreamWriter) -> None:
        super().__init__(stream)
        self._transport = stream.transport

    def write(self, data: bytes) -> None:
        overflows = data[0] & 0xF0 == packets.PUBLISH and self._transport.get_write_buffer_size() > MAX_UNSENT_BYTES
        if not overflows and not self._transport.is_closing():
            super().write(data)  # always one whole packet

    async def drain(self) -> None:
        pass


async def _read_login(stream: asyncio.StreamReader) -> ConnectPacket | None:
    async with asyncio.timeout(_LOGIN_TIMEOUT_S):
        header = await MQTTFixedHeader.from_stream(StreamReaderAdapter(stream))
        if header is None:
            return None
        body = BufferReader(await stream.readexactly(header.remaining_length))
        return await ConnectPacket.from_stream(body, fixed_header=header)


async def _serve(settings: Note) -> None:
    # This plugin admits everyone. We check passwords first, since amqtt ends the session that holds a client id
    # before it checks the newcomer's password.
    plugins: Note = {"amqtt.plugins.base.BaseAuthPlugin": {}}
    broker = Broker({"listeners": {_LISTENER: {"type": "external"}}, "plugins": plugins})
    await broker.start()

    def is_ours(login: ConnectPacket) -> bool:
        password = (login.password or "").encode()
        return hmac.compare_digest(password, settings["password"].encode()) and login.username == settings["username"]

    async def serve_client(client: _Client, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(Exception):  # a client's fault ends that client alone
            login = await _read_login(reader)
            if login is None or not is_ours(login):
                writer.write(ConnackPacket.build(0, NOT_AUTHORIZED).to_bytes())
                return
            login.keep_alive = 0  # amqtt never enforces it, yet sets two timers per message for it
            client.writer = _Writer(writer)
            await broker.external_connected(_Reader(reader, login.to_bytes()), client.writer, _LISTENER)

    loop = asyncio.get_running_loop()
    server = await loop.create_server(
        lambda: _Client(broker, serve_client), settings["host"], 0
    )  # asyncio sets TCP_NODELAY
    report_ready(port=server.sockets[0].getsockname()[1])
    await server.serve_forever()


def main(settings: Note) -> None:
    logging.disable()
    asyncio.run(_serve(settings))


if __name__ == "__main__":
    child_main(main)
