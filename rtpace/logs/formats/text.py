"""A text file, a gzip of one or stdin, as runs of whole lines."""

import contextlib
import gzip
import io
import sys
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

from rtpace.core.errors import InputError
from rtpace.logs.tables.block import Ledger

STDIN = "-"
MAX_LINE_CHARACTERS = 2**20
_PASSAGE_CHARACTERS = 2**18
_READ_CHARACTERS = 2**13
_LINES_IN_QUOTES = 1000
_ENCODINGS = ["utf-8", "windows-1252"]
"""In this order, unless a byte-order mark names another."""
_DAMAGE = (EOFError, gzip.BadGzipFile, zlib.error)


class Passage(NamedTuple):
    first_line: int
    text: str
    """If it ends with no line break, the writer may have been cut short."""

    @property
    def lines(self) -> list[str]:
        return io.StringIO(self.text).readlines()


def numbered_lines(text: Iterable[Passage]) -> Iterator[tuple[int, str]]:
    for passage in text:
        yield from enumerate(passage.lines, passage.first_line)


def passages(path: str | Path, ledger: Ledger) -> Iterator[Passage]:
    from bs4.dammit import UnicodeDammit

    line = 1
    with contextlib.nullcontext(sys.stdin.buffer) if path == STDIN else open(path, "rb") as raw:
        buffered = io.BufferedReader(raw, 2**16)  # type: ignore[type-var]
        binary = gzip.GzipFile(fileobj=buffered) if buffered.peek(1)[:1] == b"\x1f" else buffered
        try:
            opening = binary.peek(2**16).rstrip(bytes(range(128, 256))) or b" "  # to end on a whole character
            encoding = UnicodeDammit(opening, user_encodings=_ENCODINGS).original_encoding
            # A stray byte in a column that is not used does no harm, and in one that is, it makes a bad row.
            with io.TextIOWrapper(binary, encoding, "replace") as file:
                for text in _whole_lines(file):
                    breaks = text.count("\n")
                    if len(text) - text.rfind("\n") > MAX_LINE_CHARACTERS:
                        raise InputError(
                            f"line {line + breaks} is over the limit of {MAX_LINE_CHARACTERS:,} characters"
                        )
                    yield Passage(line, text.removeprefix("\ufeff"))
                    line += breaks
        except _DAMAGE as damage:
            ledger.rows += 1
            ledger.bad_row(line, f": the gzip is cut off or damaged from here ({damage})")


def _whole_lines(file: TextIO) -> Iterator[str]:
    while text := file.read(1):
        try:
            # In small reads, since what a failed read had unpacked is lost.
            for _ in range(_PASSAGE_CHARACTERS // _READ_CHARACTERS):
                text += file.read(_READ_CHARACTERS)
            quotes = text.count('"') if '"' in text else 0
            for _ in range(_LINES_IN_QUOTES):  # a quoted cell may hold line breaks
                text += (more := file.readline(MAX_LINE_CHARACTERS))
                quotes += more.count('"')
                if quotes % 2 == 0 or not more.endswith("\n"):
                    break
        except _DAMAGE:
            if "\n" in text:
                yield text[: text.rindex("\n") + 1]
            raise
        yield text
