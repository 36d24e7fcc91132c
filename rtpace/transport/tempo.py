"""How often an idle process stirs. The slower its plants, the less it says and the less it looks around.

At the slowest, a controller's status, a learner's status and its acknowledgement together are under one message a
second, and the loss of any of them shows within 5 s. News never waits for a beat.
"""

from dataclasses import dataclass
from typing import Self

from rtpace.config.schema.whole import Config

SLOWEST_BEAT_S = 3.5
LATE_BEAT_S = 0.75
"""A beat that is later than this is missing."""


@dataclass(frozen=True)
class Tempo:
    period_s: float = 0.0
    """Of the fastest plant. 0 is for a process that must always be prompt."""

    @classmethod
    def of(cls, config: Config) -> Self:
        return cls(1 / max(map(config.rate_hz, range(len(config.entries)))))

    @property
    def beat_s(self) -> float:
        return min(max(self.period_s / 10, 0.05), SLOWEST_BEAT_S)

    @property
    def look_s(self) -> float:
        """Between two looks at what no message announces, such as a signal or a time-out."""
        return min(max(self.period_s / 500, 0.02), 0.25)

    @property
    def ping_after_s(self) -> float:
        return min(max(self.period_s / 10, 0.5), 30.0)
