"""Serves the live page of a source. `rtpace run --watch` starts this module as a child."""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rtpace.config.documents import GYM_PREFIX, preset_names
from rtpace.config.setup import prepare
from rtpace.core.errors import InputError
from rtpace.host.children import Note, child_main, receive, report_ready
from rtpace.host.stopping import Shutdown
from rtpace.journal.store.journal import FILE_NAME, Journal
from rtpace.report.live.broker_source import BrokerSource
from rtpace.report.live.journal_source import JournalSource
from rtpace.report.live.pace import Pace
from rtpace.report.live.present import notice_of, present_data
from rtpace.report.live.server import live_server
from rtpace.report.page.html import content, content_json
from rtpace.runtime.operator.alarms import Trouble

NICENESS = 10
REFRESH_S = 1.0
CORE_SHARE = 0.3
POLL_S = 0.25
VIEWER_GONE_S = 4.0
LINGER_S = 1.5
"""An open page asks for the present twice a second."""
_BESIDE_RUN = {"gone": "It was part of rtpace run, which was killed or has crashed."}


class _Page:
    """The newest content, shared by all viewers. It is made off the event loop, and the present never waits for it."""

    def __init__(self, source: JournalSource | BrokerSource, is_beside_run: bool) -> None:
        self._source = source
        self._unheard = _BESIDE_RUN if is_beside_run else {}
        self._busy, self._looking = asyncio.Lock(), asyncio.Lock()
        self._pace = Pace(REFRESH_S, CORE_SHARE)
        self._json = ""
        self._asked_s = -VIEWER_GONE_S
        self._is_last = self._last_is_made = False
        self._error = ""

    async def present(self) -> str:
        is_last = self._is_last
        if isinstance(self._source, BrokerSource):
            present = self._source.present()
        else:
            async with self._looking:
                present = await asyncio.to_thread(self._source.now.present)
        if self._error:
            present = present._replace(notices=[notice_of(Trouble.FAILED, self._error)])
        self._asked_s = time.monotonic()
        return content_json(present_data(present) | {"last": is_last, "unheard": self._unheard})

    async def latest(self) -> str:
        """Empty while there is no journal."""
        async with self._busy:
            if self._pace.due or (self._is_last and not self._last_is_made):
                await asyncio.to_thread(self._refresh, self._is_last)
            return self._json

    def _refresh(self, is_last: bool) -> None:
        with self._pace.working():
            if view := self._source.view():
                self._json = content_json(content([view]))
        self._last_is_made = is_last

    async def keep_up(self) -> None:
        if isinstance(self._source, BrokerSource):
            self._source.link.raise_if_failed()
            async with self._busy:
                await asyncio.to_thread(self._source.keep_up)
        else:
            async with self._looking:
                self._source.now.look()

    async def end(self, error: str) -> None:
        """Returns once any open page has had the last present and the last content."""
        self._is_last, self._error = True, error
        if time.monotonic() - self._asked_s < VIEWER_GONE_S:
            await self.latest()
            await asyncio.sleep(LINGER_S)


async def _serve(
    source: JournalSource | BrokerSource,
    listen: str | None,
    announce: Callable[[str], None],
    ending: Callable[[], Note | None],
    is_beside_run: bool = False,
) -> None:
    page = _Page(source, is_beside_run)
    with live_server(listen, {"/present.json": page.present, "/content.json": page.latest}) as url:
        os.nice(NICENESS)  # before any worker thread starts, since Linux keeps it for each thread
        async with source.link if isinstance(source, BrokerSource) else contextlib.nullcontext():
            announce(url)
            while (note := ending()) is None:
                await page.keep_up()
                await asyncio.sleep(POLL_S)
        if is_beside_run:
            await page.end(note["error"])
        await asyncio.sleep(POLL_S)  # for a reply to leave


def watch(source: str, settings: Mapping[str, Any], listen: str | None, announce: Callable[[str], None]) -> None:
    """Until Ctrl-C. `source` is a run folder, or a plant whose broker is named by `settings` or by its own file."""
    path = Path(source)
    followed: JournalSource | BrokerSource
    names_plant = source.lower() in preset_names() or source.startswith(GYM_PREFIX) or path.suffix.lower() == ".toml"
    if os.path.exists(path / FILE_NAME) or not names_plant:
        with Journal(path) as journal:
            followed = JournalSource(journal.path.parent)
        if settings:
            raise InputError(f"{source} is a run folder, which takes no settings. For a broker, name the plant")
    else:
        followed = BrokerSource(prepare(source, settings))
    with Shutdown() as shutdown:
        asyncio.run(_serve(followed, listen, announce, lambda: {} if shutdown.requested else None))


def _serve_beside_run(settings: Note) -> None:
    source = JournalSource(Path(settings["folder"]))
    asyncio.run(_serve(source, settings["listen"], lambda url: report_ready(url=url), lambda: receive(0), True))


if __name__ == "__main__":
    child_main(_serve_beside_run)
