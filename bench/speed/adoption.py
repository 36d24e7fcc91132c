"""Ticks at 1 kHz while the controller adopts snapshots of a million units."""

import asyncio
import gc
import math
import time
from dataclasses import replace

import numpy as np

from bench.speed.streams import SIZES, stream
from bench.speed.tables import add_row, begin_table
from rtpace.core.snapshot import Epoch, HeldPolicy, Snapshot
from rtpace.host.timer import Ticker, new_event_loop
from rtpace.learners.nearby.units import CHANGES
from rtpace.transport import wire
from rtpace.transport.replica import Replica

REPEATS = 5
SMALL_SNAPSHOTS = 2000


def snapshots() -> tuple[HeldPolicy, np.ndarray, dict[str, list[Snapshot]]]:
    source, rng = stream("hiv", SIZES[-1] + SMALL_SNAPSHOTS, seed=0), np.random.default_rng(0)
    epoch, reading, count = Epoch(source.recipe), source.recipe.reading, SIZES[-1]
    points, actions = reading.metric.space().points(source.records["obs"]), source.records["action"].copy()
    every, none = np.arange(count, dtype=np.int32), np.empty(0, np.int32)

    def snapshot(new: slice, changed: np.ndarray) -> Snapshot:
        values = rng.uniform(reading.lowest, reading.highest, len(changed))
        arrays = (points[new], actions[new], changed, values, none, none)
        return Snapshot(0, 0, True, {}, max(count, new.stop), dict(zip(CHANGES, arrays, strict=True)))

    kinds = {
        "All the units": [replace(snapshot(slice(count), every), epoch=epoch) for _ in range(REPEATS)],
        "Every value": [snapshot(slice(0), every) for _ in range(REPEATS)],
        "One unit and 100 values": [
            snapshot(slice(unit, unit + 1), rng.choice(every, 100)) for unit in range(count, count + SMALL_SNAPSHOTS)
        ],
    }
    return HeldPolicy(epoch), np.ascontiguousarray(source.records["obs"]), kinds


async def measure() -> None:
    held, states, kinds = snapshots()
    replica, ticks = Replica(held, ask_for_whole=lambda: None), []

    def tick(now_ns: int, lateness_ns: int, missed: int) -> None:
        held.policy.decide(states[len(ticks)], b"", math.inf, 0, 0)
        ticks.append((lateness_ns, missed))

    async def report(name: str, parcels: list[list[bytes]]) -> None:
        ticks.clear()
        ticker, started_s = Ticker(1000, tick), time.perf_counter()
        ticker.start()
        for chunks in parcels:
            before = held.snapshot
            for chunk in chunks:
                replica.on_chunk(wire.unseal(chunk)[1])
                await asyncio.sleep(0)  # one in each turn of the loop, as from a socket
            while held.snapshot == before:
                await asyncio.sleep(0.001)
        await asyncio.sleep(0.1 if parcels else 5)  # the old copy is freed after the swap
        ticker.stop()
        lateness_ns, missed = np.transpose(ticks)
        each_ms = (time.perf_counter() - started_s - 0.1) / len(parcels) * 1000 if parcels else ""
        add_row(name, len(parcels), each_ms, len(ticks), int(missed.sum()), np.percentile(lateness_ns, 99) / 1000)

    gc.freeze()  # as a controller does
    begin_table("Adoption at 1,000,000 units", "Snapshot", "Adopted", "ms each", "Ticks", "Missed", "p99 lateness µs")
    for name, group in kinds.items():
        numbered = [replace(one, number=number) for number, one in enumerate(group, held.snapshot + 1)]
        await report(name, [wire.encode_snapshot(one) for one in numbered])
    await report("None, for comparison", [])


def main() -> None:
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        runner.run(measure())
