"""`rtpace check`: listen to devices, and publish nothing."""

import asyncio
import secrets
import time

from rtpace.config.device_plant import DevicePlant
from rtpace.config.rig import BadReportError
from rtpace.config.safety import check_may_command
from rtpace.config.setup import Setup
from rtpace.core.errors import InputError
from rtpace.device.inspection import Inspection, Verdict
from rtpace.device.protocol import wire as device_wire
from rtpace.host.stopping import Shutdown, stop_on_signals
from rtpace.transport.address import broker_of, prefix_of
from rtpace.transport.mqtt import Link

LEAST_LISTEN_S = 5.0
LISTEN_PERIODS = 12
WATCH_EVERY_S = 0.05


class Check:
    def __init__(self, setup: Setup) -> None:
        device, prefix = setup.config.device, prefix_of(setup.config, setup.header.spec.name)
        if device is None:
            raise InputError("`rtpace check` needs a file with a [device] section: `rtpace init device` prints one")
        rigs = {one.index: one.plant.rig for one in setup.stations if isinstance(one.plant, DevicePlant)}
        self.broker = broker_of(setup.config, setup.folder)
        self.enough_s = max(
            LEAST_LISTEN_S, *(rig.period_s * (LISTEN_PERIODS + rig.history_ticks) for rig in rigs.values())
        )
        self._inspections = {
            device_wire.report_topic(prefix, plant): Inspection(rig, device.shadow) for plant, rig in rigs.items()
        }
        self._silent = set(self._inspections)
        self._of_the_file: dict[str, list[Verdict]] = {}
        try:
            check_may_command(setup.config)
        except InputError as error:
            self._of_the_file["the configuration"] = [Verdict(True, str(error))]

    def listen(self, seconds: float) -> dict[str, list[Verdict]]:
        """The findings for the file, if any, and for each device's topic. Ctrl-C ends the listening early."""
        with stop_on_signals() as stop:
            asyncio.run(self._listen(seconds, stop))
        silence = [Verdict(True, "nothing was published here: compare the device's broker and topic with these")]
        heard = {
            topic: silence if topic in self._silent else one.findings() for topic, one in self._inspections.items()
        }
        return self._of_the_file | heard

    async def _listen(self, seconds: float, stop: Shutdown) -> None:
        async with Link(self.broker, f"rtpace-check-{secrets.token_hex(4)}", self._inspections, self._on_message):
            until_s = time.monotonic() + seconds
            while not stop.requested and time.monotonic() < until_s:
                await asyncio.sleep(WATCH_EVERY_S)

    def _on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        self._silent.discard(topic)
        try:
            self._inspections[topic].on_report(device_wire.decode_report(payload, retained), time.monotonic_ns() / 1e3)
        except BadReportError as error:
            self._inspections[topic].on_bad_message(error)
