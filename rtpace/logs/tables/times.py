"""A log's times in seconds, however they are written."""

import contextlib
import functools
import math
import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from rtpace.config.schema.log import TIME_UNITS_S, LogSection
from rtpace.core.arrays import Floats
from rtpace.core.errors import InputError
from rtpace.logs.tables import cells
from rtpace.logs.tables.block import Block, Ledger

ANY_PERIOD_S = 2.0
"""Stands in for the period before there is a plant, where only its order of magnitude counts."""

_HOUR_S, _DAY_S = 3600, 86_400
_EPOCH = datetime(1970, 1, 1)
_SPREADSHEET_DAYS = (25_569, 73_051)
"""1970 and 2100."""
_COUNTER_CYCLES = (2**16, 2**30, 2**32)
_MINUTES, _HOURS = "%M:%S", "%H:%M"
_DATE_ORDERS = ("%Y/%m/%d", "%d/%m/%Y", "%d/%m/%y", "%m/%d/%Y", "%m/%d/%y", "%y/%m/%d")
_DATE = re.compile(r"(?<![\d:])(\d{1,4}([./-])\d\d?\2\d{1,4})(?![\d:])[-_,T]?")
_CLOCK = re.compile(r"^(?:([^:\n]*\d):([0-5]?\d(?:\.\d+)?)(?::([0-6]?\d(?:\.\d+)?))?(?!\d))?(.*)$", re.MULTILINE)
"""All up to the hour, the minutes, the seconds, and the rest."""
_FRACTION_MARK = re.compile(r"(:\d\d:\d\d)[,:](?=\d)")


def unit_of(block: Block, name: str) -> float | None:
    """In seconds, as the column's name or a row of units gives it."""
    words = re.findall(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*", f"{name} {block.units.get(name, '')}")
    return next((TIME_UNITS_S[word] for word in map(str.casefold, reversed(words)) if word in TIME_UNITS_S), None)


def usual_step(values: Floats) -> float:
    """0 if they never change."""
    steps = np.abs(np.diff(values[np.isfinite(values)]))
    return float(np.median(steps[steps > 0])) if steps.any() else 0.0


def other_half(block: Block, name: str) -> str | None:
    """The column of dates that goes with times of day, or the reverse."""
    wanted = {"clock": "date", "date": "clock"}.get(cells.shape_of_column(block.columns[name]) or "")
    return next(
        (other for other, column in block.columns.items() if wanted and cells.shape_of_column(column) == wanted), None
    )


class LogClock:
    """The first block settles how a log's times are written. If that is open to doubt, the user has to say."""

    def __init__(self, first: Block, name: str, settings: LogSection, period_s: float | None, ledger: Ledger) -> None:
        self._name, self._period_s, self._ledger = name, period_s, ledger
        self._format = settings.time_format or ""
        self._zone = ZoneInfo(settings.time_zone) if settings.time_zone else None
        shape = cells.shape_of_column(first.columns[name])
        self.columns = (
            [name] if not (half := other_half(first, name)) else [half, name][:: 1 if shape == "clock" else -1]
        )
        is_day_named = half is not None or re.search("%[dbBjcxF]", self._format) is not None
        self._is_dated = is_day_named or (shape != "clock" and "%" not in self._format)
        self._is_text = "%" in self._format or shape not in ("number", None)
        self._unit_s = 1.0 if self._is_text else self._find_unit(first)
        self._dates: set[str] = set()
        self._order = ""
        self._has_offsets = False
        self._hour_s = functools.lru_cache(1024)(self._parse_hour)
        self._last = self._last_s = math.nan
        """The last time as it was written, and as it was understood."""
        self._turned = 0.0

    def read(self, block: Block) -> Floats:
        column = block.columns[self._name]
        if column.dtype.kind in "Mm":
            times_s: Floats = (column - np.zeros((), column.dtype)) / np.timedelta64(1, "s")
        else:
            times_s = (
                self._from_text(block) if self._is_text else cells.floats(column, block.decimal, math.nan, math.nan)
            )
            if (known := np.isfinite(times_s)).any():
                times_s[known] = self._continuous(times_s[known])
        form = self._format or "2025-01-31T14:30:00Z, or give its own with log.time_format"
        block.blame(
            ~np.isfinite(times_s), self._name, f"is not a time like {form if self._is_text else 'those before'}"
        )
        return times_s

    def _ask(self, doubt: str, *formats: str) -> InputError:
        choices = " or ".join(f"--set 'log.time_format={form}'" for form in formats)
        return InputError(f"its times in {self._name!r:.60} {doubt}: say which with {choices}")

    def _find_unit(self, block: Block) -> float:
        """If nothing states it, the numbers' size tells, as no log is from 5138."""
        if unit_s := TIME_UNITS_S.get(self._format) or unit_of(block, self._name):
            return unit_s
        values = cells.floats(block.columns[self._name], block.decimal)
        size = abs(np.nanmedian(values)) if np.isfinite(values).any() else 0
        periods = usual_step(values) / (self._period_s or ANY_PERIOD_S)
        if 1.9e13 < size < 2.1e13:
            raise self._ask("could be dates or milliseconds", "%Y%m%d%H%M%S", "ms")
        if _SPREADSHEET_DAYS[0] < size < _SPREADSHEET_DAYS[1] and 0 < periods < 1 / 30:
            if periods * _DAY_S > 100:
                raise self._ask("could be seconds or a spreadsheet's days", "s", "days")
            self._ledger.note("Its times are taken for a spreadsheet's days (log.time_format).")
            return _DAY_S
        return 1e-9 if size >= 1e17 else 1e-6 if size >= 1e14 else 1e-3 if size >= 1e11 else 1.0

    def _from_text(self, block: Block) -> Floats:
        parts = [map(str, block.columns[name].tolist()) for name in self.columns]
        texts = [" ".join(" ".join(row).split()) for row in zip(*parts, strict=True)]
        if re.search("%[HIMSTXc]", self._format) and (self._is_dated or self._format not in (_MINUTES, _HOURS)):
            return np.array([self._parse_by_format(text) for text in texts])
        hours, minutes, seconds, rests = zip(*_CLOCK.findall(_FRACTION_MARK.sub(r"\1.", "\n".join(texts))), strict=True)
        self._settle_order({*hours, *rests})
        times_s = np.array(list(map(self._hour_s, hours, rests)))
        times_s += 60 * np.array([float(part or 0) for part in minutes]) + [float(part or 0) for part in seconds]
        if (
            not self._is_dated
            and (is_short := np.array([not (s or rest) for s, rest in zip(seconds, rests, strict=True)])).any()
        ):
            self._format = self._format or self._short_format(times_s[is_short], any("." in part for part in minutes))
            times_s[is_short] /= 60 if self._format == _MINUTES else 1
        return times_s

    def _short_format(self, as_hours_s: Floats, has_fractions: bool) -> str:
        """What 12:30 is. The values may show it, or else the reading whose rows are about a period apart."""
        periods = usual_step(as_hours_s) / (self._period_s or math.nan)
        is_minutes = has_fractions or np.nanmax(as_hours_s, initial=0) > 25 * _HOUR_S or 30 < periods < 120
        if not (is_minutes or 0.5 < periods < 2):
            raise self._ask("could be minutes and seconds, or hours and minutes", _MINUTES, _HOURS)
        self._ledger.note(f"Its times are taken for {'mm:ss' if is_minutes else 'hh:mm'} (log.time_format).")
        return _MINUTES if is_minutes else _HOURS

    def _settle_order(self, texts: set[str]) -> None:
        """Of day, month and year. While all rows are of one day, it makes no difference to any step."""
        dates = self._dates | {found[1] for found in map(_DATE.search, texts) if found}
        if dates == self._dates:
            return
        self._dates, mark = dates, _DATE.findall(min(dates))[0][1]
        orders = (
            [self._format]
            if "%" in self._format
            else [order.replace("/", mark) for order in _DATE_ORDERS[: 3 if mark == "." else None]]
        )
        days = {order: [day for date in sorted(dates) if (day := _strptime(date, order))] for order in orders}
        best, *rivals = [order for order in orders if len(days[order]) == max(map(len, days.values()))]
        self._order = self._order or best
        if self._order != best or (len(days[best]) > 1 and any(days[rival] != days[best] for rival in rivals)):
            raise self._ask(
                f"have dates such as {min(dates)}, which can be read in several ways",
                *dict.fromkeys([self._order, best, *rivals]),
            )

    def _parse_hour(self, hour: str, rest: str) -> float:
        """The start of the hour, so that the slow parser runs only once for each."""
        from dateutil.parser import parse

        if hour.isdecimal() and not rest:  # a stopwatch goes past 24
            return math.nan if self._is_dated else float(hour) * _HOUR_S
        text = re.sub(r"(GMT|UTC)(?=[+-])|\(.*\)$|[\[\]]", "", f"{hour}:00 {rest}" if hour else rest)
        if found := _DATE.search(text):
            day = _strptime(found[1], self._order)
            text = text.replace(found[0], f"{day:%Y-%m-%d} ") if day else ""
        with contextlib.suppress(ValueError, OverflowError):
            if hour or sum(map(str.isdigit, text)) >= 5:
                return self._seconds(
                    parse(text, default=_EPOCH.replace(year=1972), tzinfos=lambda name, offset: offset)
                )
        return math.nan

    def _parse_by_format(self, text: str) -> float:
        return self._seconds(moment) if (moment := _strptime(text, self._format)) else math.nan

    def _seconds(self, moment: datetime) -> float:
        self._has_offsets |= moment.tzinfo is not None
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()

    def _continuous(self, values: Floats) -> Floats:
        """In seconds that go on across midnight, a counter's overflow and a change of the clocks."""
        steps, self._last = np.diff(values, prepend=self._last), values[-1]
        slacks: dict[int, float] = {}
        if not self._is_dated:
            slacks = {_HOUR_S: 150} if self._format == _MINUTES else {_DAY_S: _HOUR_S}
        elif self._unit_s < 1 and (steps < 0).any():
            slacks = {cycle: max(cycle / 1000, min(2 * usual_step(values), cycle / 4)) for cycle in _COUNTER_CYCLES}
        turns = sum(
            (cycle * ((steps + cycle > 0) & (steps + cycle <= slack)) for cycle, slack in slacks.items()),
            np.zeros(len(values)),
        )
        values, self._turned = values + self._turned + np.cumsum(turns), self._turned + turns.sum()
        if self._unit_s == _DAY_S:
            return self._from_local((values - _SPREADSHEET_DAYS[0]) * _DAY_S)
        return (
            self._from_local(values)
            if self._is_text and self._is_dated and not self._has_offsets
            else values * self._unit_s
        )

    def _from_local(self, local_s: Floats) -> Floats:
        if self._zone is None:
            if (
                (np.diff(local_s) < -_HOUR_S / 2)
                & (np.diff(local_s // _HOUR_S) == 0)
                & (local_s[1:] % _DAY_S < 4 * _HOUR_S)
            ).any():
                self._ledger.note("An hour of the night comes twice. If the clocks were put back, set log.time_zone.")
            return local_s
        quarters, places = np.unique((local_s + 1e-3).clip(0, 1e11) // 900, return_inverse=True)
        moments = [
            (_EPOCH + timedelta(minutes=15 * quarter)).replace(tzinfo=self._zone) for quarter in quarters.tolist()
        ]
        times_s, later_s = (
            local_s + (np.array([moment.replace(fold=fold).timestamp() for moment in moments]) - 900 * quarters)[places]
            for fold in (0, 1)
        )
        for row in np.flatnonzero(later_s > times_s).tolist():  # the hour that comes twice
            before_s = times_s[row - 1] if row else self._last_s
            if abs(later_s[row] - before_s) <= abs(times_s[row] - before_s):
                times_s[row] = later_s[row]
        self._last_s = times_s[-1]
        return np.asarray(times_s)


def _strptime(text: str, form: str) -> datetime | None:
    with contextlib.suppress(ValueError, re.error):
        return datetime.strptime(text, form)
    return None
