"""Times that are written as text: dates, times of day and stopwatches."""

import contextlib
import functools
import math
import re
from datetime import UTC, datetime

import numpy as np

from rtpace.core.arrays import Floats
from rtpace.core.errors import InputError

HOUR_S = 3600
MINUTES, HOURS = "%M:%S", "%H:%M"

_DAY_FIRST, _OTHER_ORDERS = ("%Y/%m/%d", "%d/%m/%Y", "%d/%m/%y"), ("%m/%d/%Y", "%m/%d/%y", "%y/%m/%d")
_DATE = re.compile(r"(?<![\d:])(\d{1,4}([./-])\d\d?\2\d{1,4})(?![\d:])[-_,T]?")
_CLOCK = re.compile(r"(?:([^:]*\d):([0-5]?\d(?:\.\d+)?)(?::([0-6]?\d)(?:[.,:](\d+))?)?(?!\d))?(.*)", re.DOTALL)
"""All up to the hour, the minutes, the seconds, their decimals, and the rest."""
_MISLEADING = re.compile(r"(GMT|UTC)(?=[+-])|\(.*\)$|[\[\]]")


def ambiguity(doubt: str, *formats: str) -> InputError:
    choices = " or ".join(f"--set log.time_format={form}" for form in formats)
    return InputError(f"its times {doubt}: say which with {choices}")


class WrittenTimes:
    """Gives seconds from 1970, as if a time with no offset were in UTC, or from midnight if there is no date."""

    def __init__(self, form: str, is_dated: bool) -> None:
        self.form, self.is_dated, self.has_offsets = form, is_dated, False
        self._dates: set[str] = set()
        self._order = ""
        self._hour_s = functools.lru_cache(1024)(self._parse_hour)

    def read(self, texts: list[str]) -> Floats:
        if re.search("%[HIMSTXc]", self.form) and self.form not in (MINUTES, HOURS):
            return np.array([self._seconds(_strptime(text, self.form)) for text in texts])
        parts = [found.groups("") for found in map(_CLOCK.match, texts) if found]
        self._settle_order({text for part in parts for text in (part[0], part[4])})
        pace = 1 / 60 if self.form == MINUTES else 1
        return np.array(
            [
                (self._hour_s(hour, rest) + 60 * float(minutes or 0)) * (1 if seconds else pace)
                + float(f"0{seconds}.{decimals}")
                for hour, minutes, seconds, decimals, rest in parts
            ]
        )

    def _settle_order(self, texts: set[str]) -> None:
        """Of day, month and year. While all rows are of one day, it makes no difference to any step."""
        dates = self._dates | {found[1] for found in map(_DATE.search, texts) if found}
        if dates == self._dates:
            return
        self._dates, mark = dates, _DATE.findall(min(dates))[0][1]
        orders = [order.replace("/", mark) for order in _DAY_FIRST + _OTHER_ORDERS * (mark != ".")]
        orders = [self.form] if "%d" in self.form else orders
        days = {order: [day for date in sorted(dates) if (day := _strptime(date, order))] for order in orders}
        best, *rivals = [order for order in orders if len(days[order]) == max(map(len, days.values()))]
        self._order = self._order or best
        if self._order != best or (len(days[best]) > 1 and any(days[rival] != days[best] for rival in rivals)):
            doubt = f"have dates such as {min(dates)}, which can be read in several ways"
            raise ambiguity(doubt, *dict.fromkeys([self._order, best, *rivals]))

    def _parse_hour(self, hour: str, rest: str) -> float:
        """The start of the hour, so that the slow parser runs only once for each."""
        from dateutil.parser import parse

        if hour.isdecimal() and not rest:  # a stopwatch goes past 24
            return math.nan if self.is_dated else float(hour) * HOUR_S
        text = _MISLEADING.sub("", f"{hour}:00 {rest}" if hour else rest)
        if found := _DATE.search(text):
            day = _strptime(found[1], self._order)
            text = text.replace(found[0], f"{day:%Y-%m-%d} ") if day else ""
        with contextlib.suppress(ValueError, OverflowError):
            if hour or sum(map(str.isdigit, text)) >= 5:
                # With no year, a leap year. A zone's letters, such as CET, would mean what they do on this machine.
                return self._seconds(parse(text, default=datetime(1972, 1, 1), tzinfos=lambda _, offset: offset))
        return math.nan

    def _seconds(self, moment: datetime | None) -> float:
        if moment is None:
            return math.nan
        self.has_offsets |= moment.tzinfo is not None
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _strptime(text: str, form: str) -> datetime | None:
    with contextlib.suppress(ValueError, re.error):
        return datetime.strptime(text, form)
    return None
