"""A log's times in seconds, however they are written."""

import math
import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from rtpace.config.schema.log import TIME_UNITS_S, LogSection
from rtpace.core.arrays import Floats
from rtpace.logs.tables import cells
from rtpace.logs.tables.block import Block, Ledger
from rtpace.logs.tables.written_times import HOUR_S, HOURS, MINUTES, WrittenTimes, ambiguity

EPOCH_SIZE = 1e9

_DAY_S = 24 * HOUR_S
_DAY_OF_1970, _DAY_OF_2100 = 25_569, 73_051
"""In a spreadsheet."""
_LEAST_STEP_S = 0.0009
"""Few rigs are logged at over 1 kHz."""
_COUNTER_CYCLES = (2**16, 2**30, 2**32)
_DATED = re.compile("%[dbBjcxF]")


def unit_of(block: Block, name: str) -> float | None:
    """In seconds, as the column's name or a row of units gives it."""
    words = re.findall(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*", f"{name} {block.units.get(name, '')}")
    return next((TIME_UNITS_S[word] for word in map(str.casefold, reversed(words)) if word in TIME_UNITS_S), None)


def usual_step(values: Floats) -> float:
    """0 if they never change."""
    steps = np.abs(np.diff(values[np.isfinite(values)]))
    return float(np.median(steps[steps > 0])) if steps.any() else 0.0


class LogClock:
    """The first block settles how a log's times are written. If that is open to doubt, the user has to say."""

    def __init__(
        self, first: Block, name: str, settings: LogSection, period_s: float | None, ledger: Ledger, is_series: bool
    ) -> None:
        self._name, self._ledger, form = name, ledger, settings.time_format or ""
        self._zone = ZoneInfo(settings.time_zone) if settings.time_zone else None
        shapes = {cells.shape_of_column(column): other for other, column in reversed(first.columns.items())}
        shapes[shape := cells.shape_of_column(first.columns[name])] = name
        is_split = shape in ("date", "clock") and {"date", "clock"} <= set(shapes) and form != MINUTES
        self.columns = [shapes["date"], shapes["clock"]] if is_split else [name]
        self._last = self._last_s = math.nan
        """The last time as it was written, and as it was understood."""
        self._turned, self._unit_s, self._written = 0.0, 1.0, None
        if "%" in form or shape not in ("number", None):
            is_dated = shape == "moment" or is_split or bool(_DATED.search(form) if "%" in form else shape != "clock")
            self._written = WrittenTimes(form, is_dated)
            self._written.has_offsets = first.columns[name].dtype.kind in "Mm"  # as Parquet and pandas give UTC
            if not (is_dated or form):
                self._written.form = self._short_format(self._texts(first), period_s)
        else:
            self._unit_s = TIME_UNITS_S.get(form) or unit_of(first, name) or self._unit(first, period_s, is_series)

    def read(self, block: Block) -> Floats:
        column, written = block.columns[self._name], self._written
        if column.dtype.kind in "Mm":
            times_s: Floats = (column - np.zeros((), column.dtype)) / np.timedelta64(1, "s")
        else:
            times_s = written.read(self._texts(block)) if written else cells.floats(column, block.decimal)
        if (known := np.isfinite(times_s)).any():
            times_s[known] = self._continuous(times_s[known])
        problem = "is not a time like the others or like 2025-01-31T14:30:00Z, nor as log.time_format says"
        block.blame(~np.isfinite(times_s), self._name, problem)
        return times_s

    def _texts(self, block: Block) -> list[str]:
        parts = (map(str.strip, map(str, block.columns[name].tolist())) for name in self.columns)
        return list(map(" ".join, zip(*parts, strict=True)))

    def _unit(self, first: Block, period_s: float | None, is_series: bool) -> float:
        """Of numbers that state none. With no period to judge by, only a few seconds a row go without asking."""
        values = cells.floats(first.columns[self._name], first.decimal)
        size, step = abs(np.nanmedian(values)) if np.isfinite(values).any() else 0, usual_step(values)
        if 1.9e13 < size < 2.1e13:
            raise ambiguity("could be dates or milliseconds", "%Y%m%d%H%M%S", "ms")
        if size >= 1e11:  # no log is from 5138
            return 1e-9 if size >= 1e17 else 1e-6 if size >= 1e14 else 1e-3
        if _DAY_OF_1970 < size < _DAY_OF_2100 and 0 < step < (period_s / 30 if period_s else 0.9):
            if step > (100 * period_s / _DAY_S if period_s else _LEAST_STEP_S):
                raise ambiguity("could be seconds or a spreadsheet's days", "s", "days")
            self._ledger.note("Its times are taken for a spreadsheet's days (log.time_format).")
            return _DAY_S
        is_slow = step >= max(1000 if size > EPOCH_SIZE else 10, 50 * (period_s or 0))
        is_odd = 0 < step < _LEAST_STEP_S or (size < EPOCH_SIZE and re.search(r"[(\[]", self._name))
        if is_series and (is_slow or (is_odd and not period_s)):
            doubt = f"in {self._name!r:.60} are usually {step:g} apart, in s, ms, us, min, h or days"
            raise ambiguity(doubt, "s", "ms" if step >= 1 else "days")
        if is_series and size < EPOCH_SIZE:
            self._ledger.note("Its times are taken for seconds (log.time_format).")
        return 1.0

    def _short_format(self, texts: list[str], period_s: float | None) -> str:
        """What 12:30 is. The values may show it, or else the reading whose rows are about a period apart."""
        short = [text for text in texts if re.fullmatch(r"\d+:[0-5]?\d(\.\d+)?", text)]
        if 2 * len(short) <= len(texts) and not (short and short[0] == texts[0]):
            return ""
        as_hours_s = WrittenTimes(HOURS, False).read(short)
        periods = usual_step(as_hours_s) / (period_s or math.nan)
        is_minutes = "." in "".join(short) or as_hours_s.max() >= 25 * HOUR_S or 30 < periods < 120
        if not (is_minutes or 0.5 < periods < 2):
            raise ambiguity(f"such as {short[-1]} could be minutes and seconds, or hours and minutes", MINUTES, HOURS)
        self._ledger.note(f"Its times are taken for {'mm:ss' if is_minutes else 'hh:mm'} (log.time_format).")
        return MINUTES if is_minutes else HOURS

    def _continuous(self, values: Floats) -> Floats:
        """In seconds that go on across midnight, a counter's overflow and a change of the clocks."""
        steps, self._last, written = np.diff(values, prepend=self._last), values[-1], self._written
        slacks: dict[int, float] = {}  # for each cycle, the longest step that is taken to have passed its end
        if written and not written.is_dated:
            slacks = {HOUR_S: 150} if written.form == MINUTES else {_DAY_S: HOUR_S}
        elif self._unit_s < 1 and (steps < 0).any():
            slacks = {cycle: np.clip(2 * usual_step(values), cycle / 1000, cycle / 4) for cycle in _COUNTER_CYCLES}
        turns = np.zeros(len(values))
        for cycle, slack in slacks.items():
            turns[(steps + cycle > 0) & (steps + cycle <= slack)] = cycle
        values, self._turned = values + self._turned + np.cumsum(turns), self._turned + turns.sum()
        if written and written.is_dated and not written.has_offsets:
            return self._from_local(values)
        return self._from_local((values - _DAY_OF_1970) * _DAY_S) if self._unit_s == _DAY_S else values * self._unit_s

    def _from_local(self, local_s: Floats) -> Floats:
        if self._zone is None:
            goes_back = (np.diff(local_s) < -HOUR_S / 2) & (np.diff(local_s // HOUR_S) == 0)
            if (local_s[1:][goes_back] % _DAY_S < 4 * HOUR_S).any():
                self._ledger.note("An hour of the night comes twice. If the clocks were put back, set log.time_zone.")
            return local_s
        # Clocks change on a quarter of an hour.
        quarters, places = np.unique((local_s + 1e-3).clip(0, 1e11) // 900, return_inverse=True)
        moments = [datetime(1970, 1, 1, tzinfo=self._zone) + timedelta(minutes=15 * one) for one in quarters.tolist()]
        instants_s = np.array([[moment.replace(fold=fold).timestamp() for moment in moments] for fold in (0, 1)])
        times_s, later_s = local_s + (instants_s - 900 * quarters)[:, places]
        for row in np.flatnonzero(later_s > times_s).tolist():  # the hour that comes twice
            before_s = times_s[row - 1] if row else self._last_s
            if abs(later_s[row] - before_s) <= abs(times_s[row] - before_s):
                times_s[row] = later_s[row]
        self._last_s = times_s[-1]
        return np.asarray(times_s)
