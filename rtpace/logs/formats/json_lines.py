"""JSON Lines: one object to a line."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from pydantic_core import from_json

from rtpace.logs.formats.text import Passage
from rtpace.logs.tables.block import MAX_WIDTH, Block, dated_columns
from rtpace.logs.tables.columns import Vocabulary


def json_blocks(passages: Iterator[Passage], vocabulary: Vocabulary) -> Iterator[Block]:
    wanted: list[str] = []
    for passage in passages:
        rows, lines, faults = _objects(passage)
        if not rows:
            continue
        found = dict(_columns(rows, "", vocabulary))
        wanted = [name for name in dict.fromkeys([*wanted, *found]) if vocabulary.kind(name)]
        columns = {name: np.fromiter(found.get(name) or [None] * len(rows), object, len(rows)) for name in wanted}
        example = dict(_cells(next(filter(None, rows), {}), ""))
        names = tuple(dict.fromkeys([*wanted, *example, *found]))
        yield Block(names, columns, np.array(lines), faults=faults, dated=dated_columns(example.items()))


def _objects(passage: Passage) -> tuple[list[dict[str, Any]], list[int], dict[int, str]]:
    """With their lines. A line that holds no object gives an empty one, and a fault."""
    rows: list[dict[str, Any]] = []
    lines, faults = [], {}
    for line, text in enumerate(passage.lines, passage.first_line):
        if not text or text.isspace():
            continue
        row = {}
        try:
            if isinstance(value := from_json(text), dict):
                row = value
            else:
                faults[len(rows)] = ": it is not a JSON object"
        except ValueError as error:
            problem, _, column = str(error).partition(" at line 1 column ")
            faults[len(rows)] = f", column {column or 1}: it is cut off, or not a JSON object ({problem})"
        rows.append(row)
        lines.append(line)
    return rows, lines, faults


def _columns(rows: list[dict[str, Any]], prefix: str, vocabulary: Vocabulary) -> Iterator[tuple[str, list[Any]]]:
    """{"obs": [1, 2], "info": {"x": 3}} has the columns obs_0, obs_1 and info.x. One of no use comes empty."""
    for key in dict.fromkeys(itertools.chain.from_iterable(rows)):
        name = prefix + key
        if _is_wanted(name, vocabulary):
            yield from _parts(name, [row.get(key) for row in rows], vocabulary)
        elif not isinstance(rows[0].get(key), dict | list):
            yield name, []


def _parts(name: str, cells: list[Any], vocabulary: Vocabulary) -> Iterator[tuple[str, list[Any]]]:
    kinds = set(map(type, cells))
    if dict in kinds:
        yield from _columns([cell if isinstance(cell, dict) else {} for cell in cells], f"{name}.", vocabulary)
    if list in kinds:
        lists = cells if kinds == {list} else [cell if isinstance(cell, list) else [] for cell in cells]
        for index, part in zip(range(MAX_WIDTH), itertools.zip_longest(*lists), strict=False):
            is_wanted = _is_wanted(f"{name}_{index}", vocabulary)
            yield from _parts(f"{name}_{index}", list(part), vocabulary) if is_wanted else [(f"{name}_{index}", [])]
    if kinds == {type(None)} or kinds - {dict, list, type(None)}:
        yield name, cells


def _is_wanted(name: str, vocabulary: Vocabulary) -> bool:
    return vocabulary.wants_array(name) or vocabulary.wants_parts(f"{name}.")


def _cells(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """All of one row, by the names of its columns."""
    if isinstance(value, dict):
        for key, part in value.items():
            yield from _cells(part, f"{name}.{key}" if name else key)
    elif isinstance(value, list):
        for index, part in enumerate(value):
            yield from _cells(part, f"{name}_{index}")
    else:
        yield name, value
