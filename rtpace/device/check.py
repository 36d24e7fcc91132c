"""`rtpace check`: listen to devices, and publish nothing."""

import asyncio
from collections.abc import Iterable

from rtpace.config.rig import Rig
from rtpace.config.safety import check_may_command
from rtpace.config.setup import Setup
from rtpace.core.errors import InputError
from rtpace.device.adapter import Adapter, BadReportError, Message, plants_by_topic
from rtpace.device.inspection import Inspection, Verdict
from rtpace.device.stock.adapter import StockDevices, adapter_for
from rtpace.device.stock.findings import findings
from rtpace.host.stopping import Shutdown
from rtpace.transport.address import endpoint_of

LEAST_LISTEN_S = 5.0
MOST_LISTEN_S = 50.0
LISTEN_PERIODS = 12
WATCH_EVERY_S = 0.02


class Check:
    def __init__(self, setup: Setup, adapter: type[Adapter] | None = None) -> None:
        rigs = {one.index: one.plant for one in setup.stations if isinstance(one.plant, Rig)}
        if not rigs:
            raise InputError("`rtpace check` needs a file with a [device] section: `rtpace init device` prints one")
        self.endpoint = endpoint_of(setup)
        wanted_s = max(rig.period_s * (LISTEN_PERIODS + rig.history_ticks) for rig in rigs.values())
        self.enough_s = min(max(LEAST_LISTEN_S, wanted_s), MOST_LISTEN_S)
        self._rigs, prefix = rigs, self.endpoint.topics.prefix
        self._adapters = {plant: (adapter or adapter_for(rig))(rig, prefix, plant) for plant, rig in rigs.items()}
        self._inspections = {plant: Inspection(rig) for plant, rig in rigs.items()}
        self._plants = plants_by_topic(self._adapters)
        self._of_the_file: dict[str, list[Verdict]] = {}
        try:
            check_may_command(setup.config)
        except InputError as error:
            self._of_the_file["the configuration"] = [Verdict(True, str(error))]

    def listen(self, seconds: float) -> dict[str, list[Verdict]]:
        """The findings for the file, if any, and for each device's topic. Ctrl-C ends the listening early."""
        started_ns, found = self.endpoint.clock_ns(), dict(self._of_the_file)
        with Shutdown() as shutdown:
            asyncio.run(self._listen(seconds, shutdown))
        now_ns = self.endpoint.clock_ns()
        listened_s = (now_ns - started_ns) / 1e9
        for plant, adapter in self._adapters.items():
            if isinstance(adapter, StockDevices):
                found |= findings(adapter, self._rigs[plant], now_ns, listened_s)
            else:
                found[", ".join(adapter.topics)] = self._inspections[plant].findings(listened_s)
        return found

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
