"""Progress on stderr, shown so that the caller never waits for a terminal or a pipe."""

import contextlib
import os
import threading
from collections.abc import Iterator

from rtpace.host.children import Child
from rtpace.host.faults import LOG_INTERVAL_S
from rtpace.runtime.plants.progress import Display, Progress

_STDERR = 2
_LAST_LINE_TIMEOUT_S = 1.0
_VIEW_NICENESS = 10


def progress_display() -> contextlib.AbstractContextManager[Display]:
    """A live view on a terminal, and log lines elsewhere. The last Progress stays on show afterwards.

    The view draws over the lines above the cursor, so print only before entering or after leaving.
    """
    can_draw = os.isatty(_STDERR) and os.environ.get("TERM") != "dumb"
    return _live_view() if can_draw else _log_lines()


@contextlib.contextmanager
def _live_view() -> Iterator[Display]:
    with Child("rtpace.cli.screen", {}, "live view", _VIEW_NICENESS) as child:

        def show(progress: Progress) -> None:
            child.send(vars(progress))

        yield show


@contextlib.contextmanager
def _log_lines() -> Iterator[Display]:
    latest: Progress | None = None
    leaving = threading.Event()

    def show(progress: Progress) -> None:
        nonlocal latest
        latest = progress

    def write_lines() -> None:
        is_last = False
        while not is_last:
            is_last = leaving.wait(LOG_INTERVAL_S)
            if latest is not None:
                with contextlib.suppress(OSError):  # a closed log is no reason to end a run
                    # Not sys.stderr: a thread stuck in it would hold its lock when the interpreter exits.
                    os.write(_STDERR, f"{latest.line()}\n".encode())

    writer = threading.Thread(target=write_lines, name="progress log", daemon=True)
    writer.start()
    try:
        yield show
    finally:
        leaving.set()
        writer.join(_LAST_LINE_TIMEOUT_S)
