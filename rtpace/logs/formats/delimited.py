"""CSV and TSV, as people and spreadsheets save them."""

import contextlib
import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from rtpace.core.errors import InputError
from rtpace.logs.formats import home_assistant
from rtpace.logs.formats.text import Passage
from rtpace.logs.tables.block import Block, Ledger, dated_columns
from rtpace.logs.tables.columns import Vocabulary, plain

DELIMITERS = ",;\t|"
HEADER_WITHIN_LINES = 100

_HEADER_LINES = 20
_FRACTION = re.compile(r"\s*[-+]?\d*([.,])\d+([eE][-+]?\d+)?\s*")
_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*")
_MAY_BE_CUT = "may be cut off, since the file ends without a line break (add one if the row is whole)"
_INFLUX_ANNOTATIONS = ("#datatype", "#group", "#default")
_INFLUX_HEADER = ["", "result", "table"]
_OTHER_MARK = str.maketrans(",.", ".,")

_Row = tuple[int, list[str], str | None]
"""Its line, its cells, and what is wrong with its shape."""


def delimited_blocks(
    passages: Iterator[Passage], vocabulary: Vocabulary, decimal: str | None, ledger: Ledger
) -> Iterator[Block]:
    first = next(passages)
    taken, delimiter, header = _find_header(first.lines, vocabulary)
    if any(line.strip() and not line.startswith("#") for line in first.lines[: taken - 1]):
        ledger.note(f"The header is on line {taken}, and what stands above it is taken for a title.")
    table = _Table(delimiter, header, vocabulary, decimal)
    rest = first._replace(first_line=first.first_line + taken, lines=first.lines[taken:])
    for passage in itertools.chain([rest], passages):
        if block := table.read_plain(passage):
            yield block
        else:
            yield from table.read(passage)


def _find_header(lines: list[str], vocabulary: Vocabulary) -> tuple[int, str, list[str]]:
    """The first row that will do as a header, or else the one that comes nearest. Returns where it ends."""
    candidates: list[tuple[int, str, list[str]]] = []
    for start, delimiter in itertools.product(range(min(len(lines), HEADER_WITHIN_LINES)), DELIMITERS):
        reader = _reader((f"{line}\n" for line in lines[start : start + _HEADER_LINES]), delimiter)
        with contextlib.suppress(csv.Error):
            cells = next(reader)
            candidates.append((start + reader.line_num, delimiter, cells))
            if len(cells) > 1 and vocabulary.is_header(cells):
                return candidates[-1]

    def merit(candidate: tuple[int, str, list[str]]) -> tuple[int, int]:
        known = len({plain(cell) for cell in candidate[2] if vocabulary.kind(cell)})
        return known, 0 if known else len(candidate[2])

    best = max(candidates, key=merit) if candidates else (0, ",", [])
    if "\0" in "".join(best[2] if merit(best)[0] else lines[:HEADER_WITHIN_LINES]):
        raise InputError("it is not UTF-8 text: save it as CSV in UTF-8, or end its name in .parquet or .npz")
    if len(best[2]) < 2:
        raise InputError(
            f"its first {HEADER_WITHIN_LINES} lines hold no header of names between commas, semicolons or tabs"
        )
    return best


def _reader(lines: Iterable[str], delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)


class _Table:
    def __init__(self, delimiter: str, header: list[str], vocabulary: Vocabulary, decimal: str | None) -> None:
        self._delimiter = delimiter
        self._vocabulary = vocabulary
        self._decimal = decimal
        self._is_influx = header[:3] == _INFLUX_HEADER
        self._attributes = home_assistant.Attributes(header) if home_assistant.has_attributes(header) else None
        self._set_header(list(home_assistant.COLUMNS) if self._attributes else header)

    def _set_header(self, header: list[str]) -> None:
        self._names = tuple(name.strip() or f"column_{place}" for place, name in enumerate(header, 1))
        self._kinds = [self._vocabulary.kind(name) for name in self._names]
        self._plain_dtype: np.dtype[np.void] | None = None

    def read_plain(self, passage: Passage) -> Block | None:
        """Three times as fast as `read`, for lines that have nothing unusual. None if they have."""
        if self._plain_dtype is None or passage.has_quotes or passage.is_open or not passage.lines[0]:
            return None
        has_commas = self._decimal == ","
        # Swapped, not replaced, so that a number with the wrong mark still fails.
        lines = "\n".join(passage.lines).translate(_OTHER_MARK).split("\n") if has_commas else passage.lines
        try:
            table = np.loadtxt(lines, self._plain_dtype, None, self._delimiter, ndmin=1)
        except ValueError:
            return None
        if len(table) != len(passage.lines):
            return None
        columns = {name: table[f"f{place}"] for place, name in enumerate(self._names) if self._kinds[place]}
        for cells in columns.values():
            if has_commas and cells.dtype == object:
                cells[:] = "\n".join(cells.tolist()).translate(_OTHER_MARK).split("\n")
        return Block(self._names, columns, passage.first_line + np.arange(len(table)), self._decimal or ".")

    def read(self, passage: Passage) -> Iterator[Block]:
        rows: list[_Row] = []
        for row in self._split(passage):
            cells = row[1]
            if self._is_influx and cells[:3] == _INFLUX_HEADER:  # each of its tables may have other columns
                if rows:
                    yield self._block(rows)
                rows = []
                self._set_header(cells)
            elif self._is_influx and cells[:2] == ["", "error"]:
                raise InputError(f"line {row[0]}: InfluxDB ended this export with an error")
            elif self._attributes:
                rows += [(row[0], change, row[2]) for change in self._attributes.changes(cells)]
            elif not (self._is_influx and cells and cells[0] in _INFLUX_ANNOTATIONS):
                rows.append(row)
        if rows:
            block = self._block(rows)
            if passage.is_open and self._kinds[-1] in ("number", "label"):
                is_last = block.lines == passage.first_line + len(passage.lines) - 1
                if self._attributes or _looks_cut(block.columns[self._names[-1]].tolist()):
                    block.blame(is_last, self._names[-1], _MAY_BE_CUT)
            yield block

    def _split(self, passage: Passage) -> Iterator[_Row]:
        lines, done = passage.lines, 0
        while done < len(lines):
            start = done
            reader = _reader((f"{lines[place]}\n" for place in range(start, len(lines))), self._delimiter)
            try:
                for cells in reader:
                    if "".join(cells).strip():
                        yield passage.first_line + done, cells, None
                    done = start + reader.line_num
            except csv.Error as error:
                yield passage.first_line + done, [], f": its quotes do not match, or a cell is too long ({error})"
                done += 1

    def _block(self, rows: list[_Row]) -> Block:
        names, faults, table = self._names, {}, []
        for row, (_, cells, fault) in enumerate(rows):
            if fault or len(cells) != len(names):
                where = f"column {names[len(cells)]!r}" if len(cells) < len(names) else f"after column {names[-1]!r}"
                faults[row] = fault or f", {where}: the row has {len(cells)} cells, and the header has {len(names)}"
                cells = [""] * len(names)
            table.append(cells)
        lines = np.array([row[0] for row in rows])
        grid = np.array(table, object)
        columns = {name: grid[:, place] for place, name in enumerate(names) if self._kinds[place]}
        self._decimal = self._decimal or self._find_decimal(columns.items(), lines.tolist())
        # Between commas, a number without quotes can only have a point.
        knows_mark = self._decimal != "," if self._delimiter == "," else self._decimal is not None
        self._plain_dtype = None
        if knows_mark and not (self._is_influx or self._attributes):
            self._plain_dtype = np.dtype(",".join(map(_plain_type, self._kinds, table[-1])))
        example = next((cells for row, cells in enumerate(table) if row not in faults), table[0])
        return Block(
            names, columns, lines, self._decimal or ".", faults, dated_columns(zip(names, example, strict=True))
        )

    def _find_decimal(self, columns: Iterable[tuple[str, Iterable[str]]], lines: list[int]) -> str | None:
        """The mark of the numbers that cannot be whole thousands. None if no number has a mark yet."""
        votes: Counter[str] = Counter()
        doubtful = None
        for name, cells in columns:
            for line, cell in zip(lines, cells, strict=True):
                if number := _FRACTION.fullmatch(cell):
                    if not _THOUSANDS.fullmatch(cell):
                        votes[number[1]] += 1
                    elif number[1] == "," or self._delimiter == ";":
                        doubtful = doubtful or f"line {line}, column {name!r}: {cell!r}"
                    else:
                        votes["."] += 0
        if doubtful and not votes.total():
            raise InputError(
                f'{doubtful} could be a fraction or thousands: set log.decimal to "." or "," for a fraction, '
                "or save the file without thousands separators"
            )
        return votes.most_common(1)[0][0] if votes else None


def _looks_cut(column: list[str]) -> bool:
    """The last cell is a number, and nothing shows that it is as long as the column's numbers get."""
    *lengths, last = (len(cell.strip().lstrip("+-")) for cell in column)
    return bool(re.search(r"[\d.,]$", column[-1])) and last < max(lengths, default=last + 1)


def _plain_type(kind: str | None, example: str) -> str:
    if kind in ("number", "flag"):
        with contextlib.suppress(ValueError):
            float(example.replace(",", "."))
            return "f8"
    return "O" if kind else "U1"
