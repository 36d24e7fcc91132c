"""`rtpace device`: simulated plants behind the device protocol, as hardware would be."""

import asyncio
import secrets
import time

import numpy as np

from rtpace.config.header import Header
from rtpace.config.setup import Setup
from rtpace.core.controller import Station
from rtpace.core.errors import InputError
from rtpace.core.states import checked_vector
from rtpace.device.adapter import BadReportError, End, Report
from rtpace.device.protocol import wire
from rtpace.device.protocol.firmware import Firmware
from rtpace.host.stepping import Stepper
from rtpace.host.stopping import Shutdown
from rtpace.host.timer import Ticker, new_event_loop
from rtpace.host.user_code import failure
from rtpace.transport.address import Endpoint, endpoint_of

WATCH_EVERY_S = 0.05


def _now_us() -> int:
    return time.monotonic_ns() // 1000


class SimulatedDevice:
    """Each tick is one step of the plant, under the action in force at its end. An ended episode awaits a reset."""

    def __init__(self, station: Station, header: Header, safe_action: int) -> None:
        self.firmware = Firmware(secrets.randbits(31), len(header.spec.actions), safe_action, _now_us())
        self._plant = Stepper(station.plant, header.spec, [header.seed, station.index])
        self._size = len(header.spec.observations)
        self._episode: int | None = None
        self._observation = np.empty(0)
        self._end: End | None = None

    def tick(self, now_us: int) -> Report:
        self.firmware.expire(now_us)
        try:
            reward = self._advance()
        except Exception as error:
            raise failure("the plant's code", error) from error
        return self.firmware.report(now_us, tuple(self._observation.tolist()), reward, self._end)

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
        self._observation = checked_vector(observation, self._size, "the observation")
        return reward


def safe_action_index(setup: Setup, safe_action: str | None) -> int:
    actions = setup.header.spec.actions
    if setup.config.device:
        raise InputError("that file describes a device: name the plant to simulate, such as pendulum")
    if safe_action is None or safe_action not in actions:
        raise InputError(f"--safe-action must be one of {', '.join(actions)}")
    return actions.index(safe_action)


def simulate_devices(setup: Setup, safe_action: int) -> None:
    """Until Ctrl-C or SIGTERM."""
    with Shutdown() as shutdown, asyncio.Runner(loop_factory=new_event_loop) as runner:
        runner.run(_serve(setup, endpoint_of(setup), safe_action, shutdown))


async def _serve(setup: Setup, endpoint: Endpoint, safe_action: int, shutdown: Shutdown) -> None:
    prefix, faults = endpoint.topics.prefix, endpoint.faults
    devices = {
        wire.command_topic(prefix, station.index): SimulatedDevice(station, setup.header, safe_action)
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
