"""JSON Lines: one object to a line."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from pydantic_core import from_json

from rtpace.logs.formats.text import Passage, numbered_lines
from rtpace.logs.tables.block import MAX_WIDTH, Block
from rtpace.logs.tables.columns import Vocabulary


def json_blocks(passages: Iterator[Passage], vocabulary: Vocabulary) -> Iterator[Block]:
    names: tuple[str, ...] = ()
    for passage in passages:
        if rows := [(line, _object(text)) for line, text in numbered_lines([passage]) if not text.isspace()]:
            lines, objects = zip(*rows, strict=True)
            found = dict(_columns("", objects))
            names = tuple(dict.fromkeys([*names, *filter(vocabulary.knows, found)] if names else filter(None, found)))
            columns = {name: np.fromiter(found.get(name) or [None] * len(rows), object, len(rows)) for name in names}
            faults = {row: fault for row, fault in enumerate(objects) if isinstance(fault, str)}
            yield Block(names, columns, np.array(lines), faults=faults)


def _object(text: str) -> dict[str, Any] | str:
    """Or else what is wrong with the line."""
    try:
        return value if isinstance(value := from_json(text.rstrip()), dict) else ": it is not a JSON object"
    except ValueError as error:
        problem, _, column = str(error).partition(" at line 1 column ")
        return f", column {column or 1}: it is cut off, or not a JSON object ({problem})"


def _columns(name: str, cells: Any) -> Iterator[tuple[str, Any]]:
    """{"obs": [1, 2], "info": {"x": 3}} has the columns obs_0, obs_1 and info.x."""
    kinds = set(map(type, cells))
    if dict in kinds:
        objects = [cell if isinstance(cell, dict) else {} for cell in cells]
        for key in itertools.islice(dict.fromkeys(itertools.chain.from_iterable(objects)), 4 * MAX_WIDTH):
            yield from _columns(f"{name}.{key}" if name else key, [one.get(key) for one in objects])
    if list in kinds:
        parts = itertools.zip_longest(*(cell if isinstance(cell, list) else [] for cell in cells))
        for index, part in zip(range(MAX_WIDTH), parts, strict=False):
            yield from _columns(f"{name}_{index}", part)
    if kinds == {type(None)} or kinds - {dict, list, type(None)}:
        yield name, cells
