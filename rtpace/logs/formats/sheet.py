"""Rows of cells as people lay them out: perhaps a title, a header and a row of units, and then the data."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from rtpace.config.schema.log import LogSection
from rtpace.core.errors import InputError
from rtpace.logs.formats.histories import history_of
from rtpace.logs.tables.block import Block, Ledger
from rtpace.logs.tables.cells import shape_of
from rtpace.logs.tables.columns import Vocabulary, listed, plain

HEAD_ROWS = 300
Row = tuple[int, list[str]]
"""Its line and its cells. It has none if its quotes do not match."""

_HEADER_ROWS = 4
_RUN_OF_DATA = 5
_OFTEN_LEFT_OUT = {"", "comment", "comments", "note", "notes", "remarks"}
_UNIT = re.compile(r"\s*([(\[°%-].*|deg.*|m?s|secs?|min|[CFKVW])\s*")
_FRACTION = re.compile(r"\s*[-+]?\d*([.,])\d+([eE][-+]?\d+)?\s*")
_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*")
_MAY_BE_CUT = "may be cut off, since the file ends without a line break (add one if the row is whole)"


def layout(head: list[Row], vocabulary: Vocabulary) -> tuple[int | None, int]:
    """The places of the header, if there is one, and of the first row of data."""
    values = [sum(shape_of(cell) is not None for cell in cells) for _, cells in head]
    usual = np.median(values[len(values) // 2 :])
    # A title's rows may hold many values too, but after a word.
    leads = [shape_of("".join(cells[:1])) is not None for _, cells in head]
    is_data = (2 * count > usual and (lead or not any(leads[-3:])) for count, lead in zip(values, leads, strict=True))
    marks = "".join(" x"[bool(one)] for one in is_data)
    body = f"{marks}x".find("x" * min(max(map(len, marks.split()), default=1), _RUN_OF_DATA))
    example = head[min(body, len(head) - 1)][1]

    def merit(place: int) -> tuple[int, ...]:
        """The first table's header has names that we know, or else stands just above the data and is about as wide."""
        cells = head[place][1]
        names = set(map(plain, cells)) - {""}
        known = sum(map(vocabulary.knows, names))
        stands = 0 < body - place <= _HEADER_ROWS and 2 * len(names) > max(sum(map(bool, example)), 4 * values[place])
        rank = 2 * HEAD_ROWS - f"{marks}x".find("x", place) if known > max(1, values[place]) else stands
        words = len(names) - sum(_UNIT.fullmatch(cell) is not None for cell in cells)
        return rank, known, len(cells) == len(example), words, place

    header = max(range(len(head)), key=merit)
    if not merit(header)[0]:
        return None, body if body < len(head) else 0
    return header, next((place for place in range(header + 1, len(head)) if values[place]), header + 1)


class Sheet:
    def __init__(
        self, head: list[Row], vocabulary: Vocabulary, settings: LogSection, ledger: Ledger, doubts_points: bool = False
    ) -> None:
        self.decimal: str | None = settings.decimal
        """None until a number shows it."""
        self.example: dict[str, str] = {}
        """The last whole row, but for its labels. Empty if the rows cannot be taken as they stand."""
        self._vocabulary, self._doubts_points = vocabulary, doubts_points
        place, start = layout(head, vocabulary)
        header = [] if place is None else [name.strip() for name in head[place][1]]
        self._history = history_of(header, settings)
        # Times in a format of the user's must stay text: 093000 would lose its zero.
        self._is_regular = not (self._history or "%" in (settings.time_format or ""))
        self._first_line = head[start][0] if start < len(head) else head[-1][0] + 1
        above, below = (head[:start], []) if place is None else (head[:place], head[place + 1 : start])
        if not all("".join(cells).startswith("#") for _, cells in above):
            ledger.note(f"The table starts on line {head[len(above)][0]}, and what stands above is taken for a title.")
        if below:
            ledger.note(f"The data start on line {self._first_line}, and what follows the header is taken for units.")
        names = self._history.names if self._history else self._fitted(header, head[start:])
        names = [name or f"column_{number}" for number, name in enumerate(names, 1)]
        # Namesakes get spaces, which make no difference to a name, so that each can be picked by its number.
        self.names = tuple(name + " " * names[:place].count(name) for place, name in enumerate(names))
        self._widths = {len(names)} if self._history else {len(names), max(len(names), len(header))}
        self._units = dict(zip(self.names, below[0][1], strict=False)) if below else {}

    def _fitted(self, header: list[str], rows: list[Row]) -> list[str]:
        """A name for each cell of the usual row. If the header has other columns, none of its names is sure."""
        widths = Counter(len(cells) for _, cells in rows if cells)
        width = max((len(header) or 1, *widths), key=widths.__getitem__)
        line, example = next((row for row in rows if len(row[1]) == width), (0, header))
        if header and set(map(plain, header[width:])) <= _OFTEN_LEFT_OUT and not any(example[len(header) :]):
            return [*header, *[""] * width][:width]
        if not self._vocabulary.has_numbers:
            cause = f"its header has {len(header)} names ({listed(header)})" if header else "it has no header row"
            raise InputError(
                f"{cause}, and line {line} has {width} cells ({listed(example)}). Name its columns by their numbers "
                f"from 1, as in --set log.columns.{(*self._vocabulary.signals, 'time')[0]}={min(width, 2)}"
            )
        return [""] * width

    def blocks(self, rows: list[Row], is_open: bool = False) -> Iterator[Block]:
        """One, unless no row holds data. `is_open` says that the last has no line break."""
        last_line, rows = rows[-1][0], [row for row in rows if row[0] >= self._first_line]
        if self._history:
            rows = [(line, change) for line, cells in rows for change in self._history.changes(line, cells)]
        # One that is as wide as the data may be a spreadsheet's #N/A, or the header after a restart.
        rows = [row for row in rows if len(row[1]) in self._widths or not "".join(row[1]).startswith("#")]
        if not rows:
            return
        names, grid = self.names, np.full((len(rows), len(self.names)), "", object)
        faults = {row: self._misfit(cells) for row, (_, cells) in enumerate(rows) if len(cells) not in self._widths}
        if whole := [row for row in range(len(rows)) if row not in faults]:
            grid[whole] = [rows[row][1][: len(names)] for row in whole]
            pairs = zip(names, grid[whole[-1]], strict=True) if self._is_regular else ()
            self.example = {name: "" if self._vocabulary.is_label(name) else cell for name, cell in pairs}
        self.decimal = self.decimal or self._find_decimal(rows)
        lines, columns = np.array([line for line, _ in rows]), dict(zip(names, grid.T, strict=True))
        block = Block(names, columns, lines, self.decimal or ".", faults, self._units)
        if is_open and self._vocabulary.knows(names[-1]) and (self._history or _looks_cut(grid[:, -1].tolist())):
            block.blame(lines == last_line, names[-1], _MAY_BE_CUT)
        yield block

    def _misfit(self, cells: list[str]) -> str:
        if not cells:
            return ": its quotes do not match, or a cell is too long"
        where = (
            f"column {self.names[len(cells)]!r}" if len(cells) < len(self.names) else f"after column {self.names[-1]!r}"
        )
        return f", {where}: the row has {len(cells)} cells, and the others have {len(self.names)}"

    def _find_decimal(self, rows: list[Row]) -> str | None:
        """The mark of most numbers that cannot be whole thousands."""
        found = ((line, number) for line, cells in rows for number in map(_FRACTION.fullmatch, cells) if number)
        sure, doubtful = Counter[str](), list[tuple[int, str]]()
        for line, number in itertools.takewhile(lambda _: sure.total() < HEAD_ROWS, found):
            if not _THOUSANDS.fullmatch(number[0]):
                sure[number[1]] += 1
            elif number[1] == "," or self._doubts_points:
                doubtful.append((line, number[0]))
            else:
                sure["."] += 0
        if doubtful and not sure.total():
            raise InputError(
                f"line {doubtful[0][0]}: {doubtful[0][1]!r} could be a fraction or thousands: "
                'set log.decimal to "." or "," for a fraction, or save the file without thousands separators'
            )
        return sure.most_common(1)[0][0] if sure else None


def _looks_cut(column: list[str]) -> bool:
    """The last cell is a number, with fewer decimals than others have or, if none has any, with fewer digits."""
    *others, last = (re.split("[.,]", cell.strip().lstrip("+-")) for cell in column)
    sizes = [(len(parts), len(parts[-1])) for parts in others]
    is_short = not sizes or (len(last), len(last[-1])) < max(sizes)
    return (
        is_short
        and bool(re.search(r"[\d.,]$", column[-1]))
        and not (last == ["0"] and max(sizes, default=(2,))[0] == 1)
    )
