"""Progress and the log on stderr, shown so that the caller never waits for a terminal or a pipe."""

import contextlib
import os
from collections import deque
from collections.abc import Iterator

from rtpace.host.background_log import STDERR, background_log
from rtpace.host.children import Child
from rtpace.host.faults import LOG_INTERVAL_S
from rtpace.runtime.plants.progress import Display, Progress

_VIEW_NICENESS = 10


@contextlib.contextmanager
def progress_display(line_every_s: float = LOG_INTERVAL_S) -> Iterator[Display]:
    """A live view on a terminal, and log lines elsewhere. The last Progress stays on show afterwards.

    The view draws over the lines above the cursor, so print only before entering or after leaving.
    """
    latest = deque[Progress](maxlen=1)
    with background_log(lambda: latest[0].line() if latest else "", line_every_s):
        if os.isatty(STDERR) and os.environ.get("TERM") != "dumb":
            with Child("rtpace.cli.screen", {}, "live view", _VIEW_NICENESS) as child:

                def show(progress: Progress) -> None:
                    child.send(vars(progress))

                yield show
        else:
            yield latest.append
