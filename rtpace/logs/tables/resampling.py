"""Brings a time series whose rows are too close together, or uneven, to one row for each period.

The first rows decide whether that is needed. Each plant's rows are then cut into stretches, at every gap, bad row and
episode's end, and each stretch is sampled by itself. Only the rows of a period that is not over yet are kept.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from rtpace.config.setup import Setup
from rtpace.core.arrays import Floats, Records
from rtpace.core.errors import InputError
from rtpace.logs.tables.actions import is_unknown
from rtpace.logs.tables.block import Ledger
from rtpace.logs.tables.rows import Target, fields_of, has, make_rows
from rtpace.logs.tables.series import ends, name_empty, paired, state_assumptions
from rtpace.logs.tables.signals import Acting, Signal

JUDGED_ROWS = 4096
UNEVEN_SHARE = 0.2
"""Of the intervals, that are no whole number of periods."""
GAP_PERIODS, GAP_INTERVALS = 1.5, 2.0
"""Two rows have a gap between them if they are further apart than both of these."""
PHASE_ROWS = 1024
"""So many of a stretch's first rows show at which moment of the period a named action changes."""
MAX_WAITING_ROWS = 2**21
_MAX_TURNS = 8
_ROUNDING = 1e-4
"""Of a period. Times since 1970 have few digits to spare."""


def stepwise_observations(setup: Setup) -> tuple[str, ...]:
    """Set points, categories and angles that wrap."""
    spec, metric, device = setup.header.spec, setup.config.metric, setup.config.device
    periods = (
        metric.periods
        if isinstance(metric.periods, dict)
        else dict(zip(spec.observations, metric.periods, strict=False))
    )
    return (
        *(spec.observations[track.set_point] for track in (spec.goal.tracks if spec.goal else ())),
        *(spec.observations if spec.states else metric.discrete),
        *(name for name, period in periods.items() if period),
        *(one.of for one in (device.derived.values() if device else ()) if one.wrap),
    )


def series_steps(blocks: Iterator[Records], target: Target, ledger: Ledger) -> Iterator[Records]:
    """The transitions of a time series."""
    head = next(blocks)
    blocks = itertools.chain([head], blocks)
    if len(head):
        state_assumptions(head, target, ledger)
    if len(head) and has(head, "time_s") and (usual_s := _interval_to_resample_s(head[:JUDGED_ROWS], target, ledger)):
        blocks = _Resampler(usual_s, target, ledger).ticks(blocks)
        target = replace(target, settings=target.settings.model_copy(update={"action_row": "same"}))
    return paired(blocks, target, ledger)


def _interval_to_resample_s(rows: Records, target: Target, ledger: Ledger) -> float | None:
    """How far apart the rows usually are. None if they are to be left alone, with a note if they then do not fit."""
    period_s, tolerance = target.period_s, target.settings.time_tolerance
    rows = rows[np.argsort(rows["plant"], kind="stable")]
    intervals_s = np.diff(rows["time_s"])[np.diff(rows["plant"]) == 0]
    if not len(intervals_s):
        return None
    periods = intervals_s[intervals_s > 0] / period_s
    usual = float(np.median(periods)) if len(periods) else math.inf
    is_off = np.abs(periods - np.rint(periods).clip(min=1)) > tolerance
    is_wanted = usual < 1 - tolerance or (usual <= 1 + tolerance and is_off.sum() > max(UNEVEN_SHARE * len(periods), 2))
    is_wanted |= usual <= 1 + tolerance and np.mean(intervals_s == 0) > UNEVEN_SHARE  # the clock is too coarse
    obstacle = ""
    if is_wanted and not target.computes_reward:
        obstacle = "They are not resampled, since a logged reward is that of one row's step. "
    elif is_wanted and _take_turns(rows["obs"]):
        obstacle = "They are not resampled, since they seem to be of several plants in turn: name the plant column. "
    elif is_wanted:
        return usual * period_s
    if np.median(intervals_s) <= 0:
        ledger.note("Time does not advance from row to row: sort the log, save finer times, or name its plant column.")
    elif obstacle or usual > 1 + tolerance:
        remedy = f"If one row is one step, use --rate {1 / (usual * period_s):.4g}."
        if target.is_period_fixed:
            remedy = "Give a log with one row for each period, or change the plant's period_s."
        ledger.note(
            f"Rows are usually {usual * period_s:.4g} s apart{', unevenly' * (abs(usual - 1) <= tolerance)}, and the "
            f"plant's period is {period_s:.4g} s. {obstacle}{remedy} "
            "If the times are in another unit, end their column's name in it, as in time_ms."
        )
    return None


def _take_turns(readings: Floats) -> bool:
    """Some reading is far more like that of a few rows before than like that of the last row."""
    backs = range(1, min(_MAX_TURNS, len(readings) // 3) + 1)
    changes = np.array([np.abs(readings[back:] - readings[:-back]).mean(axis=0) for back in backs])
    return len(backs) > 1 and bool((4 * changes.min(axis=0) < changes[0]).any())


@dataclass
class _Stretch:
    rows: Records
    """From the last one that is no later than the next tick."""
    episode: int
    origin_s: float
    """A moment on its grid. A gap leaves the grid as it was, so that a short one can be bridged."""
    lacking: int = 0
    """The rows before it in its episode that lacked an action, and so are bad."""
    next_tick: int | None = None


class _Resampler:
    def __init__(self, usual_s: float, target: Target, ledger: Ledger) -> None:
        self._usual_s, self._target, self._ledger = usual_s, target, ledger
        self._gap_s = max(GAP_PERIODS * target.period_s, GAP_INTERVALS * usual_s)
        self._open: dict[int, _Stretch] = {}
        self._episodes = itertools.count()

    def ticks(self, blocks: Iterator[Records]) -> Iterator[Records]:
        """In the end the ledger counts ticks, not rows. A tick's `line` is that of the row before it."""
        taken = given = 0
        try:
            for rows in itertools.chain(blocks, [None]):
                if rows is None:
                    parts = [one for stretch in self._open.values() for one in self._sampled(stretch, True)]
                else:
                    parts, taken = list(self._added(rows)), taken + len(rows)
                if parts:
                    given += sum(map(len, parts))
                    yield np.concatenate(parts, dtype=parts[0].dtype)
        finally:
            self._state_assumptions(taken)
            self._ledger.rows += given - taken

    def _added(self, rows: Records) -> Iterator[Records]:
        for plant in np.unique(rows["plant"]).tolist():
            own, stretch = rows[rows["plant"] == plant], self._open.get(plant)
            if stretch is None:
                stretch = _Stretch(own[:1], next(self._episodes), own["time_s"][0])
            else:
                own = np.concatenate([stretch.rows, own], dtype=own.dtype)
            own = self._without_repeats(own)
            intervals_s = np.diff(own["time_s"])
            ended = ends(own) | (intervals_s < 0) | (np.diff(own["step"]) < 0 if has(own, "step") else False)
            broken = ended | (intervals_s > self._gap_s) | (np.diff(own["skipped"]) != 0)
            acted = own[1:] if self._target.settings.action_row == "next" else own[:-1]
            lacks_action = is_unknown(acted["action"]) & ~broken
            for line in acted["line"][lacks_action].tolist():
                name_empty("action", line, self._ledger)
                self._ledger.rows += 1
            starts = (np.flatnonzero(broken | lacks_action) + 1).tolist()
            for start, stop in itertools.pairwise([0, *starts, len(own)]):
                if start and ended[start - 1]:
                    stretch = _Stretch(own[start:stop], next(self._episodes), own["time_s"][start])
                elif start:
                    lacking = stretch.lacking + int(lacks_action[start - 1])
                    stretch = _Stretch(own[start:stop], stretch.episode, stretch.origin_s, lacking)
                else:
                    stretch.rows = own[:stop]
                yield from self._sampled(stretch, is_over=stop < len(own))
            self._open[plant] = replace(stretch, rows=stretch.rows.copy())
        if sum(len(stretch.rows) for stretch in self._open.values()) > MAX_WAITING_ROWS:
            raise InputError(f"it has over {MAX_WAITING_ROWS:,} rows in one period, which is the limit: check --rate")

    def _without_repeats(self, rows: Records) -> Records:
        """A row that begins or ends an episode stays, since it may bear the flag that says so."""
        ended = ends(rows)
        is_kept = np.append((np.diff(rows["time_s"]) != 0) | ended, True) | np.append(False, ended)
        if is_kept.all():
            return rows
        self._ledger.note("Of rows with the same time, only the last counts.")
        return np.asarray(rows[is_kept])

    def _sampled(self, stretch: _Stretch, is_over: bool) -> Iterator[Records]:
        """The ticks whose period is over, if there are any. A stretch's last tick only ends a step."""
        rows, period_s, box = stretch.rows, self._target.period_s, self._target.spec.box
        if stretch.next_tick is None:
            if not (box or is_over or len(rows) > PHASE_ROWS):
                return
            if not box and len((acting := self._acting(rows[:PHASE_ROWS])).switches_s):
                stretch.origin_s = rows["time_s"][0] + acting.phase_s(rows["time_s"][0])
            stretch.next_tick = math.ceil((rows["time_s"][0] - stretch.origin_s) / period_s - _ROUNDING)
        times_s = rows["time_s"] - stretch.origin_s
        stop = math.floor(times_s[-1] / period_s + (1 + _ROUNDING if is_over else -_ROUNDING))
        if stop <= stretch.next_tick:
            return
        ticks_s = np.arange(stretch.next_tick, stop) * period_s
        before = (np.searchsorted(times_s, ticks_s + _ROUNDING * period_s, "right") - 1).clip(min=0)
        acting = self._acting(rows, stretch.origin_s)
        actions, mixed = (acting.means(ticks_s), False) if box else acting.held(ticks_s + acting.margin_s)
        fields = fields_of(rows[before])
        fields |= {"time_s": stretch.origin_s + ticks_s, "episode": stretch.episode}
        fields |= {"action": actions, "mixed": mixed, "terminated": False, "truncated": False}
        fields["skipped"] += stretch.lacking
        for place, name in enumerate(self._target.vocabulary.signals):
            if name not in self._target.stepwise:
                fields["obs"][:, place] = np.interp(ticks_s, times_s, rows["obs"][:, place])
        if goal := self._target.spec.goal:  # a row's last output is not a period's
            fields["stated"][:, [output.last - goal.given for output in goal.outputs]] = np.nan
        stretch.rows, stretch.next_tick = rows[np.searchsorted(times_s, stop * period_s, "right") - 1 :], stop
        yield make_rows({name: values for name, values in fields.items() if name not in ("step", "first")})

    def _acting(self, rows: Records, origin_s: float = 0.0) -> Acting:
        """The last row's action has not acted yet, and may be empty."""
        acted = rows["action"][1:] if self._target.settings.action_row == "next" else rows["action"][:-1]
        actions = np.concatenate([acted, acted[-1:]]) if len(acted) else rows["action"]
        return Acting(
            [Signal(rows["time_s"] - origin_s, one) for one in actions.reshape(len(rows), -1).T], self._target
        )

    def _state_assumptions(self, rows: int) -> None:
        note, target = self._ledger.note, self._target
        note(
            f"{rows:,} rows, usually {self._usual_s:.3g} s apart, were resampled to one every {target.period_s:.4g} s, "
            "and the counts are of those ticks."
        )
        note(f"Readings are taken to go straight from row to row. Rows over {self._gap_s:.3g} s apart are a gap.")
        if target.spec.box:
            note("An output is taken to hold between rows, and counts with its mean over each period.")
        else:
            note("An action is taken to hold between rows, and a period in which it changed is dropped.")
        if {"terminated", "done"} & set(self._ledger.columns) and target.needs_terminals:
            note("The part of a period in which an episode ends is left out, so no step is terminal.")
