"""CSV and its kin. Arrow parses a passage of regular rows. The first one, and any with a flaw, is taken row by row."""

import csv
import itertools
import re
from collections.abc import Iterator

import numpy as np

from rtpace.config.schema.log import LogSection
from rtpace.core.errors import InputError
from rtpace.logs.formats.sheet import HEAD_ROWS, Row, Sheet
from rtpace.logs.formats.text import Passage
from rtpace.logs.tables.block import Block, Ledger
from rtpace.logs.tables.cells import shape_of
from rtpace.logs.tables.columns import Vocabulary

_DELIMITERS = {"\t": 1.0, ";": 1.0, "|": 1.0, ",": 1.0, " ": 0.5}
"""With their weights. Spaces also stand beside other delimiters, and inside cells."""
_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d{1,9})?(Z|[+-]\d\d:\d\d)?")
_INSIDE_A_NAME = re.compile(r" (?:(?<=\w )(?=[(\[])|(?<=^# ))", re.MULTILINE)


def delimited_blocks(
    passages: Iterator[Passage], vocabulary: Vocabulary, settings: LogSection, ledger: Ledger
) -> Iterator[Block]:
    first = next(passages)
    head = first.lines[:HEAD_ROWS]
    if sum("\0" in line for line in head) > len(head) / 4:
        raise InputError("it is not text: save it as CSV, or end its name in .xlsx, .parquet or .npz")
    delimiter, sheet = max(_DELIMITERS, key=lambda delimiter: _merit(head, delimiter)), None
    for passage in itertools.chain([first], passages):
        if delimiter == " ":
            spaced = "\n".join(" ".join(line.split()) for line in passage.text.split("\n"))
            passage = passage._replace(text=_INSIDE_A_NAME.sub("", spaced))
        if sheet and (block := _regular(passage, delimiter, sheet)):
            yield block
        elif rows := list(_rows(passage, delimiter)):
            sheet = sheet or Sheet(rows[:HEAD_ROWS], vocabulary, settings, ledger, doubts_points=delimiter == ";")
            yield from sheet.blocks(rows, is_open=not passage.text.endswith("\n"))


def _merit(lines: list[str], delimiter: str) -> tuple[float, float]:
    """How much of the text it cuts into numbers and times. Failing that, how many cells it makes."""
    cells = [cell.strip(' "\t\n') for line in lines if delimiter in line for cell in line.split(delimiter)]
    weight = _DELIMITERS[delimiter]
    return weight * sum(len(cell) for cell in cells if shape_of(cell)), weight * len(cells)


def _rows(passage: Passage, delimiter: str) -> Iterator[Row]:
    lines, done = passage.lines, 0
    while (start := done) < len(lines):
        reader = csv.reader(
            itertools.islice(lines, start, None), delimiter=delimiter, skipinitialspace=True, strict=True
        )
        try:
            for cells in reader:
                if "".join(cells).strip():
                    yield passage.first_line + done, cells
                done = start + reader.line_num
        except csv.Error:
            yield passage.first_line + done, []
            done += 1


def _regular(passage: Passage, delimiter: str, sheet: Sheet) -> Block | None:
    """None unless each line is one whole row, with numbers and ISO times where the rows before had them."""
    import pyarrow
    from pyarrow import csv as arrow

    text, inside = passage.text, f'[^{delimiter}\n"]'
    if not (sheet.example and text.endswith("\n")) or ('"' in text and re.search(f'"(?<={inside}"){inside}', text)):
        return None  # Arrow would read "2"5 as 25
    number = pyarrow.float64() if sheet.decimal else pyarrow.int64()
    types = {name: number if shape_of(cell) == "number" else pyarrow.string() for name, cell in sheet.example.items()}
    for name, cell in sheet.example.items():
        if (iso := _ISO.fullmatch(cell)) and f" {cell[:4]}-" not in text[:1000]:  # Arrow takes no space before one
            types[name] = pyarrow.timestamp("ns", iso[1] and "UTC")
    try:
        table = arrow.read_csv(
            pyarrow.py_buffer(text.encode()),
            arrow.ReadOptions(column_names=sheet.names, use_threads=False, block_size=4 * len(text)),
            arrow.ParseOptions(delimiter=delimiter),
            arrow.ConvertOptions(column_types=types, null_values=[""], decimal_point=sheet.decimal or "."),
            pyarrow.system_memory_pool(),
        )
    except pyarrow.ArrowInvalid:
        return None
    columns = {name: table[name].to_numpy() for name in sheet.names}
    leading = columns[sheet.names[0]]
    if len(leading) != text.count("\n") or (leading == "" if leading.dtype == object else np.isnan(leading)).any():
        return None  # there may be empty rows
    return Block(sheet.names, columns, passage.first_line + np.arange(len(leading)), sheet.decimal or ".")
