"""CPU time to send one message and receive it back, in the client and in the embedded broker.

Run: python -m bench.transport.messages
"""

import asyncio
import time

import psutil

from rtpace.transport.broker import EmbeddedBroker
from rtpace.transport.mqtt import Broker, Link

MESSAGES = 10_000


async def echo(broker: Broker, payload: bytes) -> None:
    returned = asyncio.Event()
    async with Link(broker, "link", ["echo"], lambda *_: returned.set()) as link:
        for _ in range(MESSAGES):
            returned.clear()
            link.send("echo", payload)
            await returned.wait()


def main() -> None:
    with EmbeddedBroker() as embedded:
        broker, server = embedded.broker, psutil.Process(embedded.pid)
        print(" bytes  client µs  broker µs")
        for size in (200, 1 << 16):
            client_s, server_s = time.process_time(), sum(server.cpu_times()[:2])
            asyncio.run(echo(broker, bytes(size)))
            client_us = (time.process_time() - client_s) / MESSAGES * 1e6
            server_us = (sum(server.cpu_times()[:2]) - server_s) / MESSAGES * 1e6
            print(f"{size:6} {client_us:10.0f} {server_us:10.0f}")


if __name__ == "__main__":
    main()
