"""What makes a process a service: a log of how it is, systemd's watchdog, and metrics."""

import asyncio
import contextlib
import os
import socket
import time
from collections import deque
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

from rtpace.config.setup import Setup
from rtpace.core.controller import Station
from rtpace.core.errors import InputError
from rtpace.host.faults import log
from rtpace.runtime.daemon.metrics import metrics_server
from rtpace.runtime.operator.presence import Presence
from rtpace.runtime.operator.roster import status_file
from rtpace.runtime.operator.status_text import status_line
from rtpace.transport.tempo import Tempo
from rtpace.transport.topics import default_prefix

FIRST_LINE_AFTER_S = 10.0
LINE_EVERY_S = 60.0
WATCHDOG_EVERY_S = 0.5
DAY_S = 86_400


def daemon_folder(setup: Setup, out: Path | None, suffix: str) -> Path:
    """The same at each start, so that a restart resumes."""
    if setup.config.run.virtual or setup.config.run.learners > 1:
        raise InputError("a daemon runs in real time with one learner: leave out run.virtual and run.learners")
    return out or Path("runs", f"{default_prefix(setup.header.spec.name).removeprefix('rtpace/')}-{suffix}")


def log_expected_growth(setup: Setup, stations: list[Station], folder: Path) -> None:
    megabytes = sum(station.rate_hz for station in stations) * setup.header.layout.dtype.itemsize * DAY_S / 1e6
    log.info(
        "the journal in %s will grow by about %s MB a day, and journal.max_megabytes is %s",
        *(folder, f"{megabytes:,.0f}", f"{setup.config.journal.max_megabytes:,.0f}"),
    )


class Growth:
    """How fast the journal and the units have grown over the last hour."""

    def __init__(self) -> None:
        self._marks: deque[tuple[float, float, float]] = deque(maxlen=60)

    def per_day(self, now_s: float, figures: Mapping[str, float]) -> dict[str, float]:
        journal_bytes, units = figures["journal_bytes"], figures.get("units", 0)
        if not self._marks or now_s - self._marks[-1][0] >= 60:
            self._marks.append((now_s, journal_bytes, units))
        then_s, bytes_then, units_then = self._marks[0]
        days = max(now_s - then_s, 1.0) / DAY_S
        growth = {"journal_bytes": journal_bytes - bytes_then, "units": units - units_then}
        return {f"{name}_per_day": round(max(more, 0) / days) for name, more in growth.items() if name in figures}


@contextlib.asynccontextmanager
async def as_service(presence: Presence, metrics_address: str | None, folder: Path) -> AsyncIterator[None]:
    """The watchdog is fed from the event loop, so it notices whatever holds the loop up."""
    metrics = metrics_server(metrics_address, lambda: presence.latest) if metrics_address else contextlib.nullcontext()
    with metrics, status_file(folder, presence.hearsay):
        async with presence.taking_part():
            _tell_systemd("READY=1")
            reporting = asyncio.create_task(_report(presence))
            try:
                yield
            finally:
                reporting.cancel()
                _tell_systemd("STOPPING=1")


async def _report(presence: Presence) -> None:
    line_at_s, state = time.monotonic() + FIRST_LINE_AFTER_S, ""
    while True:
        status = presence.latest
        _tell_systemd(f"WATCHDOG=1\nSTATUS={status_line(status)}")
        if time.monotonic() >= line_at_s:
            line_at_s = time.monotonic() + LINE_EVERY_S
            log.info("%s", status_line(status))
        elif status.state != state:
            log.info("%s", status.state)
        state = status.state
        await asyncio.sleep(max(WATCHDOG_EVERY_S, Tempo(status.period_s).beat_s / 2))


def _tell_systemd(text: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify:
            notify.sendto(text.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address)
