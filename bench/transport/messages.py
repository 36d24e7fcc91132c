"""CPU time to send one message and receive it back: Link beside plain aiomqtt, and the embedded broker's share.

Run: python -m bench.transport.messages
"""

import asyncio
import socket
import time

import aiomqtt
import psutil

from rtpace.transport.broker import EmbeddedBroker
from rtpace.transport.mqtt import Broker, Link

MESSAGES = 2000


async def through_link(broker: Broker, payload: bytes) -> None:
    returned = asyncio.Event()
    async with Link(broker, "link", ["echo"], lambda *_: returned.set()) as link:
        for _ in range(MESSAGES):
            returned.clear()
            link.send("echo", payload)
            await returned.wait()


async def through_aiomqtt(broker: Broker, payload: bytes) -> None:
    no_delay = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)]
    async with aiomqtt.Client(
        broker.host, broker.port, username=broker.username, password=broker.password, socket_options=no_delay
    ) as client:
        await client.subscribe("echo")
        for _ in range(MESSAGES):
            await client.publish("echo", payload)
            await anext(client.messages)


def main() -> None:
    with EmbeddedBroker() as embedded:
        broker, server = embedded.broker, psutil.Process(embedded.child.pid)
        print("client           bytes  client µs  broker µs")
        for size in (200, 1 << 16):
            for echo in (through_link, through_aiomqtt):
                client_s, server_s = time.process_time(), sum(server.cpu_times()[:2])
                asyncio.run(echo(broker, bytes(size)))
                client_us = (time.process_time() - client_s) / MESSAGES * 1e6
                server_us = (sum(server.cpu_times()[:2]) - server_s) / MESSAGES * 1e6
                print(f"{echo.__name__:15} {size:6} {client_us:10.0f} {server_us:10.0f}")


if __name__ == "__main__":
    main()
