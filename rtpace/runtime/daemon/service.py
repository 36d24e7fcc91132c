"""What makes a process a service: a log of how it is, systemd's watchdog, and metrics."""

import asyncio
import contextlib
import os
import socket
import time
from collections.abc import AsyncIterator
from pathlib import Path

from rtpace.config.setup import Setup
from rtpace.core.controller import Station
from rtpace.core.errors import InputError
from rtpace.cython_ext.control import HEAD_BYTES
from rtpace.host.faults import log
from rtpace.runtime.daemon.metrics import metrics_server
from rtpace.runtime.growth import DAY_S
from rtpace.runtime.operator.presence import Presence
from rtpace.runtime.operator.roster import status_file
from rtpace.runtime.operator.status_text import status_line
from rtpace.transport.tempo import Tempo
from rtpace.transport.topics import default_prefix

FIRST_LINE_AFTER_S = 10.0
LINE_EVERY_S = 60.0
LINE_EVERY_PERIODS = 10
WATCHDOG_EVERY_S = 0.5
PACKED_HEAD_BYTES = 12
"""Of a step's times, action and reward."""


def daemon_folder(setup: Setup, out: Path | None, suffix: str) -> Path:
    """The same at each start, so that a restart resumes."""
    if setup.config.run.virtual or setup.config.run.learners > 1:
        raise InputError("a daemon runs in real time with one learner: leave out run.virtual and run.learners")
    return out or Path("runs", f"{default_prefix(setup.header.spec.name).removeprefix('rtpace/')}-{suffix}")


def log_expected_growth(setup: Setup, stations: list[Station], folder: Path) -> None:
    step_bytes = PACKED_HEAD_BYTES + (setup.header.layout.dtype.itemsize - HEAD_BYTES) / 2  # each state is stored once
    megabytes, settings = sum(one.rate_hz for one in stations) * step_bytes * DAY_S / 1e6, setup.config.journal
    log.info(
        "the journal in %s will grow by up to %s MB a day, journal.max_megabytes is %s, and %s",
        *(folder, f"{megabytes:,.{int(megabytes < 10) * 2}f}", f"{settings.max_megabytes:,.0f}"),
        f"steps are kept for {settings.keep_days:g} days" if settings.keep_days else "no step is deleted",
    )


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
            line_at_s = time.monotonic() + max(LINE_EVERY_S, LINE_EVERY_PERIODS * status.period_s)
            log.info("%s", status_line(status))
        elif status.state != state:
            log.info("%s", status.state)
        state = status.state
        await asyncio.sleep(max(WATCHDOG_EVERY_S, Tempo(status.period_s).beat_s / 2))


def _tell_systemd(text: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify:
            notify.sendto(text.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address)
