"""Simulated plants as a source of steps. Compiled ones tick on a thread that needs no GIL, and others on the loop."""

import asyncio
import contextlib
import itertools
import math
import socket
import time
from concurrent.futures import Executor, Future

from rtpace.core.controller import Controller
from rtpace.host.timer import Timer, spin_ns
from rtpace.runtime.plants.present import Actor, PlantNow, actor_of, dated, dated_action, violated
from rtpace.runtime.plants.simulation import Simulation, Simulations
from rtpace.runtime.plants.step_source import Wiring
from rtpace.transport.uplink import SEND_GAP_NS

RING_S = 5.0
MAX_RING_BYTES = 64 * 2**20
"""Records wait for the loop up to these limits. Past them ticks are missed, and nothing is lost."""


class TickingPlants:
    due_ns = math.inf
    """The plants have a timer of their own."""

    def __init__(self, wiring: Wiring, thread: Executor | None = None) -> None:
        """`thread` is for plants that are all compiled."""
        self._wiring, self._thread = wiring, thread
        header, totals, stations = wiring.setup.header, wiring.scoreboard, wiring.stations
        room = min(int(RING_S * sum(one.rate_hz for one in stations)), MAX_RING_BYTES // totals.record_bytes)
        simulations = [Simulation(one, header, wiring.policy(one.index), totals, wiring.boot) for one in stations]
        self._plants = Simulations(simulations, 2 * len(stations) + (room if thread else 0))
        self.controllers = self._plants.controllers
        self._origin_ns = time.monotonic_ns() - wiring.elapsed_ns()
        self._stack = contextlib.ExitStack()

    @property
    def missed_ticks(self) -> int:
        return self._plants.missed_ticks

    async def start(self) -> None:
        wiring = self._wiring
        self._stack.callback(self._drain)
        self._stack.enter_context(wiring.holds.telling(self._plants.obey_holds))
        self._plants.obey_standing(wiring.has_policy())
        self._finished = self._tick_aside(self._thread) if self._thread else self._tick_on_loop()

    async def close(self) -> None:
        self._stack.close()

    def poll(self, now_ns: int) -> bool:
        self._plants.obey_standing(self._wiring.has_policy())
        is_finished = self._finished.done()
        self._drain()
        if is_finished:
            self._finished.result()
        return is_finished

    def status(self) -> dict[int, dict[str, str | float]]:
        running = "running" if self._plants.may_step else "stopped" if self._wiring.holds.stopped else "not stepped"
        return {one.plant: {"state": "finished" if one.finished else running} for one in self.controllers}

    def now(self, controller: Controller) -> PlantNow:
        wiring, header = self._wiring, self._wiring.setup.header
        actor, why = actor_of(controller)
        if controller.finished or not self._plants.may_step:
            reasons = {"finished": controller.finished, "stopped": wiring.holds.stopped, "paused": wiring.holds.paused}
            actor, why = Actor.NOBODY, next(filter(reasons.get, reasons), "there is no learner's policy")
        last = header.layout.records(wiring.scoreboard.last_sample(controller.plant, controller.boot))
        if not len(last):
            return PlantNow(
                controller.plant, Actor.NOBODY, why if actor is Actor.NOBODY else "its first tick is to come"
            )
        spec, reached = header.spec, last["next_obs"][0].tolist()
        age_s = (wiring.elapsed_ns() - int(last["time_ns"][0])) / 1e9
        return PlantNow(
            *(controller.plant, actor, why),
            heard_s=round(age_s, 3),
            violated=violated(controller, spec, reached),
            readings=dated(spec.own_observations, reached, itertools.repeat(age_s)),
            outputs=dated_action(spec, spec.actions, header.layout.actions(last)[0], age_s),
        )

    def _drain(self) -> None:
        if samples := self._plants.drain():
            self._wiring.record(samples)

    def _spin_ns(self) -> int:
        """Ask it on the thread that ticks."""
        wiring = self._wiring
        return spin_ns(max(one.rate_hz for one in wiring.stations), bool(wiring.setup.config.realtime.cpus))

    def _tick_on_loop(self) -> asyncio.Future[None]:
        plants = self._plants

        def tick() -> int | None:
            due_ns = plants.attempt(plants.tick_all_due)
            self._drain()
            return due_ns

        timer = Timer(tick, spin_ns=self._spin_ns())
        self._stack.callback(timer.stop)
        plants.start_clock(self._origin_ns)
        timer.start_at(1)
        return timer.finished

    def _tick_aside(self, thread: Executor) -> Future[None]:
        plants, loop = self._plants, asyncio.get_running_loop()
        ours, theirs = map(self._stack.enter_context, socket.socketpair())
        ours.setblocking(False)
        theirs.setblocking(False)

        def tick() -> None:
            plants.attempt(plants.keep_pace, self._origin_ns, theirs.fileno(), SEND_GAP_NS, self._spin_ns())

        def on_bell() -> None:
            ours.recv(4096)
            self._drain()

        def end() -> None:
            loop.remove_reader(ours)
            plants.end()
            ours.send(b"\0")
            ticking.exception()  # waits for the step under way, and no cancellation can cut that short

        loop.add_reader(ours, on_bell)
        ticking = thread.submit(tick)
        self._stack.callback(end)
        return ticking
