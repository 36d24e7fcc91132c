"""A block's cells as numbers, flags, times and labels. A cell that is none of these makes its row a bad one."""

import contextlib
import math
from datetime import UTC, datetime
from typing import Any

import numpy as np

from rtpace.core.arrays import Flags, Floats, Ints
from rtpace.logs.tables.block import Block, Cells
from rtpace.logs.tables.columns import TIME_UNITS_S, plain

_WORDS = {"true": 1.0, "yes": 1.0, "on": 1.0, "false": 0.0, "no": 0.0, "off": 0.0}
_MISSING = ("", "nan", "null", "none", "na", "n/a")


def number(cell: Any, decimal: str) -> float:
    """NaN if it is not one. The other mark could be grouping thousands, so it is never passed over."""
    if isinstance(cell, str):
        cell = (cell.replace(".", "?").replace(",", ".") if decimal == "," else cell).replace("−", "-")
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def number_or_word(cell: Any, decimal: str) -> float:
    value = number(cell, decimal)
    return value if value == value else _WORDS.get(str(cell).strip().casefold(), math.nan)


def is_missing(cell: Any) -> bool:
    return str(cell).strip().casefold() in _MISSING


def _floats(cells: Cells, decimal: str) -> Floats:
    if cells.dtype.kind in "biuf" or (decimal == "." and cells.dtype.kind in "OU"):
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            return cells.astype(np.float64)
    values, places = distinct(cells)
    return np.array([number_or_word(cell, decimal) for cell in values])[places]


def distinct(cells: Cells) -> tuple[list[Any], Ints]:
    """The different cells, and the place of each row's among them. Text comes in the order of the log."""
    if cells.dtype.kind in "biuf":
        values, places = np.unique(cells, return_inverse=True)
        return values.tolist(), places
    listed = (cells.astype(str) if cells.dtype.kind == "S" else cells).tolist()
    try:
        order = {cell: place for place, cell in enumerate(dict.fromkeys(listed))}
    except TypeError:  # lists of different lengths
        return distinct(np.array(list(map(str, listed)), object))
    return list(order), np.fromiter(map(order.__getitem__, listed), np.int64, len(listed))


def numbers(block: Block, name: str, may_be_missing: bool = False) -> Floats:
    cells = block.columns[name]
    values = _floats(cells, block.decimal)
    wrong = ~np.isfinite(values)
    if may_be_missing:
        wrong[wrong] = [not is_missing(cell) for cell in cells[wrong].tolist()]
    block.blame(wrong, name, f"is not a finite number like 1234{block.decimal}5")
    return values


def flags(block: Block, name: str) -> Flags:
    values = _floats(block.columns[name], block.decimal)
    block.blame((values != 0) & (values != 1), name, "is not 0, 1, true or false")
    return np.equal(values, 1)


def poor_quality(block: Block, name: str) -> Flags:
    """Where a historian says, in OPC's words, that it does not vouch for a value."""
    words, places = distinct(block.columns[name])
    is_poor: Flags = np.array([plain(str(word)).startswith(("bad", "uncertain")) for word in words])[places]
    return is_poor


def labels(block: Block, name: str) -> tuple[list[str], Ints]:
    values, places = distinct(block.columns[name])
    whole = (int(value) if isinstance(value, float) and value.is_integer() else value for value in values)
    texts = [" ".join(str(value).split()) for value in whole]
    is_empty = [value is None or value != value or not text for value, text in zip(values, texts, strict=True)]
    block.blame(np.array(is_empty)[places], name, "names nothing")
    return texts, places


def times_s(block: Block, name: str) -> Floats:
    """A number's unit is the one that ends the column's name. Otherwise its size tells, as no log is from 5138."""
    cells = block.columns[name]
    if cells.dtype.kind in "Mm":
        values: Floats = (cells - np.zeros((), cells.dtype)) / np.timedelta64(1, "s")
    else:
        is_text = cells.dtype.kind not in "iuf"
        values = np.array([_time(cell, block.decimal) for cell in cells.tolist()]) if is_text else cells.astype(float)
        size = np.abs(values)
        by_size = np.select([size >= 1e17, size >= 1e14, size >= 1e11], [1e-9, 1e-6, 1e-3], 1.0)
        values = values * TIME_UNITS_S.get(plain(name).rpartition("_")[2], by_size)
    block.blame(~np.isfinite(values), name, "is neither a number nor an ISO time like 2025-01-31T14:30:00Z")
    return values


def _time(cell: Any, decimal: str) -> float:
    if isinstance(cell, str) and ":" not in cell and "-" not in cell[4:5]:
        return number(cell, decimal)
    try:
        moment = datetime.fromisoformat(cell.strip().upper().removesuffix(" UTC")) if isinstance(cell, str) else cell
        return float((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp())
    except (AttributeError, ValueError, OverflowError):
        return number(cell, decimal)
