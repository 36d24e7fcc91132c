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
from rtpace.report.live.server import live_server
from rtpace.report.page.html import content, content_json

NICENESS = 10
REFRESH_S = 1.0
CORE_SHARE = 0.3
POLL_S = 0.25
VIEWER_GONE_S = 4.0
"""An open page asks every two seconds."""


class _Page:
    """The newest content, shared by all viewers. The source is used by one thread at a time, off the event loop."""

    def __init__(self, source: JournalSource | BrokerSource) -> None:
        self.is_last = False
        self._source = source
        self._busy = asyncio.Lock()
        self._pace = Pace(REFRESH_S, CORE_SHARE)
        self._json: str | None = None
        self._asked_s = -VIEWER_GONE_S
        self._last_is_made = False

    async def latest(self) -> str:
        async with self._busy:
            while self._json is None or self._pace.due or (self.is_last and not self._last_is_made):
                await asyncio.to_thread(self._refresh, self.is_last)
                if self._json is not None:
                    break
                await asyncio.sleep(POLL_S)
            self._asked_s = time.monotonic()
            return self._json

    def _refresh(self, is_last: bool) -> None:
        with self._pace.working():
            if is_last and isinstance(self._source, JournalSource):
                self._source.writer_has_left = True
            if view := self._source.view():
                self._json = content_json(content([view]) | {"last": is_last})
        self._last_is_made = is_last

    async def keep_up(self) -> None:
        if isinstance(self._source, BrokerSource):
            self._source.link.raise_if_failed()
            async with self._busy:
                await asyncio.to_thread(self._source.keep_up)

    @property
    def is_awaited(self) -> bool:
        """Whether an open page has yet to get the last content."""
        return self._busy.locked() or (not self._last_is_made and time.monotonic() - self._asked_s < VIEWER_GONE_S)


async def _serve(
    source: JournalSource | BrokerSource,
    listen: str | None,
    announce: Callable[[str], None],
    is_over: Callable[[], bool],
    run_ends_too: bool = False,
) -> None:
    page = _Page(source)
    with live_server(listen, page.latest) as url:
        os.nice(NICENESS)  # before any worker thread starts, since Linux keeps it for each thread
        async with source.link if isinstance(source, BrokerSource) else contextlib.nullcontext():
            announce(url)
            while not is_over():
                await page.keep_up()
                await asyncio.sleep(POLL_S)
        page.is_last = run_ends_too
        while run_ends_too and page.is_awaited:
            await asyncio.sleep(POLL_S)
        await asyncio.sleep(POLL_S)  # for a reply to leave


def watch(source: str, settings: Mapping[str, Any], listen: str | None, announce: Callable[[str], None]) -> None:
    """Until Ctrl-C. `source` is a run folder, or a plant whose broker is named by `settings` or by its own file."""
    path = Path(source)
    followed: JournalSource | BrokerSource
    names_plant = source.lower() in preset_names() or source.startswith(GYM_PREFIX) or path.suffix.lower() == ".toml"
    if os.path.exists(path / FILE_NAME) or not names_plant:
        with Journal(path) as journal:
            journal.check(thoroughly=False)
        followed = JournalSource(journal.path.parent)
        if settings:
            raise InputError(f"{source} is a run folder, which takes no settings. For a broker, name the plant")
    else:
        followed = BrokerSource(prepare(source, settings))
    with Shutdown() as shutdown:
        asyncio.run(_serve(followed, listen, announce, lambda: shutdown.requested))


def _serve_beside_run(settings: Note) -> None:
    source = JournalSource(Path(settings["folder"]))
    asyncio.run(_serve(source, settings["listen"], lambda url: report_ready(url=url), lambda: bool(receive(0)), True))


if __name__ == "__main__":
    child_main(_serve_beside_run)
