"""`rtpace report`: from run folders to one HTML file."""

import os
from collections.abc import Sequence
from pathlib import Path

from rtpace.core.errors import InputError
from rtpace.host.whole_files import FileKind, opens_with, replacing
from rtpace.journal.store.file import journal_path
from rtpace.journal.store.journal import Journal
from rtpace.journal.streaming.span import Span, When
from rtpace.report.page.html import MAX_RUNS, content, page
from rtpace.report.page.view import RunView
from rtpace.report.reading import ViewReader, view_of_span

FILE_NAME = "report.html"

_OPENING = r'<!doctype html>\n<html lang="en">\n<head>\n(<(meta|link) .*>\n){4,}<title>[^<]* · rtpace</title>\n<style>'
_REPORT = FileKind("an rtpace report", opens_with(_OPENING.encode()))


def write_report(
    run: str | Path | Sequence[str | Path],
    file: str | Path | None = None,
    *,
    since: When | None = None,
    until: When | None = None,
) -> Path:
    """Write the report of one run, or one that compares several, and return its path.

    `since` and `until` are as `--from` and `--to`, or seconds, or a `datetime`.
    """
    runs = [Path(run)] if isinstance(run, str | Path) else [Path(one) for one in run]
    if not 1 <= len(runs) <= MAX_RUNS:
        raise InputError(f"a report takes 1 to {MAX_RUNS} runs, not {len(runs)}: `rtpace study` compares more")
    folders = [journal_path(one).parent for one in runs]
    path = Path(file) if file else folders[0] / (FILE_NAME if len(runs) == 1 else "comparison.html")
    if path.suffix.lower() not in (".html", ".htm"):  # which also keeps it off the run's own files
        raise InputError(f"a report is written as .html, and {path} does not end in that")
    with (
        replacing(path, _REPORT) as scratch,
        scratch.open("w", encoding="utf-8", errors="replace", newline="") as output,
    ):
        views = [read_view(one, name, since, until) for one, name in zip(runs, _names(folders), strict=True)]
        output.write(page(content(views)))
    return path


def _names(folders: list[Path]) -> list[str]:
    """As much of each path as tells them apart."""
    resolved = [folder.resolve() for folder in folders]
    if len({folder.name for folder in resolved}) == len(set(resolved)):
        return [folder.name for folder in resolved]
    return [str(folder.relative_to(os.path.commonpath([one.parent for one in resolved]))) for folder in resolved]


def read_view(run: Path, name: str, since: When | None = None, until: When | None = None) -> RunView:
    with Journal(run) as journal, journal.still():
        if span := Span.of(journal, since, until):
            return view_of_span(journal, name, span)
        return ViewReader(journal, name).finish(journal, saves=True)
