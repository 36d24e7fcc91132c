"""Logged actions, which may be indices, names or values."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtpace.config.schema.log import LogSection
from rtpace.core.actions import DEFAULT_LEVELS, Box
from rtpace.core.arrays import Flags, Floats
from rtpace.core.errors import InputError
from rtpace.core.settings import index_of
from rtpace.core.spec import PlantSpec
from rtpace.logs.tables import cells
from rtpace.logs.tables.block import Block, Cells, Ledger
from rtpace.logs.tables.columns import folded

UNKNOWN = -1

Actions = NDArray[Any]
"""For each row an index or UNKNOWN, or for a box its values or NaN."""


def is_unknown(actions: Actions) -> Flags:
    return np.asarray(actions == UNKNOWN if actions.ndim == 1 else np.isnan(actions).any(axis=1))


def action_reader(spec: PlantSpec, settings: LogSection, favours_indices: bool = False) -> "ActionReader":
    for name, (first, last) in settings.action_ranges.items():
        if not spec.box:
            raise InputError("log.action_ranges is for continuous actions, and these are choices: use log.actions")
        index_of(spec.box.names, name, "log.action_ranges")
        if not 0 < abs(last - first) < math.inf:
            raise InputError(f"log.action_ranges.{name} needs two different numbers, not [{first:g}, {last:g}]")
    if spec.box:
        return BoxReader(spec, spec.box, settings, favours_indices)
    return ActionReader(spec, settings, favours_indices)


class ActionReader:
    """The first block settles which of the three a log uses. If that is open to doubt, the user has to say."""

    def __init__(self, spec: PlantSpec, settings: LogSection, favours_indices: bool) -> None:
        self.way: str | None = settings.actions_are or ("names" if settings.actions else None)
        self._spec = spec
        self._favours_indices = favours_indices
        self._names = {_key(name, "."): index for index, name in enumerate(spec.actions)}
        self._exact = {name: index for index, name in enumerate(spec.actions)}
        for word, name in settings.actions.items():
            if name not in spec.actions:
                raise InputError(f"log.actions.{word} is {name!r}, which is not one of {', '.join(spec.actions)}")
            self._exact[word] = self._names[_key(word, ".")] = spec.actions.index(name)
        for word, is_on in cells.WORDS.items():
            if (name := "on" if is_on else "off") in self._names:
                self._names.setdefault(word, self._names[name])
        # Names such as "0", "50" and "100" are their own values.
        self._values = np.array(spec.action_values or [[cells.number(name, ".")] for name in spec.actions])
        if not np.isfinite(self._values).all():
            self._values = self._values[:, :0]
        steps = [np.diff(np.unique(part)) for part in self._values.T]
        self._margins = np.array([step.min() if len(step) else 1.0 for step in steps]) * settings.action_tolerance

    def read(self, block: Block, columns: Sequence[str], may_be_missing: bool) -> Actions:
        if len(columns) > 1:
            self.way = "values"
            parts = np.column_stack(
                [cells.numbers(block, name, may_be_missing, self._on(part)) for part, name in enumerate(columns)]
            )
            actions = self._by_value(parts)
            wrong = is_unknown(actions) & ~np.isnan(parts).all(axis=1)
        else:
            column = block.columns[columns[0]]
            actions = self.of_column(column, block.decimal)
            wrong = is_unknown(actions)
            if may_be_missing:
                wrong[wrong] = [not cells.is_missing(cell) for cell in column[wrong].tolist()]
        if wrong.any():
            self._blame(block, wrong, columns)
        return actions

    def of_column(self, column: Cells, decimal: str) -> Actions:
        words, places = cells.distinct(column)
        numbers = np.array([cells.number(word, decimal) for word in words])
        values = np.array([cells.number_or_word(word, decimal, self._on(0)) for word in words])
        is_index = np.isin(numbers, np.arange(len(self._spec.actions)))
        named = np.array([self._exact.get(w, self._names.get(_key(w, decimal), UNKNOWN)) for w in words])
        readings = {
            "indices": self._by_index(np.where(is_index, numbers, UNKNOWN).astype(np.int64)),
            "names": self._by_index(named),
            "values": self._by_value(values[:, None]),
        }
        self.way = self.way or self._settle({way: reading[places] for way, reading in readings.items()}, column)
        return readings[self.way or "names"][places]

    def account(self, ledger: Ledger) -> None:
        ledger.actions_are = self.way

    def _blame(self, block: Block, wrong: Flags, columns: Sequence[str]) -> None:
        block.blame(wrong, columns[0], self.complaint())

    def complaint(self) -> str:
        names = self._spec.actions
        if self.way == "indices":
            return f"is not an action's index, from 0 to {len(names) - 1}"
        if self.way == "values" and not self._values.size:
            return f"is taken for a value (log.actions_are), but the actions have only names: {', '.join(names[:12])}"
        if self.way == "values":
            values = "; ".join(" ".join(f"{part:g}" for part in row) for row in self._values[:12])
            return f"is not within log.action_tolerance of an action's value ({values}), and 0.5 would take the nearest"
        return f"is not one of the actions ({', '.join(names[:12])}), nor in log.actions"

    def _settle(self, readings: dict[str, Actions], column: Cells) -> str | None:
        fits = {way: int((~is_unknown(reading)).sum()) for way, reading in readings.items()}
        best, *rivals = [way for way, count in fits.items() if count == max(fits.values())]
        for rival in rivals:
            one, other = (np.nan_to_num(readings[way], nan=np.inf).reshape(len(column), -1) for way in (best, rival))
            differs = (one != other).any(axis=1)
            if differs.any() and not (self._favours_indices and best == "indices"):
                (cell,) = column[differs][:1].tolist()
                raise InputError(
                    f"its actions could be {best} or {rival}, which give {cell!r:.40} different meanings: "
                    f"say which with --set log.actions_are={best} or ={rival}"
                )
        return best if fits[best] else None

    def _on(self, part: int) -> float:
        """The value of an output that is logged as on or true."""
        return float(self._values[:, part].max()) if part < self._values.shape[1] else math.nan

    def _by_index(self, indices: Actions) -> Actions:
        return indices

    def _by_value(self, parts: Floats) -> Actions:
        actions = np.full(len(parts), UNKNOWN)
        if parts.shape[1] == self._values.shape[1]:
            for index, value in reversed(list(enumerate(self._values))):
                actions[(np.abs(parts - value) <= self._margins).all(axis=1)] = index
        return actions


class BoxReader(ActionReader):
    """Any value in the box is an action. Indices and names are those of the grid that other algorithms get."""

    def __init__(self, spec: PlantSpec, box: Box, settings: LogSection, favours_indices: bool) -> None:
        grid = box.grid(DEFAULT_LEVELS)
        super().__init__(replace(spec, actions=grid.names, action_values=grid.values), settings, favours_indices)
        self._box, self._tolerance = box, settings.action_tolerance
        self._is_converted = np.isin(box.names, list(settings.action_ranges))
        sides = zip(box.names, box.low, box.high, strict=True)
        self._ends = np.array([settings.action_ranges.get(name, ends) for name, *ends in sides]).T
        """Of each range, in the log's units."""

    def of_column(self, column: Cells, decimal: str) -> Actions:
        if self.way == "values" and column.dtype.kind in "iuf":  # nearly all of a PID's differ
            return self._by_value(column[:, None].astype(np.float64))
        return super().of_column(column, decimal)

    def of_part(self, part: int, numbers: Floats) -> Floats:
        """One dimension's values by themselves."""
        self.way, parts = "values", np.tile(self._ends[0], (len(numbers), 1))
        parts[:, part] = numbers
        return self._by_value(parts)[:, part]

    def account(self, ledger: Ledger) -> None:
        super().account(ledger)
        if self.way == "indices":
            ledger.note(f"Its actions are indices, and are taken for those of a grid of {DEFAULT_LEVELS} levels.")

    def _blame(self, block: Block, wrong: Flags, columns: Sequence[str]) -> None:
        if self.way == "values" and len(columns) == len(self._box.names):
            for part, column in enumerate(columns):
                values = self.of_part(part, cells.numbers(replace(block, faults={}), column))
                block.blame(wrong & np.isnan(values), column, self.complaint(part))
        super()._blame(block, wrong, columns)

    def complaint(self, part: int = 0) -> str:
        if self.way == "values":
            name, (first, last) = self._box.names[part], self._ends[:, part]
            return (
                f"is not within log.action_tolerance of the action's range ({name} from {first:g} to {last:g}). "
                "If the output stopped at its ends, clip it with --set log.action_tolerance=0.5. If it is in other "
                f"units, give its ends in those with --set 'log.action_ranges.{name}=[LOW, HIGH]'"
            )
        return f"{super().complaint()} (for another grid than the default, give plant.action_levels)"

    def _on(self, part: int) -> float:
        return float(self._ends[1, part]) if part < self._ends.shape[1] else math.nan

    def _by_index(self, indices: Actions) -> Actions:
        return np.where(indices[:, None] == UNKNOWN, np.nan, self._values[indices])

    def _by_value(self, parts: Floats) -> Actions:
        box = self._box
        if parts.shape[1] != len(box.names):
            return np.full((len(parts), len(box.names)), np.nan)
        if self._is_converted.any():
            shares = (parts - self._ends[0]) / (self._ends[1] - self._ends[0])
            parts = np.where(self._is_converted, box.low + shares * np.subtract(box.high, box.low), parts)
        return np.where(box.holds(parts, self._tolerance)[:, None], parts.clip(box.low, box.high), np.nan)


def _key(word: Any, decimal: str) -> float | str:
    """So that "2", 2 and "2.0" are one name, as are "Left" and "left", and "TRUE" and true."""
    value = cells.number(str(word), decimal)
    return value if value == value else folded(str(word))
