"""Counts what goes wrong while a process keeps running, and logs each kind at a bounded rate."""

import logging
import time
from collections import Counter

from rtpace.host.text import printable

LOG_EVERY_S = 10.0
LOG_INTERVAL_S = 5.0
"""Between two lines of progress."""
MAX_DETAIL_CHARACTERS = 400

log = logging.getLogger("rtpace")


class FaultLog:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._log_at_s: dict[str, float] = {}
        self._present: set[str] = set()

    def track(self, kind: str, is_present: bool, detail: str = "") -> None:
        """For a fault that lasts: it is counted each time that it begins."""
        if not is_present:
            self._present.discard(kind)
        elif kind not in self._present:
            self._present.add(kind)
            self.note(kind, detail)

    def note(self, kind: str, detail: str = "") -> None:
        """`kind` is one of a fixed set of names. `detail` may quote what came from outside."""
        self.counts[kind] += 1
        now_s = time.monotonic()
        if now_s >= self._log_at_s.get(kind, now_s):
            self._log_at_s[kind] = now_s + LOG_EVERY_S
            shown = printable(detail[:MAX_DETAIL_CHARACTERS])
            log.warning("%s (%d so far)%s", kind, self.counts[kind], shown and f": {shown}")
