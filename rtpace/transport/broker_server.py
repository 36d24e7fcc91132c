"""The embedded broker's process: amqtt, with a password check in front of it and a limit on each of its queues."""

import asyncio
import contextlib
import hmac
import logging

from amqtt.adapters import BufferReader, StreamReaderAdapter, StreamWriterAdapter
from amqtt.broker import Broker
from amqtt.mqtt.connack import NOT_AUTHORIZED, ConnackPacket
from amqtt.mqtt.connect import ConnectPacket
from amqtt.mqtt.packet import DISCONNECT, PUBLISH, MQTTFixedHeader
from amqtt.session import Session

from rtpace.host.children import Message, child_main, report_ready

MAX_UNSENT_BYTES = 16 << 20
"""Per client. Messages for a client that is further behind are dropped, as other brokers drop them."""

_MAX_LOGIN_BYTES = 4096
_LOGIN_TIMEOUT_S = 5.0
_READS_BETWEEN_CHECKS = 256  # some tens of messages
_GOODBYE = bytes([DISCONNECT << 4])
_LISTENER = "default"


class _DirectBroker(Broker):
    """Passes each message on at once, at QoS 0.

    amqtt's own way goes through an unbounded queue and three tasks, and formats the payload for a log that is off.
    """

    async def _broadcast_message(
        self, session: Session | None, topic: str | None, data: bytes | bytearray | None, force_qos: int | None = None
    ) -> None:
        if topic is None:
            return
        receivers = {
            receiver.client_id: self._get_handler(receiver)
            for topic_filter, subscribers in self.subscriptions.items()
            if self._matches(topic, topic_filter)
            for receiver, _ in subscribers
            if receiver.transitions.state == "connected"
        }
        for handler in filter(None, receivers.values()):
            await handler.mqtt_publish(topic, data or b"", 0, retain=False)

    def has_backlog(self) -> bool:
        return any(
            session.transitions.state == "connected" and not session.delivered_message_queue.empty()
            for session, _ in self.sessions.values()
        )


class _Reader(StreamReaderAdapter):
    """Replays the checked login, then reads no faster than the broker passes messages on."""

    def __init__(self, stream: asyncio.StreamReader, login: bytes, broker: _DirectBroker) -> None:
        super().__init__(stream)
        self._login = login
        self._broker = broker
        self._reads = 0

    async def read(self, n: int = -1) -> bytes:
        if self._login:
            data, self._login = self._login[:n], self._login[n:]
            return data
        data = await super().read(n)
        self._reads += 1
        # At a goodbye, amqtt throws away what the client sent just before it.
        if self._reads % _READS_BETWEEN_CHECKS == 0 or data == _GOODBYE:
            await asyncio.sleep(0)
            while self._broker.has_backlog():
                await asyncio.sleep(0)
        return data


class _Writer(StreamWriterAdapter):
    """Never waits, so one stalled client cannot hold up the others."""

    def write(self, data: bytes) -> None:
        transport = self._writer.transport
        overflows = data[0] >> 4 == PUBLISH and transport.get_write_buffer_size() > MAX_UNSENT_BYTES
        if not overflows and not transport.is_closing():
            super().write(data)  # always one whole packet

    async def drain(self) -> None:
        pass


async def _read_login(stream: asyncio.StreamReader) -> ConnectPacket | None:
    async with asyncio.timeout(_LOGIN_TIMEOUT_S):
        header = await MQTTFixedHeader.from_stream(StreamReaderAdapter(stream))
        if header is None or header.remaining_length > _MAX_LOGIN_BYTES:
            return None
        body = BufferReader(await stream.readexactly(header.remaining_length))
        return await ConnectPacket.from_stream(body, fixed_header=header)


async def _serve(settings: Message) -> None:
    # This plugin admits everyone. We check passwords first, since amqtt ends the session that holds a client id
    # before it checks the newcomer's password.
    plugins: Message = {"amqtt.plugins.base.BaseAuthPlugin": {}}
    broker = _DirectBroker({"listeners": {_LISTENER: {"type": "external"}}, "plugins": plugins})
    await broker.start()

    def is_ours(login: ConnectPacket) -> bool:
        password = (login.password or "").encode()
        return hmac.compare_digest(password, settings["password"].encode()) and login.username == settings["username"]

    async def serve_client(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(Exception):  # a client's fault ends that client alone
            login = await _read_login(reader)
            if login is None or not is_ours(login):
                writer.write(ConnackPacket.build(0, NOT_AUTHORIZED).to_bytes())
                return
            login.keep_alive = 0  # amqtt never enforces it, yet sets two timers per message for it
            await broker.external_connected(_Reader(reader, login.to_bytes(), broker), _Writer(writer), _LISTENER)

    server = await asyncio.start_server(serve_client, settings["host"], 0)  # asyncio sets TCP_NODELAY
    report_ready(port=server.sockets[0].getsockname()[1])
    await server.serve_forever()


def main(settings: Message) -> None:
    logging.disable()
    asyncio.run(_serve(settings))


if __name__ == "__main__":
    child_main(main)
