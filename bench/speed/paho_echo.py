"""What echo.c does, with paho and asyncio: the floor under any controller that is built on those."""

import asyncio
import json
import sys

from rtpace.transport.mqtt import Broker, Link


async def echo(port: int, prefix: str) -> None:
    def answer(topic: str, payload: bytes, retained: bool) -> None:
        report = json.loads(payload)
        command = b'{"v":1,"boot":%d,"n":%d,"a":1,"ttl":30}' % (report["boot"], report["n"])
        link.send(f"{prefix}/device/0/cmd", command)

    link = Link(Broker("127.0.0.1", port), "echo", [f"{prefix}/device/0/obs"], answer)
    async with link:
        await asyncio.Future()


if __name__ == "__main__":
    asyncio.run(echo(int(sys.argv[1]), sys.argv[2]))
