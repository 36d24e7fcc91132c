"""A range of time in a run, and reading only the steps in it."""

import math
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from rtpace.core.arrays import Flags, Records
from rtpace.core.errors import InputError
from rtpace.core.samples import PRIOR_PLANT, Source
from rtpace.host.text import clock_text, printable
from rtpace.journal.store.journal import Journal
from rtpace.journal.store.tally import Tally
from rtpace.journal.streaming.walk import Walk, is_controllers, sources_in
from rtpace.measure.delay import Intervals
from rtpace.measure.totals.marked import Marked

BOOTS_FACT = "boots"
"""When each of `rtpace run`'s boots began, in seconds since 1970."""
DAEMON_BOOTS_FROM_S = int(datetime(2026, 1, 1, tzinfo=UTC).timestamp())
"""A daemon numbers a boot by the seconds since then."""

When = str | float | datetime
"""As for `--from`. A number is in seconds."""

_LEAST_DATED_BOOT = 10**6
_UNITS_S = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
_DURATION = re.compile(rf"(-?(?:\d+\.?\d*|\.\d+)) ?({'|'.join(_UNITS_S)})|0")
_NEVER_NS = 2**62


def _parsed(when: When) -> float | datetime:
    """A date with no zone is in local time."""
    try:
        if isinstance(when, str) and (match := _DURATION.fullmatch(when.strip())):
            return float(match[1]) * _UNITS_S[match[2]] if match[1] else 0.0
        if isinstance(when, str | datetime):
            return (datetime.fromisoformat(when.strip()) if isinstance(when, str) else when).astimezone()
        if not math.isnan(when):
            return float(when)
    except (ValueError, TypeError, OverflowError, OSError):
        pass
    raise InputError(
        f"{printable(repr(when)[:80])} is no time: give a running time such as 90s, 5m, 2h or 3d, one back from the "
        "end such as -1d, or a date such as 2027-03-01T14:30"
    )


def before_boots(tally: Tally, figure: str) -> dict[Source, int]:
    """One of `SourceTotals`, over each plant's earlier boots."""
    so_far, before = Counter[int](), {}
    for source, totals in sorted(tally.sources.items()):
        before[source] = so_far[source[0]]
        so_far[source[0]] += getattr(totals, figure)
    return before


class Span:
    """From `since` up to, but without, `until`. Make and use it inside `journal.still()`."""

    def __init__(self, journal: Journal, since: When | None, until: When | None) -> None:
        self._journal, self._tally = journal, journal.tally
        ends = (("from", since), ("to", until))
        self.text = printable(" ".join(f"{word} {_text(when)}" for word, when in ends if when is not None))
        self.is_cut = False
        """Some of its steps are no longer stored. This is known once it has been read."""
        lows, highs = self._times_ns(since, -_NEVER_NS), self._times_ns(until, _NEVER_NS)
        if not journal.has_steps():
            raise InputError("a range of time needs steps that a plant took, and this run has none")
        self._bounds = {
            source: (low, highs[source])
            for source, low in lows.items()
            if max(low, 0) < highs[source] and low <= self._tally.sources[source].time_ns
        }
        if not self._bounds:
            raise self._empty()

    @classmethod
    def of(cls, journal: Journal, since: When | None, until: When | None) -> "Span | None":
        return None if since is None and until is None else cls(journal, since, until)

    def _empty(self) -> InputError:
        return InputError(f"there is no step {self.text}: the run's time is {clock_text(self._tally.running_s)}")

    def _times_ns(self, when: When | None, otherwise_ns: int) -> dict[Source, int]:
        """On each source's own clock."""
        before_ns = {one: ns for one, ns in before_boots(self._tally, "time_ns").items() if one[0] != PRIOR_PLANT}
        if when is None:
            return dict.fromkeys(before_ns, otherwise_ns)
        if isinstance(moment := _parsed(when), datetime):
            dated = self._tally.fact(BOOTS_FACT) or {}
            return {one: _ns(moment.timestamp() - self._start_s(one[1], dated)) for one in before_ns}
        running_ns = _ns(moment) + (_ns(self._tally.running_s) if moment < 0 else 0)
        return {source: running_ns - ns for source, ns in before_ns.items()}

    def _start_s(self, boot: int, dated: dict[str, float]) -> float:
        if boot > _LEAST_DATED_BOOT or str(boot) in dated:
            return dated.get(str(boot), DAEMON_BOOTS_FROM_S + boot)
        is_virtual = self._journal.header.config.run.virtual
        cause = "this run was in virtual time" if is_virtual else f"the journal does not say when boot {boot} began"
        raise InputError(f"a date cannot be used, because {cause}: give a running time, such as 2h or -1d")

    def holds(self, steps: Records) -> Flags:
        sources, places = sources_in(steps)
        lows, highs = np.array([self._bounds.get(source, (0, 0)) for source in sources], np.int64).reshape(-1, 2).T
        flags: Flags = (lows[places] <= steps["time_ns"]) & (steps["time_ns"] < highs[places])
        return flags

    def _first(self, is_reached: Callable[[Tally], bool]) -> int:
        return self._journal.first_where(is_reached) or self._journal.numbers[-1]

    def _tally_before(self, number: int, stretches: int = 1) -> Tally:
        numbers = self._journal.numbers
        place = bisect_left(numbers, number) - stretches
        return (place >= 0 and self._journal.tally_after(numbers[place])) or Tally.empty(len(self._tally.learners))

    def _stretches(self) -> tuple[int, int]:
        """The first and the last that may hold its steps."""

        def has_reached(tally: Tally, source: Source, time_ns: int) -> bool:
            return source in tally.sources and tally.sources[source].time_ns >= time_ns

        def has_ended(tally: Tally, source: Source) -> bool:
            return has_reached(tally, source, self._bounds[source][1]) or tally.count(source) == self._tally.count(
                source
            )

        first = self._first(lambda tally: any(has_reached(tally, one, low) for one, (low, _) in self._bounds.items()))
        return first, self._first(lambda tally: all(has_ended(tally, source) for source in self._bounds))

    def _around(self) -> Iterator[Marked]:
        """Its steps, and some on either side. A stretch before them shows which delays were under way."""
        journal, (first, last) = self._journal, self._stretches()
        before, after = self._tally_before(first), journal.tally_after(last) or self._tally
        starts, ends = ({source: tally.count(source) for source in self._bounds} for tally in (before, after))
        if is_controllers(journal):
            yield from Walk.after(journal, before).unlearned(journal, ends)
            return

        def has_begun(tally: Tally) -> bool:
            return any(one.counts.get(source, 0) > count for one in tally.learners for source, count in starts.items())

        def has_passed(tally: Tally) -> bool:
            return all(tally.learners[0].counts.get(source, 0) >= count for source, count in ends.items())

        passed = journal.tally_after(number) if (number := journal.first_where(has_passed)) else None
        walk = Walk.after(journal, self._tally_before(self._first(has_begun), 2))
        for marked in walk.to_the_end(journal):
            yield marked
            if passed and walk.marks[0].samples >= passed.learners[0].mark.samples:
                return

    def parts(self) -> Iterator[Marked]:
        """Raises an InputError if there is none."""
        end, was_inside, is_empty = 0, False, True
        for marked in self._around():
            if not len(marked.steps):
                continue
            inside = self.holds(marked.steps)
            self.is_cut |= bool(self._journal.has_holes and marked.positions[0] > end and (was_inside or inside[0]))
            end, was_inside = max(end, marked.positions[-1] + 1), inside[-1]
            if inside.any():
                is_empty, closed = False, [(one, steps, self.holds(steps)) for one, steps in marked.closed]
                kept = [(Intervals._make(part[own] for part in one), steps[own]) for one, steps, own in closed]
                yield replace(marked.where(inside), closed=kept, lines=())
        if is_empty:
            first, last = self._stretches()
            if any(first <= stop <= last for _, stop in self._tally.dropped.stretches):
                raise InputError(f"the steps {self.text} were deleted, by a retention or because the journal was full")
            raise self._empty()


def _ns(seconds: float) -> int:
    return round(min(max(seconds * 1e9, -_NEVER_NS), _NEVER_NS))


def _text(when: When) -> str:
    return f"{when:g}s" if isinstance(when, float | int) else str(when)[:80].strip()


def steps_in(journal: Journal, span: Span | None) -> Iterator[Marked]:
    """Without a span, all that are stored."""
    return span.parts() if span else Walk(journal.header).to_the_end(journal)
