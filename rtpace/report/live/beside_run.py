"""`rtpace run --watch`: the live page in a process of its own, which shares nothing with the ticks but the folder."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

from rtpace.core.errors import RtpaceError
from rtpace.host.children import Child
from rtpace.host.faults import log
from rtpace.journal.run_folder import tentative_folder

START_TIMEOUT_S = 120.0
LAST_PAGE_S = 30.0
"""How long a run that has ended waits for an open page to get its last state."""


@contextlib.contextmanager
def watched_folder(out: Path | None, name: str, resume: bool, listen: str | None) -> Iterator[tuple[Path, str]]:
    """Yields the folder to run in, and the page's URL. A page that fails later does not stop the run."""
    with contextlib.nullcontext(out) if resume and out else tentative_folder(out, name) as folder:
        settings = {"folder": str(folder.resolve()), "listen": listen}
        with Child("rtpace.report.live.serving", settings, "live page") as child:
            url = child.wait_ready(START_TIMEOUT_S)["url"]
            try:
                yield folder, url
            except RtpaceError as error:
                _tell_of_end(child, str(error))
                raise
            _tell_of_end(child, "")


def _tell_of_end(child: Child, error: str) -> None:
    if problem := child.poll():
        log.warning("%s", problem)
    child.send({"error": error})
    deadline_s = time.monotonic() + LAST_PAGE_S
    with contextlib.suppress(KeyboardInterrupt):
        while child.poll() is None and time.monotonic() < deadline_s:
            time.sleep(0.05)
