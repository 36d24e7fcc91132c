"""A step's cost depends on what follows it, so it waits for the end of its episode, or for long enough."""

import math
from typing import NamedTuple

import numpy as np

from rtpace.core.arrays import Flags, Floats, Ints, Records, State
from rtpace.core.samples import by_fallback
from rtpace.measure.plants import ByPlant, Column

HORIZONS = 28
"""What happens so many horizons after a step has a weight of under 10⁻¹² in its cost."""
MAX_WAITING_BYTES = 32 * 2**20

Rows = dict[str, Column]
"""Columns of equal length."""

_KEYS = ("plant", "boot", "episode", "sequence", "terminated", "truncated")


def rows_of(steps: Records, positions: Ints, delay_step: Flags) -> Rows:
    keys = {name: steps[name] for name in _KEYS}
    return {**keys, "position": positions, "delay_step": delay_step, "by_fallback": by_fallback(steps)}


def chosen(rows: Rows, which: Flags | Ints | slice) -> Rows:
    return {name: column[which] for name, column in rows.items()}


def stacked(earlier: Rows, later: Rows) -> Rows:
    """Either may have no columns."""
    both = [rows for rows in (earlier, later) if rows]
    return {name: np.concatenate([rows[name] for rows in both]) for name in earlier or later}


def episode_ends(steps: Records | Rows) -> Flags:
    """Flags the steps after which nothing more of the same episode is known. Each plant's must be together."""
    last: Flags = steps["terminated"] | steps["truncated"]
    last[:-1] |= np.diff(steps["sequence"]) != 1
    for name in ("plant", "boot", "episode"):
        last[:-1] |= np.diff(steps[name]) != 0
    last[-1:] = True
    return last


def sum_ahead(terms: Floats, last: Flags, gamma: float) -> Floats:
    """x(t) = terms(t) + γ·x(t+1) within each episode. The reach doubles in each pass, and zeros stay exact."""
    sums, carry, reach = terms.copy(), np.where(last, 0.0, gamma), 1
    while carry.any():
        sums[:-reach] += carry[:-reach] * sums[reach:]
        carry[:-reach] *= carry[reach:]
        reach *= 2
    return sums


class Ahead(NamedTuple):
    rows: Rows
    """Each plant's are together."""
    last: Flags
    ends: Ints
    """For each row, the last one of its episode so far."""
    is_due: Flags
    """The others come again."""


class Lookahead:
    def __init__(self, gamma: float, horizons: float) -> None:
        self._reach = math.ceil(horizons / (1 - gamma))
        self._waiting: Rows = {}

    def add(self, new: Rows) -> Ahead | None:
        """With no columns, the run has ended, and all are due. None if there is no row."""
        if not (rows := stacked(self._waiting, new)) or not (count := len(rows["plant"])):
            return None
        by_plant = ByPlant(rows["plant"])
        rows = chosen(rows, by_plant.order)
        last = episode_ends(rows)
        ends = np.flatnonzero(last)
        ends, goes_on = np.repeat(ends, np.diff(ends, prepend=-1)), np.zeros(count, bool)
        goes_on[by_plant.lasts] = ~(rows["terminated"] | rows["truncated"])[by_plant.lasts] & bool(new)
        room = MAX_WAITING_BYTES * count // sum(column.nbytes for column in rows.values()) // len(by_plant.present)
        waits = goes_on[ends] & (ends - np.arange(count) < min(self._reach, room))
        self._waiting = chosen(rows, waits)
        return Ahead(rows, last, ends, ~waits)

    def state(self) -> State:
        return dict(self._waiting)

    def restore(self, state: State) -> None:
        self._waiting = dict(state)
