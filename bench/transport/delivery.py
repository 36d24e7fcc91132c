"""CPU time that delivery costs the controller's loop, the embedded broker and the learner's service.

Run: python -m bench.transport.delivery [PLANTS [RATE_HZ [SECONDS]]]

Recorded pendulum steps stand in for the plants. The learner's own work is in its row.
"""

import asyncio
import secrets
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil

from rtpace.config.setup import Setup, prepare
from rtpace.core.arrays import Records
from rtpace.core.snapshot import HeldPolicy
from rtpace.journal.learner import JournalledLearner
from rtpace.journal.store.journal import Journal
from rtpace.runtime.learner_service import LearnerService
from rtpace.runtime.plants.simulation import Scoreboard, Simulation, Simulations
from rtpace.transport.address import Endpoint
from rtpace.transport.broker import EmbeddedBroker
from rtpace.transport.topics import Topics
from rtpace.transport.uplink import Uplink

RECORDED_STEPS = 30_000
SUBMIT_EVERY_S = 0.001
TEND_EVERY_S = 0.02


def steps_of(setup: Setup, plants: int, count: int) -> Records:
    header = setup.header
    plant = Simulations([Simulation(setup.stations[0], header, HeldPolicy(header.epoch), Scoreboard(setup))])
    recorded = header.layout.records(plant.take(RECORDED_STEPS))
    sequences, indices = np.divmod(np.arange(count), plants)
    steps = recorded.take((sequences + 300 * indices) % RECORDED_STEPS)
    steps["plant"], steps["sequence"] = indices, sequences
    return steps


def no_spool(*_: object) -> Records:
    raise SystemExit("the learner fell so far behind that samples had to be read from the journal")


async def send(setup: Setup, endpoint: Endpoint, steps: Records, per_s: float) -> int:
    """Returns the most samples that were ever unacknowledged."""
    async with Uplink(setup.header, endpoint, no_spool) as uplink:
        while not uplink.is_served(time.monotonic_ns()):
            await asyncio.sleep(TEND_EVERY_S)
        started_s, tend_s, sent, most = time.monotonic(), 0.0, 0, 0
        while sent < len(steps) or uplink.outbox.unacknowledged:
            await asyncio.sleep(SUBMIT_EVERY_S)
            due = min(round((time.monotonic() - started_s) * per_s), len(steps))
            uplink.submit(steps[sent:due].tobytes(), time.monotonic_ns())
            sent, most = due, max(most, uplink.outbox.unacknowledged)
            if time.monotonic() > tend_s:
                tend_s = time.monotonic() + TEND_EVERY_S
                uplink.tend(time.monotonic_ns())
    return most


async def learn(journal: Journal, endpoint: Endpoint, ending: threading.Event, used_s: dict[str, float]) -> None:
    learner = JournalledLearner(journal, 0)
    learner.resume()
    service = LearnerService(learner, endpoint, secrets.token_hex(8))

    def is_over() -> bool:
        used_s["learner"] = time.thread_time()
        return ending.is_set()

    async with service.link:
        await service.serve(is_over)


def main(plants: float = 1024, rate_hz: float = 100, seconds: float = 5) -> None:
    setup = prepare("pendulum", {"run.plants": int(plants)})
    steps, ending, used_s = steps_of(setup, int(plants), int(plants * rate_hz * seconds)), threading.Event(), {}
    with (
        tempfile.TemporaryDirectory() as folder,
        Journal.create(Path(folder), setup.header) as journal,
        EmbeddedBroker() as embedded,
    ):
        endpoint, broker = Endpoint(embedded.broker, Topics("bench")), psutil.Process(embedded.pid)
        learner = threading.Thread(target=lambda: asyncio.run(learn(journal, endpoint, ending, used_s)))
        learner.start()
        own_s, broker_s = time.thread_time(), sum(broker.cpu_times()[:2])
        try:
            most = asyncio.run(send(setup, endpoint, steps, plants * rate_hz))
            used_s |= {"controller": time.thread_time() - own_s, "broker": sum(broker.cpu_times()[:2]) - broker_s}
        finally:
            ending.set()
            learner.join()
    for role, cpu_s in used_s.items():
        print(f"{role:10} {1e6 * cpu_s / len(steps):7.2f} µs a sample, {cpu_s / seconds:4.0%} of a core")
    print(f"at most {most:,} samples were unacknowledged")


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
