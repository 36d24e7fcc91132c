"""Devices as a source of steps: each observation is answered as it arrives."""

import functools
import math
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import Any

from rtpace.config.rig import Rig
from rtpace.core.controller import Controller, Station
from rtpace.device.adapter import Adapter, BadReportError, Command, Message, SafeCommand, plants_by_topic
from rtpace.device.stock.adapter import adapter_for
from rtpace.device.supervision.backlog import SLOW_CODE
from rtpace.device.supervision.supervisor import Ports, Supervisor
from rtpace.measure.link_statistics import LinkStatistics
from rtpace.runtime.plants.holds import Holds, decode_holds, encode_holds
from rtpace.runtime.plants.present import PlantNow
from rtpace.runtime.plants.sightings import Sightings
from rtpace.runtime.plants.step_source import Wiring
from rtpace.transport.topics import ANY

SAVE_STATISTICS_EVERY_NS = 10 * 10**9
LEAST_SILENCE_S = 1.0
"""The device's own expiry makes it safe. Silence is for telling the operator, so a short stall does not count."""
_CLOCK_WITH_SLEEP = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)  # on macOS, the latter counts it


class Devices:
    def __init__(self, wiring: Wiring, adapter: type[Adapter] | None = None) -> None:
        device, endpoint = wiring.setup.config.device, wiring.endpoint
        assert device is not None
        self._wiring = wiring
        self._clock_ns = endpoint.clock_ns
        self._topics = topics = endpoint.topics
        self._supervisors = {station.index: self._supervisor(station) for station in wiring.stations}
        rigs = {plant: supervisor.rig for plant, supervisor in self._supervisors.items()}
        self._adapters = {one: (adapter or adapter_for(rig))(rig, topics.prefix, one) for one, rig in rigs.items()}
        self._plants = plants_by_topic(self._adapters)
        self._sightings = {plant: Sightings(one, self._clock_ns) for plant, one in self._supervisors.items()}
        self._obeyed: tuple[dict[str, Holds], bool] = {}, False
        self._heard_ns: dict[int, int] = {}
        self._save_at_ns = self._slept_ns = 0
        self.slept_s: Callable[[], float] = _slept_s
        self._slept_before_s = self.slept_s()
        self._closed = False
        self._failure: Exception | None = None
        self._stack = AsyncExitStack()
        # A connection of its own, so that an observation never queues behind a snapshot. The holds come this way too,
        # so after any break they are heard before the next observation is answered.
        subscriptions = [*self._plants] if device.shadow else [topics.holds(ANY), *self._plants]
        self._link = endpoint.link(subscriptions, self._on_message, wait_for_broker=True)

    @property
    def missed_ticks(self) -> int:
        return sum(supervisor.statistics.totals["missed"] for supervisor in self._supervisors.values())

    @property
    def controllers(self) -> list[Controller]:
        return [supervisor.controller for supervisor in self._supervisors.values()]

    @property
    def due_ns(self) -> float:
        adapters = () if self._link.problem else self._adapters.values()
        return min((adapter.due_ns for adapter in adapters), default=math.inf) - self._slept_ns

    async def start(self) -> None:
        self._heard_ns = dict.fromkeys(self._supervisors, self._clock_ns())
        await self._stack.enter_async_context(self._link)

    async def close(self) -> None:
        self._closed = True
        for supervisor in self._supervisors.values():
            supervisor.interrupt("shut down")
        self._save_statistics()
        await self._stack.aclose()

    def poll(self, now_ns: int) -> bool:
        self._link.raise_if_failed()
        if self._failure:
            raise self._failure
        self._obey_holds()
        for plant, supervisor in self._supervisors.items():
            supervisor.backlog.give_up_if_late(self._wiring.elapsed_ns())
            if not self._link.problem:  # an adapter that keeps the time must not take our deafness for calm
                self._read(plant, None)
            self._notice_silence(plant, now_ns)
        if now_ns >= self._save_at_ns:
            self._save_at_ns = now_ns + SAVE_STATISTICS_EVERY_NS
            self._save_statistics()
        return all(supervisor.controller.finished for supervisor in self._supervisors.values())

    def status(self) -> dict[int, dict[str, str | float]]:
        return {plant: _status(supervisor) for plant, supervisor in self._supervisors.items()}

    def now(self, controller: Controller) -> PlantNow:
        present = self._adapters[controller.plant].present(self._adapter_clock_ns())
        return self._sightings[controller.plant].now(self._wiring.setup.header.spec, present)

    def _supervisor(self, station: Station) -> Supervisor:
        wiring, plant = self._wiring, station.index
        assert isinstance(station.plant, Rig)
        controller = Controller(station, wiring.policy(plant), wiring.setup.header.seed, wiring.boot, wiring.scoreboard)
        ports = Ports(
            send=functools.partial(self._send, plant),
            record=wiring.record,
            latch=functools.partial(self._latch, plant),
            start_call=lambda call: wiring.code_thread.start(call, functools.partial(self._finish_call, plant)),
            has_policy=wiring.has_policy,
            clock_ns=wiring.elapsed_ns,
            note=functools.partial(self._note, plant),
            local_time_s=lambda: as_local_s(time.time()),
        )
        statistics = LinkStatistics(wiring.memory.device_links.get(str(plant)))
        return Supervisor(station.plant, controller, ports, statistics)

    def _on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        if self._closed:
            return
        if topic not in self._plants:
            self._wiring.holds.merge(topic.rpartition("/")[2], decode_holds(payload))
        self._obey_holds()
        for plant in self._plants.get(topic, ()):
            self._read(plant, Message(topic, payload, retained))

    def _read(self, plant: int, message: Message | None) -> None:
        adapter, supervisor = self._adapters[plant], self._supervisors[plant]
        try:
            report = adapter.read(message, self._adapter_clock_ns())
        except BadReportError as error:
            self._sightings[plant].hear(None)
            supervisor.on_bad_message(error)
            if supervisor.rig.sensors:  # its adapter has said what is silent
                self._heard_ns[plant] = self._clock_ns()
        else:
            if report:
                supervisor.on_report(report)
                self._sightings[plant].hear(report)
                self._heard_ns[plant] = self._clock_ns()
        for topic, payload in () if supervisor.rig.shadow else adapter.errands():
            self._link.send(topic, payload)

    def _adapter_clock_ns(self) -> int:
        """Our clock stands still while the computer sleeps, but a reading goes on ageing."""
        self._slept_ns = max(self._slept_ns, round(self.slept_s() - self._slept_before_s) * 10**9)
        return self._clock_ns() + self._slept_ns

    def _obey_holds(self) -> None:
        holds = self._wiring.holds
        copies, is_current = holds.copies, self._wiring.are_holds_current()
        if copies is not self._obeyed[0] or is_current != self._obeyed[1]:
            self._obeyed = copies, is_current
            for plant, supervisor in self._supervisors.items():
                supervisor.on_holds(holds.stopped, holds.latched(plant), is_current, holds.paused)

    def _notice_silence(self, plant: int, now_ns: int) -> None:
        """The device is blamed only once the broker has been heard since, and the device still has not."""
        supervisor, link, faults = self._supervisors[plant], self._link, self._wiring.endpoint.faults
        silent_from_ns = self._heard_ns[plant] + 1e9 * max(supervisor.rig.expiry_s, LEAST_SILENCE_S)
        if now_ns < silent_from_ns or supervisor.controller.finished:
            return
        if link.problem:
            faults.note("no broker", link.problem)
            supervisor.interrupt("the link to the broker is down")
        elif link.heard_ns > silent_from_ns:
            faults.note("silent device", f"no observation on {', '.join(self._adapters[plant].topics)}")
            supervisor.interrupt("the device is silent")
        else:
            return
        self._heard_ns[plant] = now_ns

    def _finish_call(self, plant: int, outcome: Any) -> None:
        try:
            if not self._closed:
                self._obey_holds()
                self._supervisors[plant].backlog.finish(outcome)
        except Exception as error:  # the loop would only log it
            self._failure = error

    def _send(self, plant: int, command: Command | SafeCommand) -> None:
        for topic, payload in self._adapters[plant].write(command):
            self._link.send(topic, payload)
        self._sightings[plant].send(command)

    def _latch(self, plant: int, name: str) -> None:
        """It goes to the broker ahead of the limit's action, so a controller that is killed next leaves it behind."""
        holds, scope = self._wiring.holds, str(plant)
        if name not in holds.latched(plant):
            holds.add(scope, name)
            self._link.send(self._topics.holds(scope), encode_holds(holds.copies[scope]), retain=True)

    def _note(self, plant: int, kind: str, detail: str) -> None:
        position = self._wiring.code_thread.position if kind == SLOW_CODE else ""
        self._wiring.endpoint.faults.note(kind, f"device {plant}: {detail}{position and f', in {position}'}")

    def _save_statistics(self) -> None:
        memory = self._wiring.memory
        ours = {str(plant): supervisor.statistics.to_json() for plant, supervisor in self._supervisors.items()}
        memory.device_links = memory.device_links | ours


def _slept_s() -> float:
    return (time.clock_gettime_ns(_CLOCK_WITH_SLEEP) - time.monotonic_ns()) / 1e9


def as_local_s(unix_s: float) -> float:
    return unix_s + time.localtime(unix_s).tm_gmtoff


def _status(supervisor: Supervisor) -> dict[str, str | float]:
    summary = supervisor.statistics.summary()
    round_trips = {f"round_trip_{name}_us": value for name, value in (summary.pop("round_trip_us") or {}).items()}
    sums = {name: sum(value.values()) if isinstance(value, dict) else value for name, value in summary.items()}
    return {"state": supervisor.activity, **sums, **round_trips}
