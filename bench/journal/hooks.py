"""What endurance.py has its daemons load."""

import asyncio
import atexit
import json
import os
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from rtpace.journal.store import quota
from rtpace.runtime import control_loop
from rtpace.runtime.plants.ticking import TickingPlants
from rtpace.sim.pendulum import Pendulum

WITHIN = {"checkpoint": "saves.py", "compaction": "close_stretch", "migration": "_convert"}
"""A file or a function that is on the stack then."""
PERIOD_NS = 10_000_000
TICKS_AT_ONCE = 200
MOST_UNLEARNED = 12_000


def die_when_told() -> None:
    """DIE_AT has one of `WITHIN`, and how many calls to let pass."""
    quota.STRETCH_BYTES = 2**15
    aim, _, spared = os.environ.get("DIE_AT", "").partition(" ")
    left = [int(spared or 0)]

    def mortal(real: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            if any(WITHIN[aim] in (Path(one.filename).name, one.name) for one in traceback.extract_stack()):
                left[0] -= 1
                if left[0] < 0:
                    os.kill(os.getpid(), signal.SIGKILL)
            return real(*arguments, **options)

        return call

    for name in ("replace", "unlink", "fsync") if aim else ():
        if name != "fsync" or aim != "migration":  # which syncs too often for a kill to come late
            setattr(os, name, mortal(getattr(os, name)))


class _Hurried(TickingPlants):
    async def start(self) -> None:
        self._task = asyncio.create_task(self._tick())

    async def close(self) -> None:
        self._task.cancel()

    def poll(self, now_ns: int) -> bool:
        return self._task.done() and not self._task.result()

    async def _tick(self) -> None:
        plants, record = self._plants, self._wiring.record
        uplink, layout, rng = record.__self__.uplink, self._wiring.setup.header.layout, np.random.default_rng()
        while plants.next_place is not None:
            plants.obey_standing(self._wiring.has_policy())
            if not plants.may_step or uplink.outbox.unacknowledged > MOST_UNLEARNED:
                await asyncio.sleep(0.005)
                continue
            steps = layout.records(memoryview(bytearray(plants.take(TICKS_AT_ONCE))))
            steps["lateness_ns"] = 50_000 + rng.integers(2**16, size=len(steps))  # as a real timer's, which takes room
            steps["time_ns"] = steps["sequence"] * PERIOD_NS + steps["lateness_ns"]
            record(steps.tobytes())
            await asyncio.sleep(0)


def tick_in_simulated_time() -> None:
    control_loop.TickingPlants = _Hurried


class CountingPendulum(Pendulum):
    """It leaves its own counts beside the controller's folder."""

    counts: dict[str, float] | None = None

    def reset(self, rng: Any) -> Any:
        if self.counts is None:
            self.counts = {"steps": 0, "episodes": 0, "return": 0.0}
            path = Path(sys.argv[sys.argv.index("--out") + 1]).with_name("counts.json")
            atexit.register(lambda: path.write_text(json.dumps(self.counts)))
        self._steps, self._return = 0, 0.0
        return super().reset(rng)

    def step(self, observation: Any, action: Any, rng: Any) -> Any:
        result, counts = super().step(observation, action, rng), self.counts
        self._steps, self._return = self._steps + 1, self._return + result[1]
        counts["steps"] += 1
        if self._steps == self.episode_steps:
            counts["episodes"] += 1
            counts["return"] += self._return
        return result
