"""What two idle daemons send and use at a period of 5 minutes, and how soon a frozen one raises its alarm.

Run: python -m bench.runtime.idle [SECONDS]
"""

import asyncio
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from support.deployment import Deployment
from support.mosquitto import Mosquitto

from rtpace.runtime.operator.alarms import Trouble, alarms_of
from rtpace.runtime.operator.status import Status, decode
from rtpace.transport.mqtt import Broker, Link

ROOM = """
plant.name = "room"
run.rate_hz = 0.003333333333
goal.track.temperature = { to = 20 }
device = { observations = ["temperature"], outputs.power = { range = [0, 100], safe = 0 }, no_limits = true }
"""


def processor_s(daemons: Deployment) -> float:
    tasks = (task for one in daemons.processes.values() for task in Path(f"/proc/{one.pid}/task").iterdir())
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


async def measure(daemons: Deployment, seconds: float) -> None:
    topics: list[str] = []
    heard: dict[str, tuple[Status, float]] = {}

    def on_message(topic: str, payload: bytes, retained: bool) -> None:
        topics.append(topic)
        if "/status/" in topic:
            heard[topic] = decode(Status, payload), time.monotonic()

    async def until(condition: Callable[..., bool]) -> None:
        while not condition([alarm.kind for alarm in alarms_of((s, time.monotonic() - t) for s, t in heard.values())]):
            await asyncio.sleep(0.02)

    async with Link(Broker.parse(daemons.broker.url), "bench", ["#"], on_message):
        await until(lambda kinds: not kinds and sum(status.holding for status, _ in heard.values()) == 2)
        await asyncio.sleep(1)
        topics.clear()
        before_s = processor_s(daemons)
        await asyncio.sleep(seconds)
        share = (processor_s(daemons) - before_s) / seconds
        print(f"{len(topics) / seconds:.2f} messages a second, {share:.2%} of a core")
        for name, kind in (("learner", Trouble.NO_LEARNER), ("controller", Trouble.NO_CONTROLLER)):
            topics.clear()  # the worst moment is just after a beat
            await until(lambda _, name=name: f"rtpace/room/status/{name}" in topics)
            daemons.processes[name].send_signal(signal.SIGSTOP)
            since_s = time.monotonic()
            await until(lambda kinds, kind=kind: kind in kinds)
            print(f"a frozen {name} shows after {time.monotonic() - since_s:.2f} s")


def main(seconds: float) -> None:
    with tempfile.TemporaryDirectory() as folder:
        broker = Mosquitto(shutil.which("mosquitto") or "/usr/sbin/mosquitto", Path(folder))
        broker.start()
        try:
            with Deployment(folder, broker) as daemons:
                daemons.plant.write_text(ROOM)
                for name in ("learner", "controller"):
                    daemons.start(name, environment={"RTPACE_CACHE_DIR": folder})
                asyncio.run(asyncio.wait_for(measure(daemons, seconds), seconds + 40))
        finally:
            broker.stop()


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 70)
