"""`rtpace device`: simulated plants behind the device protocol, or a room behind off-the-shelf devices."""

import asyncio
import contextlib
import math
import secrets
import time
from collections.abc import Mapping

import numpy as np

from rtpace.config.header import Header
from rtpace.config.outputs import OutputRules
from rtpace.config.setup import Setup
from rtpace.core.actions import MAX_CONTINUOUS
from rtpace.core.controller import Station
from rtpace.core.errors import InputError
from rtpace.core.settings import index_of
from rtpace.core.states import checked_vector
from rtpace.device.adapter import BadReportError, End, Message, Report
from rtpace.device.protocol import wire
from rtpace.device.protocol.firmware import Firmware, OutputFirmware
from rtpace.device.standins.base import StandIn
from rtpace.device.standins.home import MAKERS, Home
from rtpace.host.stepping import GoalStepper, Stepper
from rtpace.host.stopping import Shutdown
from rtpace.host.timer import Ticker, new_event_loop
from rtpace.host.user_code import failure
from rtpace.sim.room import MOMENT_S, Room
from rtpace.transport.address import Endpoint, endpoint_of

WATCH_EVERY_S = 0.05
MAX_HOME_RATE_HZ = 10

Actuators = int | dict[str, OutputRules]
"""The safe one of the plant's named actions, or its continuous outputs."""


def _now_us() -> int:
    return time.monotonic_ns() // 1000


class SimulatedDevice:
    """Each tick is one step of the plant, under the action in force at its end. An ended episode awaits a reset."""

    def __init__(self, station: Station, header: Header, actuators: Actuators) -> None:
        self.firmware = (
            Firmware(secrets.randbits(31), len(header.spec.actions), actuators, _now_us())
            if isinstance(actuators, int)
            else OutputFirmware(secrets.randbits(31), actuators, 1 / station.rate_hz, _now_us())
        )
        stepped = station.plant, header.spec, [header.seed, station.index]
        self._plant = GoalStepper(*stepped, station.set_points) if station.set_points else Stepper(*stepped)
        self._spec = header.spec
        self._episode: int | None = None
        self._observation = np.empty(0)
        self._end: End | None = None

    def tick(self, now_us: int) -> Report:
        self.firmware.expire(now_us)
        try:
            reward = self._advance()
        except Exception as error:
            raise failure("the plant's code", error) from error
        own = self._observation[: len(self._spec.own_observations)]  # a goal is the controller's business
        return self.firmware.report(now_us, tuple(own.tolist()), None if self._spec.goal else reward, self._end)

    def _advance(self) -> float | None:
        firmware, reward = self.firmware, None
        if self._episode != firmware.episode:
            self._episode, self._end = firmware.episode, None
            observation = self._plant.reset()
        elif self._end:
            return None
        else:
            observation, reward, terminated, truncated = self._plant.step(self._observation, firmware.action)
            self._end = "terminated" if terminated else "truncated" if truncated else None
        self._observation = checked_vector(observation, len(self._spec.observations), "the observation")
        return reward


def actuators_of(
    setup: Setup, safe_action: str | None, safe_values: Mapping[str, float], slews_per_s: Mapping[str, float]
) -> Actuators:
    actions, plant = setup.header.spec.actions, setup.stations[0].plant
    if setup.config.device:
        raise InputError("that file describes a device: name the plant to simulate, such as pendulum")
    if not (safe_values or slews_per_s):
        if safe_action is None or safe_action not in actions:
            advice = (
                ""
                if plant.action_range is None
                else f". For continuous outputs, give --safe-value {plant.actions[0]}=…"
            )
            raise InputError(f"--safe-action must be one of {', '.join(actions)}{advice}")
        return actions.index(safe_action)
    if safe_action is not None or plant.action_range is None or len(plant.actions) > MAX_CONTINUOUS:
        raise InputError(
            f"--safe-value and --slew replace --safe-action, for a continuous action of up to {MAX_CONTINUOUS} values"
        )
    for option, given in (("--safe-value", safe_values), ("--slew", slews_per_s)):
        for name in given:
            index_of(plant.actions, name, option)
    outputs = {}
    for name, low, high in zip(plant.actions, *plant.action_range, strict=True):
        outputs[name] = one = OutputRules(
            float(low), float(high), safe_values.get(name, math.nan), slews_per_s.get(name, math.inf)
        )
        if not low <= one.safe <= high:
            raise InputError(f"{name} needs a --safe-value from {low:g} to {high:g}")
        if not one.slew_per_s > 0:
            raise InputError(f"the --slew of {name} must be above 0")
    return outputs


def simulate_devices(setup: Setup, actuators: Actuators) -> None:
    """Until Ctrl-C or SIGTERM."""
    with Shutdown() as shutdown, asyncio.Runner(loop_factory=new_event_loop) as runner:
        runner.run(_serve(setup, endpoint_of(setup), actuators, shutdown))


async def _serve(setup: Setup, endpoint: Endpoint, actuators: Actuators, shutdown: Shutdown) -> None:
    prefix, faults = endpoint.topics.prefix, endpoint.faults
    devices = {
        wire.command_topic(prefix, station.index): SimulatedDevice(station, setup.header, actuators)
        for station in setup.stations
    }

    def on_message(topic: str, payload: bytes, retained: bool) -> None:
        try:
            devices[topic].firmware.receive(wire.decode_command(payload), _now_us())
        except BadReportError as error:
            faults.note(error.kind, f"{topic}: {error}")

    def ticker(station: Station, device: SimulatedDevice) -> Ticker:
        topic = wire.report_topic(prefix, station.index)
        return Ticker(station.rate_hz, lambda *_: link.send(topic, wire.encode_report(device.tick(_now_us()))))

    async with endpoint.link(devices, on_message, wait_for_broker=True) as link:
        tickers = list(map(ticker, setup.stations, devices.values()))
        for one in tickers:
            one.start()
        while not shutdown.requested:
            done, _ = await asyncio.wait([one.finished for one in tickers], timeout=WATCH_EVERY_S)
            for failed in done:
                failed.result()
            link.raise_if_failed()
            if link.problem:
                faults.note("no broker", link.problem)


def home_of(setup: Setup, makers: str, rate_hz: float | None) -> Home:
    """`makers` names the plug's and the thermometer's, or one for both. With no rate, it runs in real time."""
    room, names = setup.stations[0].plant, [name.strip() for name in makers.lower().split(",")]
    if not isinstance(room, Room):
        raise InputError("--as serves a room: try `rtpace device room --as tasmota,zigbee2mqtt`")
    if len(names) > 2 or not set(names) <= set(MAKERS):
        raise InputError(f"--as takes the plug's maker and the thermometer's, each one of {', '.join(MAKERS)}")
    speed = setup.stations[0].rate_hz * room.period_s if rate_hz else 1.0
    if speed > MAX_HOME_RATE_HZ * room.period_s:
        raise InputError(f"with --as, --rate is at most {MAX_HOME_RATE_HZ}")
    return Home(room, names[0], names[-1], setup.header.seed, speed)


class LinkedStandIn:
    """A stand-in with its own connection. Its time is the wall's, as for a device that has set its clock."""

    def __init__(self, device: StandIn, endpoint: Endpoint) -> None:
        self.device, self._described = device, set[str]()
        will = device.will.topic, device.will.payload
        self.link = endpoint.link(device.topics, self._receive, on_connect=self._greet, will=will, wait_for_broker=True)

    def send(self, messages: list[Message]) -> None:
        for message in messages:
            self.link.send(*message)
        self._described |= {one.topic for one in messages if one.retained} - {self.device.will.topic}

    def leave(self) -> None:
        """So that Home Assistant keeps no ghost of it."""
        self.send([self.device.will, *(Message(topic, b"", True) for topic in self._described)])

    def _greet(self) -> None:
        self.send(self.device.connect(time.time()))

    def _receive(self, topic: str, payload: bytes, retained: bool) -> None:
        self.send(self.device.receive(Message(topic, payload, retained), time.time()))


def simulate_home(setup: Setup, home: Home) -> None:
    """Until Ctrl-C or SIGTERM."""
    with Shutdown() as shutdown:
        asyncio.run(_serve_home(home, endpoint_of(setup), shutdown))


async def _serve_home(home: Home, endpoint: Endpoint, shutdown: Shutdown) -> None:
    devices, began_s = [LinkedStandIn(one, endpoint) for one in (home.plug, home.thermometer)], time.monotonic()
    async with contextlib.AsyncExitStack() as links:
        for one in devices:
            one.device.reboot(time.time())  # its uptime counts from here
            await links.enter_async_context(one.link)
            links.callback(one.leave)
        while not shutdown.requested:
            await asyncio.sleep(min(WATCH_EVERY_S, MOMENT_S / home.speed))
            home.advance(time.monotonic() - began_s)
            for one in devices:
                one.send(one.device.advance(time.time()))
                one.link.raise_if_failed()
                if one.link.problem:
                    endpoint.faults.note("no broker", one.link.problem)
