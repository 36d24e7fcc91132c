"""`rtpace check`: listen to devices, and publish nothing."""

import asyncio
from collections.abc import Iterable

from rtpace.config.rig import Rig
from rtpace.config.safety import check_may_command
from rtpace.config.setup import Setup
from rtpace.core.errors import InputError
from rtpace.device.adapter import Adapter, BadReportError, Message, plants_by_topic
from rtpace.device.inspection import Inspection, Verdict
from rtpace.device.protocol.wire import OwnProtocol
from rtpace.host.stopping import Shutdown
from rtpace.transport.address import endpoint_of

LEAST_LISTEN_S = 5.0
LISTEN_PERIODS = 12
WATCH_EVERY_S = 0.02


class Check:
    def __init__(self, setup: Setup, adapter: type[Adapter] = OwnProtocol) -> None:
        rigs = {one.index: one.plant for one in setup.stations if isinstance(one.plant, Rig)}
        if not rigs:
            raise InputError("`rtpace check` needs a file with a [device] section: `rtpace init device` prints one")
        self.endpoint = endpoint_of(setup)
        self.enough_s = max(
            LEAST_LISTEN_S, *(rig.period_s * (LISTEN_PERIODS + rig.history_ticks) for rig in rigs.values())
        )
        self._adapters = {plant: adapter(rig, self.endpoint.topics.prefix, plant) for plant, rig in rigs.items()}
        self._inspections = {plant: Inspection(rig) for plant, rig in rigs.items()}
        self._plants = plants_by_topic(self._adapters)
        self._of_the_file: dict[str, list[Verdict]] = {}
        try:
            check_may_command(setup.config)
        except InputError as error:
            self._of_the_file["the configuration"] = [Verdict(True, str(error))]

    def listen(self, seconds: float) -> dict[str, list[Verdict]]:
        """The findings for the file, if any, and for each device's topic. Ctrl-C ends the listening early."""
        with Shutdown() as shutdown:
            asyncio.run(self._listen(seconds, shutdown))
        heard = {", ".join(self._adapters[plant].topics): one.findings() for plant, one in self._inspections.items()}
        return self._of_the_file | heard

    async def _listen(self, seconds: float, shutdown: Shutdown) -> None:
        async with self.endpoint.link(self._plants, self._on_message):
            until_ns = self.endpoint.clock_ns() + seconds * 1e9
            while not shutdown.requested and self.endpoint.clock_ns() < until_ns:
                await asyncio.sleep(WATCH_EVERY_S)
                self._read(self._adapters, None)

    def _on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        self._read(self._plants[topic], Message(topic, payload, retained))

    def _read(self, plants: Iterable[int], message: Message | None) -> None:
        for plant in plants:
            try:
                if report := self._adapters[plant].read(message, now_ns := self.endpoint.clock_ns()):
                    self._inspections[plant].on_report(report, now_ns / 1e3)
            except BadReportError as error:
                self._inspections[plant].on_bad_message(error)
