"""What every format is read into, and the account of what became of each row."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtpace.core.arrays import Flags, Ints, Records
from rtpace.core.errors import InputError

BLOCK_ROWS = 16_384
BAD_ROW = "bad, and skipped"
NAMES_LISTED = 20
_BAD_ROWS_NAMED = 5
MAX_WIDTH = 1024

Cells = NDArray[Any]
"""One column: numbers, or objects where the file holds anything else."""


@dataclass
class Block:
    """Consecutive rows of a log."""

    names: tuple[str, ...]
    """All the log's columns, also those that nobody wants."""
    columns: dict[str, Cells]
    lines: Ints
    decimal: str = "."
    faults: dict[int, str] = field(default_factory=dict)
    """The first thing that is wrong with each bad row, worded to follow its line number."""
    units: dict[str, str] = field(default_factory=dict)
    """What stands below each name, in a row of units."""

    def blame(self, rows: Flags, column: str, problem: str) -> None:
        for row in np.flatnonzero(rows).tolist():
            if row not in self.faults:
                (cell,) = self.columns[column][row : row + 1].tolist()
                is_empty = cell is None or not str(cell).strip()
                self.faults[row] = f", column {column!r}: {'it is empty' if is_empty else f'{cell!r:.60} {problem}'}"


def array_block(arrays: Mapping[str, Cells], first_row: int, others: tuple[str, ...] = ()) -> Block:
    """`others` names the columns that were not read."""
    for name, array in arrays.items():
        if array[:1].size > MAX_WIDTH:
            raise InputError(f"{name!r} has {array[:1].size:,} numbers to a row, and the limit is {MAX_WIDTH:,}")
    columns = flat_columns({name: a.reshape(len(a), -1) if a.ndim > 2 else a for name, a in arrays.items()})
    rows = len(next(iter(columns.values()), [None]))
    return Block((*columns, *others), columns, np.arange(first_row, first_row + rows))


@dataclass
class Ledger:
    """Every row of one log is either used or dropped for a reason."""

    name: str
    skips_bad_rows: bool
    position: str = "row"
    """What `Block.lines` counts."""
    kind: str = ""
    columns: dict[str, str] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)
    """Columns or signals that are not used."""
    actions_are: str | None = None
    named_plants: dict[int, str] = field(default_factory=dict)
    """Those that have a name, in place of the number that a configuration knows them by."""
    rows: int = 0
    used: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    bad_rows: list[str] = field(default_factory=list)
    """The first few that were skipped."""
    notes: list[str] = field(default_factory=list)

    def account(self) -> dict[str, Any]:
        """As a summary holds it."""
        shown = ("name", "kind", "columns", "ignored", "actions_are", "rows", "used", "bad_rows", "notes")
        return {
            **{name: getattr(self, name) for name in shown},
            "plants": {str(number): name for number, name in self.named_plants.items()},
            "dropped": dict(self.dropped.most_common()),
        }

    def drop(self, reason: str, count: int = 1) -> None:
        if count:
            self.dropped[reason] += int(count)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def bad_row(self, line: int, fault: str) -> None:
        text = f"{self.position} {line}{fault}"
        if not self.skips_bad_rows:
            raise BadRowError(f"{self.name}, {text}. Mend it, or skip such rows with --set log.skip_bad_rows=true")
        self.drop(BAD_ROW)
        if len(self.bad_rows) < _BAD_ROWS_NAMED:
            self.bad_rows.append(text)

    def good_rows(self, block: Block) -> Flags:
        """Count a block whose cells have all been checked."""
        self.rows += len(block.lines)
        good = np.ones(len(block.lines), bool)
        for row in sorted(block.faults):
            self.bad_row(block.lines[row], block.faults[row])
            good[row] = False
        return good


class BadRowError(InputError):
    """Its message names the log already."""


def flat_columns(table: Mapping[str, Records]) -> dict[str, Records]:
    """An array with several numbers to a row becomes the columns NAME_0, NAME_1 and so on."""
    columns: dict[str, Records] = {}
    for name, array in table.items():
        columns |= {name: array} if array.ndim == 1 else {f"{name}_{n}": part for n, part in enumerate(array.T)}
    return columns
