"""Logged actions, which may be indices, names or values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rtpace.config.schema.log import LogSection
from rtpace.core.arrays import Floats, Ints
from rtpace.core.errors import InputError
from rtpace.core.spec import PlantSpec
from rtpace.logs.tables import cells
from rtpace.logs.tables.block import Block, Cells
from rtpace.logs.tables.columns import folded

UNKNOWN = -1


class ActionReader:
    """The first block settles which of the three a log uses. If that is open to doubt, the user has to say."""

    def __init__(self, spec: PlantSpec, settings: LogSection, favours_indices: bool = False) -> None:
        self.way: str | None = settings.actions_are or ("names" if settings.actions else None)
        self._spec = spec
        self._favours_indices = favours_indices
        self._names = {_key(name, "."): index for index, name in enumerate(spec.actions)}
        self._exact = {name: index for index, name in enumerate(spec.actions)}
        for word, name in settings.actions.items():
            if name not in spec.actions:
                raise InputError(f"log.actions.{word} is {name!r}, which is not one of {', '.join(spec.actions)}")
            self._exact[word] = self._names[_key(word, ".")] = spec.actions.index(name)
        self._values = np.array(spec.action_values or np.empty((len(spec.actions), 0)))
        steps = [np.diff(np.unique(part)) for part in self._values.T]
        self._margins = np.array([step.min() if len(step) else 1.0 for step in steps]) * settings.action_tolerance

    def read(self, block: Block, columns: Sequence[str], may_be_missing: bool) -> Ints:
        if len(columns) > 1:
            self.way = "values"
            parts = np.column_stack([cells.numbers(block, name, may_be_missing) for name in columns])
            actions = self._by_value(parts)
            wrong = (actions == UNKNOWN) & ~np.isnan(parts).all(axis=1)
        else:
            column = block.columns[columns[0]]
            actions = self.indices(column, block.decimal)
            wrong = actions == UNKNOWN
            if may_be_missing:
                wrong[wrong] = [not cells.is_missing(cell) for cell in column[wrong].tolist()]
        block.blame(wrong, columns[0], self.complaint())
        return actions

    def indices(self, column: Cells, decimal: str) -> Ints:
        words, places = cells.distinct(column)
        numbers = np.array([cells.number(word, decimal) for word in words])
        is_index = np.isin(numbers, np.arange(len(self._spec.actions)))
        readings = {
            "indices": np.where(is_index, numbers, UNKNOWN).astype(np.int64),
            "names": np.array([self._exact.get(w, self._names.get(_key(w, decimal), UNKNOWN)) for w in words]),
            "values": self._by_value(numbers[:, None]),
        }
        self.way = self.way or self._settle({way: reading[places] for way, reading in readings.items()}, column)
        return readings[self.way or "names"][places]

    def complaint(self) -> str:
        names = self._spec.actions
        if self.way == "indices":
            return f"is not an action's index, from 0 to {len(names) - 1}"
        if self.way == "values":
            values = "; ".join(" ".join(f"{part:g}" for part in row) for row in self._values[:12])
            return f"is not within log.action_tolerance of an action's value ({values})"
        return f"is not one of the actions ({', '.join(names[:12])}), nor in log.actions"

    def _settle(self, readings: dict[str, Ints], column: Cells) -> str | None:
        fits = {way: int((reading != UNKNOWN).sum()) for way, reading in readings.items()}
        best, *rivals = [way for way, count in fits.items() if count == max(fits.values())]
        for rival in rivals:
            differs = readings[rival] != readings[best]
            if differs.any() and not (self._favours_indices and best == "indices"):
                (cell,) = column[differs][:1].tolist()
                raise InputError(
                    f"its actions could be {best} or {rival}, which give {cell!r:.40} different meanings: "
                    f"say which with --set log.actions_are={best} or ={rival}"
                )
        return best if fits[best] else None

    def _by_value(self, parts: Floats) -> Ints:
        actions = np.full(len(parts), UNKNOWN)
        if parts.shape[1] == self._values.shape[1]:
            for index, value in reversed(list(enumerate(self._values))):
                actions[(np.abs(parts - value) <= self._margins).all(axis=1)] = index
        return actions


def _key(word: Any, decimal: str) -> float | str:
    """So that "2", 2 and "2.0" are one name, as are "Left" and "left", and "TRUE" and true."""
    value = cells.number(str(word), decimal)
    return value if value == value else folded(str(word))
