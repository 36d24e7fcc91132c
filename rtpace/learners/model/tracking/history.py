"""The stretches of observations that models are fitted to. They are bounded, and a still loop pushes nothing out."""

from collections import deque
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rtpace.core.arrays import Flags, Floats, Ids, Ints, Records, State
from rtpace.core.goal.definition import Goal
from rtpace.core.goal.recall import bridge, missed_within_episode
from rtpace.core.samples import PRIOR_PLANT, Source
from rtpace.learners.model.tracking.strategy import MAX_UPSETS, aimed_readings
from rtpace.learners.saved import Saved

PIECE_ROWS = 64
NEWEST_ROWS = 256
"""These are kept whatever they show."""
LIVELY_ROWS = 2048
PLANT_ROWS = 128
"""With many plants, the newest rows are at least so many for each, and the lively ones twice as many."""
WARM_UP_ROWS = 32
"""After a cut, the observer needs so many before its errors count."""
LIVELY_NOISES = 12
LIVELY_SHARE = 0.3
"""A piece is lively if a reading spans so many times its noise, or an output this share of its range."""
SPIKE_NOISES = 10
SPIKE_ROWS = 3
"""So many wild readings in a row are mended. More are an upset."""


@dataclass(eq=False)
class _Stretch:
    rows: Floats
    numbers: Ints
    """Of the sample that brought each row."""
    is_restart: bool
    source: Source


@dataclass(frozen=True)
class Data:
    rows: Floats
    stretches: Ids
    """As `prediction_errors` takes them."""
    numbers: Ints
    counts: Flags
    """The rows whose errors count."""

    @cached_property
    def size(self) -> int:
        return int(self.counts.sum())

    @cached_property
    def restarts(self) -> int:
        """Those whose first errors count."""
        return sum(bool(self.counts[start : start + 2].any()) for start, _, is_restart in self.stretches if is_restart)

    def since(self, number: int) -> "Data":
        return self.without(0, number)

    def without(self, start: int, stop: int) -> "Data":
        return replace(self, counts=self.counts & ((self.numbers < start) | (self.numbers >= stop)))


class LoopHistory:
    def __init__(self, goal: Goal, first: int) -> None:
        self.count = 0
        self.first = first
        """Samples before this one are of a plant that has changed since."""
        self.lively_rows = 0
        """A running count."""
        self._goal, self._readings = goal, aimed_readings(goal)
        self._stretches: list[_Stretch] = []
        self._open: dict[Source, _Stretch] = {}
        self.upsets: deque[tuple[int, int]] = deque(maxlen=MAX_UPSETS)
        """Ranges of samples that no model explains, and that would only spoil one."""
        self._unjudged: dict[Source, int] = {}
        self._plants: set[int] = set()

    def add(self, records: Records) -> None:
        for start in range(0, len(records), LIVELY_ROWS):
            part = records[start : start + LIVELY_ROWS]
            numbers = self.count + np.arange(len(part))
            self.count += len(part)
            for source in dict.fromkeys(zip(part["plant"].tolist(), part["boot"].tolist(), strict=True)):
                own = (part["plant"] == source[0]) & (part["boot"] == source[1])
                self._extend(source, part[own], numbers[own])
                self._plants.add(source[0])
            if self._rows > 2 * self._most_lively:
                self._thin()

    def state(self) -> State:
        """Without `first` and `upsets`, which a strategy holds. It shares this one's arrays."""
        stretches = [
            {
                "plant": one.source[0],
                "boot": one.source[1],
                "rows": one.rows,
                "numbers": one.numbers,
                "is_restart": one.is_restart,
                "is_open": self._open.get(one.source) is one,
                "unjudged": self._unjudged.get(one.source, 0),
            }
            for one in self._stretches
        ]
        plants = np.array(sorted(self._plants), np.int64)
        return {"count": self.count, "lively_rows": self.lively_rows, "plants": plants, "stretches": stretches}

    def restore(self, saved: Saved, width: int) -> None:
        self.count, self.lively_rows = saved.count("count"), saved.count("lively_rows")
        self._plants = set(saved.array("plants", np.int64, None).tolist())
        for part in saved.parts("stretches"):
            source = part.count("plant", PRIOR_PLANT), part.count("boot")
            part.check("rows", len(rows := part.array("rows", np.float64, None, width)))
            stretch = _Stretch(rows, part.array("numbers", np.int64, len(rows)), part.flag("is_restart"), source)
            self._stretches.append(stretch)
            self._unjudged[source] = part.count("unjudged")
            if part.flag("is_open"):
                self._open[source] = stretch
        saved.check("stretches", self._open)

    @property
    def _rows(self) -> int:
        return sum(len(one.rows) for one in self._stretches)

    @property
    def _most_lively(self) -> int:
        return max(LIVELY_ROWS, 2 * PLANT_ROWS * len(self._plants))

    def data(self, newest_rows: int | None = None) -> Data:
        """All that is kept, or each plant's newest rows."""
        if newest_rows is None:
            self._thin()
            stretches = self._stretches
        else:
            stretches = [_cut(one, max(len(one.rows) - newest_rows, 0), len(one.rows)) for one in self._open.values()]
        ends = np.cumsum([len(one.rows) for one in stretches])
        table = [(end - len(one.rows), end, one.is_restart) for one, end in zip(stretches, ends, strict=True)]
        # The state at a rare restart is unknown, and its errors must not pass for a changed plant.
        is_start_known = newest_rows is None or self._rows < 2 * WARM_UP_ROWS * len(self._stretches)
        firsts = (1 if one.is_restart and is_start_known else WARM_UP_ROWS for one in stretches)
        counts = [np.arange(len(one.rows)) >= first for one, first in zip(stretches, firsts, strict=True)]
        rows, numbers = (np.concatenate([getattr(one, name) for one in stretches]) for name in ("rows", "numbers"))
        mended = rows.copy()
        for reading in self._goal.readings:
            mended[:, reading] = _without_spikes(rows[:, reading])
        is_counted = np.concatenate(counts) & (mended == rows).all(axis=1)
        data = Data(mended, np.array(table, np.int32), numbers, is_counted).since(self.first)
        for upset in self.upsets:
            data = data.without(*upset)
        return data

    def _extend(self, source: Source, records: Records, numbers: Ints) -> None:
        before, after, missed = records["obs"], records["next_obs"], missed_within_episode(records)
        starts = [0, *(1 + np.flatnonzero((before[1:] != after[:-1]).any(axis=1))).tolist()]
        for start, stop in zip(starts, [*starts[1:], len(records)], strict=True):
            stretch = self._open.get(source)
            between = bridge(self._goal, stretch.rows[-1], before[start], int(missed[start])) if stretch else None
            if stretch is None or between is None:
                stretch = self._open[source] = _Stretch(before[:0], numbers[:0], True, source)
                self._stretches.append(stretch)
                between = before[start : start + 1]
            stretch.rows = np.concatenate([stretch.rows, between, after[start:stop]])
            stretch.numbers = np.concatenate(
                [stretch.numbers, numbers[start].repeat(len(between)), numbers[start:stop]]
            )
        unjudged = self._unjudged[source] = self._unjudged.get(source, 0) + len(records)
        if unjudged >= PIECE_ROWS // 2:
            newest = self._open[source].rows[-max(unjudged, PIECE_ROWS) :]
            self.lively_rows += unjudged * self._is_lively(newest, self._noises())
            self._unjudged[source] = 0

    def _noises(self) -> Floats:
        rows = np.concatenate([one.rows[:, self._readings] for one in self._stretches])
        return np.array([noise_of(column) for column in rows.T])

    def _is_lively(self, rows: Floats, noises: Floats) -> bool:
        outputs, spans = self._goal.outputs, np.ptp(rows, axis=0)
        is_driven = any(spans[one.last] > LIVELY_SHARE * (one.high - one.low) for one in outputs)
        return is_driven or bool((spans[self._readings] > LIVELY_NOISES * noises).any())

    def _thin(self) -> None:
        """Keeps the newest rows, and the newest lively pieces with their neighbours."""
        newest = max(NEWEST_ROWS, PLANT_ROWS * len(self._plants))
        if self._rows <= 2 * newest:
            return
        noises, pieces = self._noises(), []
        for at, one in enumerate(self._stretches):
            starts = range(0, len(one.rows), PIECE_ROWS)
            lively = [self._is_lively(one.rows[start : start + PIECE_ROWS + 1], noises) for start in starts]
            for place, start in enumerate(starts):
                numbers = one.numbers[start : start + PIECE_ROWS]
                pieces.append((int(numbers[-1]), at, start, len(numbers), any(lively[max(place - 1, 0) : place + 2])))
        kept, total = [np.zeros(len(one.rows), bool) for one in self._stretches], 0
        for number, at, start, size, is_lively in sorted(pieces, reverse=True):
            if total < newest or (is_lively and total < self._most_lively and number >= self.first):
                kept[at][start : start + size], total = True, total + size
        stretches = []
        for one, flags in zip(self._stretches, kept, strict=True):
            edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).tolist()
            stretches += [_cut(one, start, stop) for start, stop in edges]
            if self._open.get(one.source) is one:
                del self._open[one.source]
                if flags[-1]:
                    self._open[one.source] = stretches[-1]
        self._stretches = stretches


def _cut(stretch: _Stretch, start: int, stop: int) -> _Stretch:
    rows, numbers = stretch.rows[start:stop], stretch.numbers[start:stop]
    return _Stretch(rows, numbers, stretch.is_restart and not start, stretch.source)


def noise_of(series: Floats) -> float:
    """About a sensor's standard deviation. A coarse one counts with its rounding, and a perfect one with a little."""
    if len(series) < 3:
        return 0.0
    changes = np.abs(np.diff(series))
    rounding = changes[changes > 0].min() / 12**0.5 if 0 < np.count_nonzero(changes) < len(changes) else 0.0
    spread = np.subtract(*np.percentile(series, [99, 1]))
    return float(max(0.6 * np.median(np.abs(np.diff(series, 2))), min(rounding, spread / 20), spread / 1000))


def _without_spikes(series: Floats) -> Floats:
    """A few readings far from neighbours that agree, by more than the series otherwise ever moves."""
    if len(series) < PIECE_ROWS // 4:
        return series
    middle = np.pad(np.sort(sliding_window_view(series, 2 * SPIKE_ROWS + 1))[:, SPIKE_ROWS], SPIKE_ROWS, "edge")
    noise = max(noise_of(middle), np.median(np.abs(np.diff(series, 2))) / 2)  # a median hides most of it
    least = max(SPIKE_NOISES * noise, (SPIKE_ROWS + 1) * np.abs(np.diff(middle)).max())
    return np.where(np.abs(series - middle) > least, middle, series)
