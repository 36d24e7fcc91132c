"""Says how far long work has come. Short work says nothing."""

import time

from rtpace.host.faults import LOG_INTERVAL_S, log
from rtpace.host.text import clock_text


class Meter:
    def __init__(self, doing: str, steps: int | None = None) -> None:
        self._doing, self._steps, self._done = doing, steps, 0
        self._began_s = self._said_s = time.monotonic()

    def reach(self, steps: int) -> None:
        self.add(steps - self._done)

    def add(self, steps: int) -> None:
        self._done += steps
        if (now_s := time.monotonic()) - self._said_s >= LOG_INTERVAL_S and self._done:
            self._said_s, rest = now_s, ""
            if self._steps and self._steps >= self._done:
                left_s = (now_s - self._began_s) * (self._steps / self._done - 1)
                rest = f" of {self._steps:,}, {clock_text(left_s)} left"
            log.warning("%s: %s steps%s", self._doing, f"{self._done:,}", rest)
