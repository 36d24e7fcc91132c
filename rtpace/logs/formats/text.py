"""A text file, a gzip of one or stdin, as runs of whole lines."""

import contextlib
import gzip
import io
import sys
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rtpace.core.errors import InputError
from rtpace.logs.tables.block import Ledger

STDIN = "-"
MAX_LINE_CHARACTERS = 2**20
_PASSAGE_CHARACTERS = 2**19
_READ_CHARACTERS = 2**13
_LINES_IN_QUOTES = 1000
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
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
    with contextlib.nullcontext(sys.stdin.buffer) if path == STDIN else open(path, "rb") as raw:
        buffered, line = io.BufferedReader(raw), 1  # type: ignore[type-var]
        try:
            for text in _texts(gzip.GzipFile(fileobj=buffered) if buffered.peek(1)[:1] == b"\x1f" else buffered):
                breaks = text.count("\n")
                if len(text) - text.rfind("\n") > MAX_LINE_CHARACTERS:
                    raise InputError(f"line {line + breaks} is over the limit of {MAX_LINE_CHARACTERS:,} characters")
                yield Passage(line, text.removeprefix("\ufeff"))
                line += breaks
        except _DAMAGE as damage:
            ledger.rows += 1
            ledger.bad_row(line, f": the gzip is cut off or damaged from here ({damage})")


def _texts(binary: Any) -> Iterator[str]:
    from charset_normalizer import from_bytes

    opening = binary.peek(_READ_CHARACTERS).rstrip(bytes(range(128, 256)))  # to end on a whole character
    encoding = getattr(from_bytes(opening, threshold=1, cp_isolation=_ENCODINGS).best(), "encoding", "utf_8")
    # A stray byte in a column that is not used does no harm, and in one that is, it makes a bad row.
    file = io.TextIOWrapper(binary, encoding, "replace")
    while first := file.read(1):
        parts = [first]
        try:
            # In small reads, since what a failed read had unpacked is lost.
            for _ in range(_PASSAGE_CHARACTERS // _READ_CHARACTERS):
                parts.append(file.read(_READ_CHARACTERS))
            quotes = sum(part.count('"') for part in parts if '"' in part)
            for _ in range(_LINES_IN_QUOTES):  # a quoted cell may hold line breaks
                parts.append(file.readline(MAX_LINE_CHARACTERS))
                quotes += parts[-1].count('"')
                if quotes % 2 == 0 or not parts[-1].endswith("\n"):
                    break
        except _DAMAGE:
            if whole := "".join(parts).rpartition("\n")[0]:
                yield f"{whole}\n"
            raise
        yield "".join(parts)
