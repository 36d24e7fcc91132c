"""A text file, a gzip of one or stdin, as runs of whole lines."""

import contextlib
import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rtpace.core.errors import InputError
from rtpace.logs.tables.block import Ledger

STDIN = "-"
MAX_LINE_CHARACTERS = 2**20
_PASSAGE_CHARACTERS = 2**20
_READ_CHARACTERS = 2**13
_LINES_IN_QUOTES = 1000


class Passage(NamedTuple):
    first_line: int
    lines: list[str]
    has_quotes: bool
    is_open: bool
    """Its last line has no line break, so the writer may have been cut short."""


def passages(path: str | Path, ledger: Ledger) -> Iterator[Passage]:
    with contextlib.nullcontext(sys.stdin.buffer) if path == STDIN else open(path, "rb") as raw:
        buffered = io.BufferedReader(raw)  # type: ignore[type-var]
        packed = gzip.GzipFile(fileobj=buffered) if buffered.peek(1)[:1] == b"\x1f" else buffered
        # A stray byte in a column that is not used does no harm, and in one that is, it makes a bad row.
        file, line = io.TextIOWrapper(packed, "utf-8-sig", "replace"), 1
        damage = None
        while damage is None:
            text, damage = _read_lines(file)
            *lines, rest = text.split("\n")
            if len(rest) >= MAX_LINE_CHARACTERS:
                raise InputError(f"line {line + len(lines)} is over the limit of {MAX_LINE_CHARACTERS:,} characters")
            is_open = bool(rest) and damage is None
            if lines := [*lines, rest] if is_open else lines:
                yield Passage(line, lines, '"' in text, is_open)
            elif damage is None:
                return
            line += len(lines)
        ledger.rows += 1
        ledger.bad_row(line, f": the gzip is cut off or damaged from here ({damage})")


def _read_lines(file: io.TextIOWrapper) -> tuple[str, Exception | None]:
    """In small reads, since what a failed read had unpacked is lost."""
    parts: list[str] = []
    try:
        for _ in range(_PASSAGE_CHARACTERS // _READ_CHARACTERS):
            parts.append(file.read(_READ_CHARACTERS))
        quotes = sum(part.count('"') for part in parts)
        for _ in range(_LINES_IN_QUOTES):  # a quoted cell may hold line breaks
            parts.append(file.readline(MAX_LINE_CHARACTERS))
            quotes += parts[-1].count('"')
            if quotes % 2 == 0 or not parts[-1].endswith("\n"):
                break
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        return "".join(parts), error
    return "".join(parts), None
