"""Simulated plants as a source of steps: each is stepped by a timer."""

import itertools
import time

from rtpace.core.controller import Controller
from rtpace.host.timer import Ticker, should_spin
from rtpace.runtime.plants.present import Actor, PlantNow, actor_of, dated, dated_action, violated
from rtpace.runtime.plants.simulation import Simulation
from rtpace.runtime.plants.step_source import Wiring


class TickingPlants:
    def __init__(self, wiring: Wiring) -> None:
        self.missed_ticks = 0
        self._wiring = wiring
        self._has_fallback = wiring.setup.config.fallback.given
        self._tickers: list[Ticker] = []
        header, totals = wiring.setup.header, wiring.scoreboard
        self._simulations = [
            Simulation(station, header, wiring.policy(station.index), totals, time.monotonic_ns, wiring.boot)
            for station in wiring.stations
        ]
        self.controllers = [simulation.controller for simulation in self._simulations]

    async def start(self) -> None:
        """Plants with the same rate and start share a timer, and act in the order of their indices."""
        paces: dict[tuple[float, float], list[Simulation]] = {}
        for simulation in self._simulations:
            station = simulation.controller.station
            paces.setdefault((station.rate_hz, station.start_s), []).append(simulation)
        is_alone = len(paces) == 1  # a spin would hold up another timer's ticks
        self._tickers = [self._start_ticker(*pace, simulations, is_alone) for pace, simulations in paces.items()]

    async def close(self) -> None:
        for ticker in self._tickers:
            ticker.stop()

    def poll(self, now_ns: int) -> bool:
        ended = [ticker.finished.result() for ticker in self._tickers if ticker.finished.done()]
        return len(ended) == len(self._tickers)

    def status(self) -> dict[int, dict[str, str | float]]:
        running = "running" if self._may_step() else "stopped" if self._wiring.holds.stopped else "not stepped"
        return {one.plant: {"state": "finished" if one.finished else running} for one in self.controllers}

    def now(self, controller: Controller) -> PlantNow:
        wiring, spec = self._wiring, self._wiring.setup.header.spec
        actor, why = actor_of(controller)
        if controller.finished or not self._may_step():
            reasons = {"finished": controller.finished, "stopped": wiring.holds.stopped, "paused": wiring.holds.paused}
            actor, why = Actor.NOBODY, next(filter(reasons.get, reasons), "there is no learner's policy")
        if controller.last_step is None:
            return PlantNow(controller.plant, Actor.NOBODY, why or "its first tick is to come")
        decision, reached, timing = controller.last_step
        age_s = (wiring.elapsed_ns() - timing[0]) / 1e9
        return PlantNow(
            *(controller.plant, actor, why),
            heard_s=round(age_s, 3),
            violated=violated(controller, spec, reached.observation.tolist()),
            readings=dated(spec.own_observations, reached.observation.tolist(), itertools.repeat(age_s)),
            outputs=dated_action(spec, spec.actions, decision.action, age_s),
        )

    def _may_step(self) -> bool:
        """A plant class has no safe action. Where a device would get it, the plant is left alone."""
        wiring = self._wiring
        return not wiring.holds.stopped and (self._has_fallback or (wiring.has_policy() and not wiring.holds.paused))

    def _start_ticker(self, rate_hz: float, start_s: float, simulations: list[Simulation], is_alone: bool) -> Ticker:
        record, elapsed_ns, holds = self._wiring.record, self._wiring.elapsed_ns, self._wiring.holds

        def tick(now_ns: int, lateness_ns: int, missed: int) -> None:
            due_ns, has_policy = now_ns - lateness_ns, self._wiring.has_policy()
            for simulation in simulations:
                if not self._may_step():
                    break
                simulation.controller.arbiter.paused = holds.paused and self._has_fallback
                sample = simulation.tick(elapsed_ns(), time.monotonic_ns() - due_ns, missed, has_policy)
                record(simulation.controller, sample)
                self.missed_ticks += missed
            simulations[:] = [simulation for simulation in simulations if not simulation.controller.finished]
            if not simulations:
                ticker.stop()

        is_pinned = bool(self._wiring.setup.config.realtime.cpus)
        ticker = Ticker(rate_hz, tick, spin=is_alone and should_spin(rate_hz, is_pinned))
        ticker.start(start_s)
        return ticker
