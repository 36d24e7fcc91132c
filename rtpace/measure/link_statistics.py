"""How well a device's link worked. This is apart from delay steps, which count the learner's delay."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

BUCKETS_PER_DOUBLING = 16


class LinkStatistics:
    """Takes constant memory, and can go on from what `to_json` gave."""

    def __init__(self, earlier: Mapping[str, Any] | None = None) -> None:
        earlier = earlier or {}
        self.totals = Counter[str](earlier.get("totals"))
        self.dropped = Counter[str](earlier.get("dropped"))
        self.bad_messages = Counter[str](earlier.get("bad_messages"))
        self._round_trips = Counter[int](dict(earlier.get("round_trips", ())))

    def add_round_trip(self, round_trip_us: float) -> None:
        self._round_trips[round(BUCKETS_PER_DOUBLING * math.log2(max(round_trip_us, 1)))] += 1

    def round_trip_us(self) -> dict[str, float] | None:
        """To within 2.2%."""
        if not self._round_trips:
            return None
        buckets = sorted(self._round_trips)
        so_far = list(itertools.accumulate(self._round_trips[bucket] for bucket in buckets))

        def quantile(share: float) -> float:
            bucket = next(bucket for bucket, count in zip(buckets, so_far, strict=True) if count >= share * so_far[-1])
            return round(math.exp2(bucket / BUCKETS_PER_DOUBLING))

        return {"p50": quantile(0.5), "p99": quantile(0.99), "max": quantile(1)}

    def to_json(self) -> dict[str, Any]:
        counters = {"totals": self.totals, "dropped": self.dropped, "bad_messages": self.bad_messages}
        round_trips = [list(pair) for pair in sorted(self._round_trips.items())]
        return {**{name: dict(counter) for name, counter in counters.items()}, "round_trips": round_trips}

    def summary(self) -> dict[str, Any]:
        return {
            **{name: self.totals[name] for name in ("observations", "commands", "late_commands", "limits_hit")},
            "round_trip_us": self.round_trip_us(),
            "dropped": dict(self.dropped),
            "bad_messages": dict(self.bad_messages),
        }
