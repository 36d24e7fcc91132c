"""JSON Lines: one object to a line."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from rtpace.io.readers.block import Block
from rtpace.io.readers.columns import Vocabulary
from rtpace.io.readers.text import Passage


def json_blocks(passages: Iterator[Passage], vocabulary: Vocabulary) -> Iterator[Block]:
    wanted: dict[str, None] = {}
    for passage in passages:
        rows: list[dict[str, Any]] = []
        lines, faults = [], {}
        names: dict[str, Any] = dict(wanted)
        for line, text in enumerate(passage.lines, passage.first_line):
            if not text.strip():
                continue
            row: dict[str, Any] = {}
            try:
                if isinstance(value := json.loads(text), dict):
                    _flatten(value, "", row)
                else:
                    faults[len(rows)] = ": it is not a JSON object"
            except json.JSONDecodeError as error:
                faults[len(rows)] = f", column {error.colno}: it is cut off, or not a JSON object ({error.msg})"
            except (RecursionError, ValueError):
                faults[len(rows)] = ": it is nested too deeply, or holds a number that is too long"
            names |= row
            rows.append(row)
            lines.append(line)
        wanted = dict.fromkeys(name for name in names if vocabulary.kind(name))
        columns = {name: np.array([row.get(name) for row in rows], object) for name in wanted}
        if rows:
            yield Block(tuple(names), columns, np.array(lines), faults=faults)


def _flatten(value: dict[str, Any], prefix: str, row: dict[str, Any]) -> None:
    """{"obs": [1, 2], "info": {"x": 3}} has the columns obs_0, obs_1 and info.x."""
    for key, part in value.items():
        if isinstance(part, dict):
            _flatten(part, f"{prefix}{key}.", row)
        elif isinstance(part, list):
            _flatten({f"_{index}": item for index, item in enumerate(part)}, prefix + key, row)
        else:
            row[prefix + key] = part
