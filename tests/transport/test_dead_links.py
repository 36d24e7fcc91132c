"""Links that die without a word, and links that only look dead. A relay stands between each link and a real broker."""

import asyncio
import contextlib
import os
import signal
import socket
import threading
import time

import pytest

from rtpace.host.faults import FaultLog
from rtpace.transport import mqtt
from rtpace.transport.broker import EmbeddedBroker
from rtpace.transport.mqtt import Broker, Link

pytestmark = pytest.mark.slow


class Relay:
    """It runs on threads, so it goes on while the event loop stalls."""

    def __init__(self, port, bytes_per_s=None, buffer_bytes=None):
        self.accepted = self.dead_below = 0
        """Connections with a number below `dead_below` swallow everything, and are never closed."""
        self._bytes_per_s, self._port = bytes_per_s, port
        self._listener = socket.socket()
        if buffer_bytes:
            self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, buffer_bytes)
        self._listener.bind(("127.0.0.1", 0))
        self._listener.listen()
        self._sockets = [self._listener]
        self.broker = Broker(*self._listener.getsockname())

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        for one in self._sockets:
            with one, contextlib.suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                ends = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._port))
                self._sockets += ends
                self.accepted += 1
                for source, sink in (ends, ends[::-1]):
                    threading.Thread(target=self._pump, args=(source, sink, self.accepted - 1), daemon=True).start()

    def _pump(self, source, sink, number):
        with contextlib.suppress(OSError):
            while data := source.recv(1024):
                if number >= self.dead_below:
                    sink.sendall(data)
                if self._bytes_per_s:
                    time.sleep(len(data) / self._bytes_per_s)


async def until(condition, meanwhile=lambda: None):
    async with asyncio.timeout(60):
        while not condition():
            meanwhile()
            await asyncio.sleep(0.005)


def ignore(*_):
    pass


async def test_a_dead_link_is_named_and_mended(mosquitto, caplog, monkeypatch):
    monkeypatch.setattr(mqtt, "_faults", FaultLog())

    async def lose_link(name, payload):
        heard = []
        with Relay(mosquitto.port) as relay:
            async with Link(relay.broker, name, [name], lambda *message: heard.append(message)) as link:

                def send():
                    return payload is None or link.send("unheard", payload)

                relay.dead_below = 2  # the first attempt to reconnect hangs too
                await until(lambda: link.problem, send)
                silent_s = (time.monotonic_ns() - link.heard_ns) / 1e9
                assert relay.broker.public_url in link.problem and "silent" in link.problem
                await until(lambda: heard, lambda: link.send(name, b"back"))
                assert (relay.accepted, link.problem) == (3, None)
        return silent_s

    silences_s = await asyncio.gather(lose_link("idle", None), lose_link("busy", b"x"), lose_link("bulk", bytes(9000)))
    assert all(2 < silent_s < 10 for silent_s in silences_s)  # 2.5 to 2.75 s, on a machine that is not overloaded
    assert len(caplog.messages) == 1 and "the broker at mqtt://127.0.0.1" in caplog.text


async def test_quiet_and_slow_links_are_left_alone(mosquitto):
    async def transfer(name, sizes, *, upward, **slowness):
        arrived = []
        with Relay(mosquitto.port, **slowness) as relay:
            slow, direct = relay.broker, Broker.parse(mosquitto.url)
            async with (
                Link(direct if upward else slow, f"{name}-in", [name], lambda *m: arrived.append(m)) as receiver,
                Link(slow if upward else direct, f"{name}-out", [], ignore) as sender,
            ):
                assert all(sender.send(name, bytes(size)) for size in sizes)
                await until(lambda: len(arrived) == len(sizes) or sender.problem or receiver.problem)
                assert (len(arrived), relay.accepted) == (len(sizes), 1)
                idle = receiver if upward else sender
                assert time.monotonic_ns() - idle.heard_ns < 2e9

    await asyncio.gather(  # each takes 4 s
        transfer("one-down", [64_000], upward=False, bytes_per_s=16_000),
        transfer("one-up", [64_000], upward=True, bytes_per_s=16_000, buffer_bytes=2048),
        transfer("buffered-up", [4000] * 30, upward=True, bytes_per_s=30_000, buffer_bytes=1 << 20),
    )


async def test_a_stall_of_our_own_is_no_alarm(mosquitto):
    with Relay(mosquitto.port) as relay:
        async with Link(relay.broker, "stalled", [], ignore) as link:
            time.sleep(3.2)
            woke_ns = time.monotonic_ns()
            await until(lambda: link.heard_ns > woke_ns)
            assert relay.accepted == 1


async def test_the_embedded_broker_takes_its_clients_back_after_a_pause():
    heard = []
    with EmbeddedBroker() as embedded:
        async with Link(embedded.broker, "patient", ["t"], lambda *message: heard.append(message)) as link:
            os.kill(embedded.pid, signal.SIGSTOP)
            try:
                await until(lambda: "no MQTT answer" in (link.problem or ""), lambda: link.send("u", b""))
            finally:
                os.kill(embedded.pid, signal.SIGCONT)
            await until(lambda: len(heard) >= 100, lambda: link.send("t", b""))
            assert link.connected


@pytest.mark.parametrize("count", [1, 40])
async def test_leaving_with_pings_unanswered_loses_nothing(mosquitto, count):
    arrived = []
    async with Link(Broker.parse(mosquitto.url), "in", ["t"], lambda *message: arrived.append(message)):
        async with Link(Broker.parse(mosquitto.url), "out", [], ignore) as link:
            assert all(link.send("t", bytes(60_000)) for _ in range(count))
        await until(lambda: len(arrived) == count)
