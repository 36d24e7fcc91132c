"""A block's cells as numbers, flags and labels. A cell that is none of these makes its row a bad one."""

import contextlib
import math
import re
from collections import Counter
from typing import Any

import numpy as np

from rtpace.core.arrays import Flags, Floats, Ints
from rtpace.logs.tables.block import Block, Cells
from rtpace.logs.tables.columns import plain

WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_MISSING = ("", "nan", "null", "none", "na", "n/a")
_CLOCK = r"\d+:\d\d?(:\d\d?)?([.,:]\d+)?(\s?[AP]M)?"
_SHAPES = re.compile(
    r"(?P<number>[-+−]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?)"
    r"|(?P<date>\d{4}[./-]\d\d?[./-]\d\d?|\d\d?[ ./-]\w{1,9}[ ./-](\d\d){1,2}|[a-z]{3,9}\.? \d\d?,? \d{4})"
    rf"|(?P<clock>{_CLOCK})"
    rf"|(?P<moment>([^,;\t|]*, )?[^,;\t|]*?{_CLOCK}( ?[]a-z+-][^,;\t|]*| \d{{4}}| [\d./-]{{8,10}})?|\d{{8}}T\d{{4}}.*)",
    re.IGNORECASE,
)


def shape_of(cell: str) -> str | None:
    """ "number", "date", "clock" for a time with no date, or "moment" for one with more. None for a word."""
    return found.lastgroup if len(cell) < 80 and (found := _SHAPES.fullmatch(cell.strip())) else None


def shape_of_column(cells: Cells) -> str | None:
    """That of most cells in a sample."""
    if cells.dtype.kind in "iufMm":
        return "moment" if cells.dtype.kind in "Mm" else "number"
    sample = [str(cell) for cell in cells[:: len(cells) // 20 + 1].tolist() if not is_missing(cell)]
    return Counter(map(shape_of, sample or [""])).most_common(1)[0][0]


def number(cell: Any, decimal: str) -> float:
    """NaN if it is not one. The other mark could be grouping thousands, so it is never passed over."""
    if isinstance(cell, str):
        cell = (cell.replace(".", "?").replace(",", ".") if decimal == "," else cell).replace("−", "-")
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def number_or_word(cell: Any, decimal: str, on: float = 1.0) -> float:
    word = WORDS.get(str(cell).strip().casefold())
    return number(cell, decimal) if word is None else on if word else 0.0


def is_missing(cell: Any) -> bool:
    return str(cell).strip().casefold() in _MISSING


def floats(cells: Cells, decimal: str, on: float = 1.0) -> Floats:
    """NaN where a cell is neither a number nor a word such as on or false."""
    if cells.dtype.kind in "iuf" or (decimal == "." and on == 1 and cells.dtype.kind in "bOU"):
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            return cells.astype(np.float64)
    if cells.dtype.kind in "Mm":
        return np.full(len(cells), math.nan)
    values, places = distinct(cells)
    return np.array([number_or_word(cell, decimal, on) for cell in values])[places]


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


def numbers(block: Block, name: str, may_be_missing: bool = False, on: float = 1.0) -> Floats:
    cells = block.columns[name]
    values = floats(cells, block.decimal, on)
    wrong = ~np.isfinite(values)
    if may_be_missing:
        wrong[wrong] = [not is_missing(cell) for cell in cells[wrong].tolist()]
    block.blame(wrong, name, f"is not a finite number like 1234{block.decimal}5")
    return values


def flags(block: Block, name: str) -> Flags:
    values = floats(block.columns[name], block.decimal)
    block.blame((values != 0) & (values != 1), name, "is not 0, 1, true or false (log.columns can leave it out)")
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
