"""A spreadsheet's workbook."""

import itertools
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

from rtpace.config.schema.log import LogSection
from rtpace.core.errors import InputError
from rtpace.logs.formats.sheet import HEAD_ROWS, Row, Sheet
from rtpace.logs.tables.block import BLOCK_ROWS, Block, Ledger
from rtpace.logs.tables.columns import Vocabulary

MAX_WORKBOOK_BYTES = 100_000_000


def workbook_blocks(path: Path, vocabulary: Vocabulary, settings: LogSection, ledger: Ledger) -> Iterator[Block]:
    """Of the sheet with the most names that we know, or else the longest."""
    from python_calamine import CalamineError, CalamineWorkbook

    def merit(page: Any) -> tuple[int, int]:
        head = itertools.islice(_rows(page), HEAD_ROWS)
        return max((sum(map(vocabulary.knows, cells)) for _, cells in head), default=0), page.height

    if path.stat().st_size > MAX_WORKBOOK_BYTES:
        raise InputError(f"a workbook is read whole, and may have {MAX_WORKBOOK_BYTES:,} bytes: save it as CSV")
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            pages = (book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names)
            page = max((page for page in pages if page.height), key=merit, default=None)
    except CalamineError as error:
        raise InputError(f"it is cut off, or not a workbook ({error})") from None
    if page is None:
        raise InputError("it is empty")
    if len(book.sheet_names) > 1:
        ledger.note(f"Of its {len(book.sheet_names)} sheets, only {page.name!r} is read.")
    rows, sheet = _rows(page), None
    while batch := list(itertools.islice(rows, BLOCK_ROWS)):
        sheet = sheet or Sheet(batch[:HEAD_ROWS], vocabulary, settings, ledger)
        yield from sheet.blocks(batch)


def _rows(page: Any) -> Iterator[Row]:
    return ((line, cells) for line, row in enumerate(page.iter_rows(), 1) if any(cells := list(map(_text, row))))


def _text(cell: Any) -> str:
    cell = cell.total_seconds() if isinstance(cell, timedelta) else cell
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
