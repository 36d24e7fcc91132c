"""Adds a goal's observations and reward to logged transitions, whatever kind of log they are from.

It takes transitions between the plant's own observations. These fields may come with them:

- `stated` and `next_stated`: the goal's observations, with NaN for those that the log lacks.
- `tick` and `stint`, of a time series: the time in periods, and a number that a gap leaves as it is, but no reset does.
- `missed`, of an earlier run.
"""

from collections.abc import Iterable, Iterator
from typing import Any, cast

import numpy as np

from rtpace.core.arrays import Floats, Ints, Records
from rtpace.core.goal.definition import Goal
from rtpace.core.goal.recall import MAX_BRIDGED_STEPS
from rtpace.core.goal.set_points import NEVER_STEPS
from rtpace.core.spec import MAX_REWARD, PlantSpec
from rtpace.logs.tables.block import Ledger
from rtpace.logs.tables.rows import fields_of, has, make_rows

_WIDE_RANGE = 10.0
"""An output that can go this high, and never passes 1, may have been logged as a share."""


def under_goal(batches: Iterable[Records], spec: PlantSpec, ledger: Ledger) -> Iterator[Records]:
    """As they would have been recorded live. With no goal, they stay as they are."""
    if spec.goal is None:
        yield from batches
        return
    deriver = _Deriver(spec.goal, spec.observations, ledger)
    yield from (deriver.derive(rows) for rows in batches if len(rows))
    deriver.note_units()


class _Deriver:
    def __init__(self, goal: Goal, names: tuple[str, ...], ledger: Ledger) -> None:
        self._goal, self._names, self._ledger = goal, names, ledger
        self._lasts = [output.last for output in goal.outputs]
        self._held: dict[int, Floats] = {}
        self._largest = np.zeros(len(goal.outputs))

    def derive(self, rows: Records) -> Records:
        goal, lasts, readings = self._goal, self._lasts, list(self._goal.readings)
        before, after = (self._observed(rows, prefix) for prefix in ("", "next_"))
        self._add_set_points(before, after)
        outputs = rows["action"] if rows["action"].ndim > 1 else np.array(goal.levels)[rows["action"]]
        self._largest = np.maximum(self._largest, np.abs(outputs).max(axis=0))
        after[:, lasts] = _or_else(after[:, lasts], outputs)

        ticks, stints = (rows[name] if has(rows, name) else np.full(len(rows), np.nan) for name in ("tick", "stint"))
        earlier = self._earlier(rows["plant"], np.column_stack([after, ticks, stints]))
        gaps = np.rint(ticks - earlier[:, -2]) - 1
        is_bridged = (gaps > 0) & (gaps <= MAX_BRIDGED_STEPS) & (stints == earlier[:, -1])
        # As in a live run, equal readings show that a rig went on, even into another episode.
        goes_on = (earlier[:, readings] == before[:, readings]).all(axis=1) & ~(gaps > 0)
        # What acted before a log's first row is not known. A loop that was running had about the same output.
        before[:, lasts] = _or_else(before[:, lasts], np.where(goes_on[:, None], earlier[:, lasts], outputs))

        missed = rows["missed"] if has(rows, "missed") else np.where(is_bridged, gaps, 0)
        derived = {"obs": before, "next_obs": after, "missed": missed, "reward": self._rewards(before, after)}
        is_payable = derived["reward"] >= -MAX_REWARD
        for line in rows["line"][~is_payable].tolist():
            self._ledger.bad_row(line, ": its step has a reading or set point too large for the goal's reward")
        if (~np.isnan(rows["reward"]) & ~np.isclose(rows["reward"], derived["reward"])).any():
            self._ledger.note("Its rewards are not those of this goal, which replace them.")
        result = make_rows(fields_of(rows) | derived)
        return result if is_payable.all() else result[is_payable]

    def note_units(self) -> None:
        """Values in other units show as bad rows only if they are too large."""
        for output, largest in zip(self._goal.outputs, self._largest.tolist(), strict=True):
            if 0 < largest <= 1 and output.high >= _WIDE_RANGE and not self._goal.levels:
                self._ledger.note(
                    f"{output.name} never passes 1, and its range is {output.low:g} to {output.high:g}. If it was "
                    f"logged as a share, say so with --set 'log.action_ranges.{output.name}=[0, 1]'."
                )

    def _observed(self, rows: Records, prefix: str) -> Floats:
        given, observed = self._goal.given, np.empty((len(rows), len(self._names)))
        observed[:, :given] = rows[f"{prefix}obs"][:, :given]
        observed[:, given:] = rows[f"{prefix}stated"] if has(rows, f"{prefix}stated") else np.nan
        return observed

    def _add_set_points(self, before: Floats, after: Floats) -> None:
        """A log's place in a schedule is not known, so no change is taken to be coming."""
        for track in self._goal.tracks:
            if track.to is None:
                continue
            at = track.set_point
            if np.isnan(before[:, at]).any():
                self._ledger.note(
                    f"Where it has no {self._names[at]}, {track.to:g} stands in. "
                    "That changes its rewards and the agreement, but not the model of the plant."
                )
            before[:, at] = _or_else(before[:, at], track.to)
            after[:, at] = _or_else(after[:, at], before[:, at])
            for side in (before, after) if track.schedule else ():
                side[:, at + 1] = _or_else(side[:, at + 1], side[:, at])
                side[:, at + 2] = _or_else(side[:, at + 2], NEVER_STEPS)

    def _earlier(self, plants: Ints, table: Floats) -> Floats:
        """For each row, the same plant's row before it. NaN for its first."""
        earlier = np.empty_like(table)
        for plant in np.unique(plants).tolist():
            own = np.flatnonzero(plants == plant)
            earlier[own[0]], earlier[own[1:]] = self._held.get(plant, np.nan), table[own[:-1]]
            self._held[plant] = table[own[-1]].copy()
        return earlier

    def _rewards(self, before: Floats, after: Floats) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(self._goal.reward(cast(Any, before.T), cast(Any, after.T)))


def _or_else(values: Floats, others: Floats | float) -> Floats:
    return np.where(np.isnan(values), others, values)
