"""A process's figures on its journal and its units: their size, their growth, and the time left until it is full."""

from collections import deque
from typing import TYPE_CHECKING

from rtpace.host.faults import FaultLog

if TYPE_CHECKING:  # `rtpace status` need not load the journal
    from rtpace.journal.store.quota import Quota

DAY_S = 86_400
WARN_WITHIN_HOURS = 24

_MARK_EVERY_S = 60
_LEAST_WATCHED_S = 5.0
_REMEDY = "raise journal.max_megabytes, free the disk, or set journal.keep_days"


class Growth:
    """It is judged over the last hour."""

    def __init__(self, quota: "Quota", faults: FaultLog) -> None:
        self._quota, self._faults = quota, faults
        self._marks: deque[tuple[float, int, int]] = deque(maxlen=60)

    def figures(self, now_s: float, units: int | None) -> dict[str, float]:
        quota, now = self._quota, (now_s, self._quota.used_bytes, units or 0)
        if not self._marks or now_s - self._marks[-1][0] >= _MARK_EVERY_S:
            self._marks.append(now)
        watched_s, more_bytes, more_units = (max(one - then, 0) for one, then in zip(now, self._marks[0], strict=True))
        days = max(watched_s, _LEAST_WATCHED_S) / DAY_S
        figures: dict[str, float] = {
            "journal_bytes": quota.used_bytes,
            "journal_bytes_per_day": round(more_bytes / days),
            **({} if units is None else {"units_per_day": round(more_units / days)}),
            "discarded_steps": quota.dropped.discarded,
            "expired_steps": quota.dropped.expired,
        }
        if quota.is_full:
            figures["journal_hours_left"] = 0
        elif more_bytes and watched_s >= _LEAST_WATCHED_S and (left_bytes := quota.left_bytes) is not None:
            figures["journal_hours_left"] = max(round(24 * days * left_bytes / more_bytes, 2), 0.01)
        hours = figures.get("journal_hours_left", WARN_WITHIN_HOURS)
        self._faults.track("the journal is full", quota.is_full, f"new steps are learned from but not kept: {_REMEDY}")
        is_near = 0 < hours < WARN_WITHIN_HOURS
        self._faults.track("the journal is nearly full", is_near, f"about {hours:.2g} hours are left: {_REMEDY}")
        return figures
