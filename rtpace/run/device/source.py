"""Devices as a source of steps: each observation is answered as it arrives."""

import functools
import secrets
import time
from contextlib import AsyncExitStack

from rtpace.core.device.link_statistics import LinkStatistics
from rtpace.core.device.messages import BadReportError, Command, Stop
from rtpace.core.device.pairing import Situation
from rtpace.core.device.plant import DevicePlant
from rtpace.core.device.safety import Guard
from rtpace.core.device.supervisor import Duty, Supervisor
from rtpace.core.states import State, StateReader
from rtpace.io import device_wire
from rtpace.io.mqtt import Link
from rtpace.run.setup import Station
from rtpace.run.step_source import Wiring
from rtpace.run.user_code import failure

SAVE_STATISTICS_EVERY_NS = 10 * 10**9
LEAST_SILENCE_S = 1.0
"""The device's own expiry makes it safe. Silence is for telling the operator, so a short stall does not count."""


class Devices:
    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring
        self._supervisors = {station.index: self._supervisor(station) for station in wiring.stations}
        self._plants = {device_wire.report_topic(wiring.prefix, plant): plant for plant in self._supervisors}
        self._fallbacks = {station.index: station.reader.fallback for station in wiring.stations}
        self._heard_ns: dict[int, int] = {}
        self._save_at_ns = 0
        self._closed = False
        self._stack = AsyncExitStack()
        # A connection of its own, so that an observation never queues behind a snapshot.
        client_id = f"rtpace-devices-{secrets.token_hex(4)}"
        self._link = Link(wiring.broker, client_id, self._plants, self._on_message, wait_for_broker=True)

    @property
    def missed_ticks(self) -> int:
        return sum(supervisor.statistics.totals["missed"] for supervisor in self._supervisors.values())

    async def start(self) -> None:
        self._heard_ns = dict.fromkeys(self._supervisors, time.monotonic_ns())
        await self._stack.enter_async_context(self._link)

    async def close(self) -> None:
        self._closed = True
        self._interrupt_all("shut down")
        self._save_statistics()
        await self._stack.aclose()

    def poll(self, now_ns: int) -> bool:
        self._link.raise_if_failed()
        for topic, plant in self._plants.items():
            supervisor = self._supervisors[plant]
            silent_s = (now_ns - self._heard_ns[plant]) / 1e9
            if silent_s > max(supervisor.rig.expiry_s, LEAST_SILENCE_S) and not supervisor.finished:
                self._heard_ns[plant] = now_ns
                self._wiring.faults.note("silent device", self._link.problem or f"no observation on {topic}")
                self._send(plant, supervisor.interrupt("the device is silent"))
        if now_ns >= self._save_at_ns:
            self._save_at_ns = now_ns + SAVE_STATISTICS_EVERY_NS
            self._save_statistics()
        return all(supervisor.finished for supervisor in self._supervisors.values())

    def hold(self) -> None:
        for supervisor in self._supervisors.values():
            supervisor.held = True
        self._interrupt_all("stopped")

    def release(self) -> None:
        for plant, supervisor in self._supervisors.items():
            supervisor.held = False
            supervisor.guard.latched.clear()
            self._save_latches(plant)

    def status(self) -> dict[int, dict[str, str | float]]:
        return {plant: _status(supervisor) for plant, supervisor in self._supervisors.items()}

    def _supervisor(self, station: Station) -> Supervisor:
        wiring, plant, device = self._wiring, station.index, self._wiring.setup.config.device
        assert device is not None and isinstance(station.plant, DevicePlant)
        rig = station.plant.rig
        return Supervisor(
            rig,
            Duty(station.episode_steps, station.steps, station.episodes, device.shadow),
            station.controller(wiring.policy(plant), wiring.setup.header.seed, wiring.boot),
            functools.partial(_read, station.reader),
            wiring.elapsed_ns,
            lambda kind, detail: wiring.faults.note(kind, f"device {plant}: {detail}"),
            Guard(rig, wiring.memory.get("latched_limits", {}).get(str(plant), ())),
            LinkStatistics(wiring.memory.get("device_links", {}).get(str(plant))),
        )

    def _on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        plant = self._plants[topic]
        supervisor = self._supervisors[plant]
        if self._closed:
            return
        try:
            report = device_wire.decode_report(payload, retained)
        except BadReportError as error:
            self._send(plant, supervisor.on_bad_message(error))
            return
        latched = len(supervisor.guard.latched)
        answer = supervisor.on_report(report)
        self._send(plant, answer.command)
        self._heard_ns[plant] = time.monotonic_ns()
        if not supervisor.is_stepping and (fallback := self._fallbacks[plant]):
            fallback.release()  # its answer was not used, so a PID must not wind up
        if len(supervisor.guard.latched) != latched:
            self._save_latches(plant)
        if answer.sample:
            self._wiring.record(supervisor.controller, answer.sample)
            scoreboard = self._wiring.scoreboard
            scoreboard.steps += 1
            if answer.episode_return is not None:
                scoreboard.episodes += 1
                scoreboard.returns.append(answer.episode_return)

    def _send(self, plant: int, command: Command | Stop | None) -> None:
        if command is not None:
            self._link.send(device_wire.command_topic(self._wiring.prefix, plant), device_wire.encode_command(command))

    def _interrupt_all(self, activity: str) -> None:
        for plant, supervisor in self._supervisors.items():
            self._send(plant, supervisor.interrupt(activity))

    def _save_latches(self, plant: int) -> None:
        self._remember("latched_limits", plant, sorted(self._supervisors[plant].guard.latched))

    def _save_statistics(self) -> None:
        for plant, supervisor in self._supervisors.items():
            self._remember("device_links", plant, supervisor.statistics.to_json())

    def _remember(self, key: str, plant: int, value: object) -> None:
        self._wiring.memory[key] = {**self._wiring.memory.get(key, {}), str(plant): value}


def _read(reader: StateReader, situation: Situation) -> State:
    try:
        return reader.read(situation.observation, lambda _: situation.allowed, final=False)
    except Exception as error:
        raise BadReportError("bad state", str(failure("your function of the state", error))) from error


def _status(supervisor: Supervisor) -> dict[str, str | float]:
    summary = supervisor.statistics.summary()
    round_trips = {f"round_trip_{name}_us": value for name, value in (summary.pop("round_trip_us") or {}).items()}
    sums = {name: sum(value.values()) if isinstance(value, dict) else value for name, value in summary.items()}
    return {"state": supervisor.activity, **sums, **round_trips}
