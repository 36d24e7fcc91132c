"""A run as a table, one row for each step."""

import csv
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from rtpace.core.arrays import Records
from rtpace.core.errors import InputError
from rtpace.io.run_folder import replacing

_BLOCK_ROWS = 16_384


def write_table(columns: Mapping[str, Records], path: Path) -> None:
    """NaN is written as an empty cell. Numbers keep all their digits."""
    if path.suffix.lower() != ".csv":
        raise InputError(f"cannot export to {path.name}: its extension must be .csv")
    with replacing(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        for start in range(0, len(columns["step"]), _BLOCK_ROWS):
            block = [column[start : start + _BLOCK_ROWS] for column in columns.values()]
            writer.writerows(zip(*(_cells(column) for column in block), strict=True))


def _cells(column: Records) -> list[object]:
    missing = np.isnan(column)
    cells: list[object] = (np.where(missing, None, column) if missing.any() else column).tolist()  # type: ignore[call-overload]
    return cells
