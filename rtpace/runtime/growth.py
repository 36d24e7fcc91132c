"""A process's figures on its journal and its units: their size, their growth, and the time left until it is full."""

from collections import deque

from rtpace.host.faults import FaultLog
from rtpace.journal.store.room import Room

DAY_S = 86_400
WARN_WITHIN_HOURS = 24

_MARK_EVERY_S = 60
_LEAST_WATCHED_S = 5.0
_REMEDY = "raise journal.max_megabytes, free the disk, or set journal.keep_days"


class Growth:
    """It is judged over the last hour."""

    def __init__(self, room: Room, faults: FaultLog) -> None:
        self._room, self._faults = room, faults
        self._marks: deque[tuple[float, int, int]] = deque(maxlen=60)

    def figures(self, now_s: float, units: int | None) -> dict[str, float]:
        room, now = self._room, (now_s, self._room.used_bytes, units or 0)
        if not self._marks or now_s - self._marks[-1][0] >= _MARK_EVERY_S:
            self._marks.append(now)
        watched_s, more_bytes, more_units = (max(one - then, 0) for one, then in zip(now, self._marks[0], strict=True))
        days = max(watched_s, _LEAST_WATCHED_S) / DAY_S
        figures: dict[str, float] = {
            "journal_bytes": room.used_bytes,
            "journal_bytes_per_day": round(more_bytes / days),
            **({} if units is None else {"units_per_day": round(more_units / days)}),
            "discarded_steps": room.dropped.discarded,
            "expired_steps": room.dropped.expired,
        }
        if room.is_full:
            figures["journal_hours_left"] = 0
        elif more_bytes and watched_s >= _LEAST_WATCHED_S and (left_bytes := room.left_bytes) is not None:
            figures["journal_hours_left"] = float(f"{max(24 * days * left_bytes / more_bytes, 0.01):.3g}")
        hours = figures.get("journal_hours_left", WARN_WITHIN_HOURS)
        self._faults.track("the journal is full", room.is_full, f"new steps are learned from but not kept: {_REMEDY}")
        is_near = 0 < hours < WARN_WITHIN_HOURS
        self._faults.track("the journal is nearly full", is_near, f"about {hours:.2g} hours are left: {_REMEDY}")
        return figures
