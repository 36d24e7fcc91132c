"""Where a run's files go."""

import contextlib
import itertools
import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rtpace.core.errors import InputError
from rtpace.host.whole_files import FileKind, check_replaceable, has_array, opens_with, write_bytes
from rtpace.journal.store.file import FOLDERS
from rtpace.journal.store.journal import FILE_NAME
from rtpace.journal.store.stretch import OPEN, stretch_name

SUMMARY_NAME = "summary.json"
METRIC_NAME = "metric.toml"
SAVED_POLICY_NAME = "last-snapshot.npz"
SAVED_POLICY_1_NAME = "last-snapshot.bin"

_FIRST_LOG = stretch_name(1, OPEN)  # all that is left of a run that was killed as it began

# One that a power cut left short, or as zeros, counts too.
JSON = FileKind("a file that rtpace wrote", opens_with(rb'\{\n "format": \d+,\n|\{[\n "format:\d]*\Z|\0+\Z'))
RUN_FILES = {
    SUMMARY_NAME: JSON,
    METRIC_NAME: FileKind(  # with any other table, it has become a configuration
        "a metric that rtpace chose", opens_with(rb"(?s)# Chosen from [\d,]+ samples(?!.*\n\[(?!learner]|metric]))")
    ),
    SAVED_POLICY_NAME: FileKind("a controller's saved policy", has_array("rtpace_policy")),
}
"""What a run may write beside its journal, unasked."""


def make_run_folder(out: str | Path | None, name: str) -> Path:
    """By default runs/NAME-DATE-TIME. A folder that holds a run is refused, as is one with a file in a run's way."""
    stem = f"{re.sub(r'[^A-Za-z0-9_]+', '-', name).strip('-')[:60]}-{time.strftime('%Y%m%d-%H%M%S')}"
    folder = Path("runs", stem) if out is None else Path(out)
    try:
        for attempt in itertools.count(2):
            try:
                folder.mkdir(parents=True, exist_ok=out is not None)
                break
            except FileExistsError:
                if out is not None or not folder.exists():
                    raise InputError(f"cannot write to {folder}: a file is in the way") from None
                folder = Path("runs", f"{stem}-{attempt}")
        for file, kind in RUN_FILES.items():
            check_replaceable(folder / file, kind)
        if any(os.path.lexists(folder / file) for file in (FILE_NAME, SUMMARY_NAME)):
            raise InputError(f"{folder} already holds a run: choose another --out")
        for taken in (folder / inner for inner in FOLDERS):
            if taken.is_file() or any(one.name != _FIRST_LOG for one in taken.glob("[!.]*")):
                raise InputError(f"a run writes to {taken}, which is in use: choose another --out")
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None
    return folder


@contextlib.contextmanager
def tentative_folder(out: Path | None, name: str) -> Iterator[Path]:
    """As `make_run_folder`, but a new folder goes again if nothing came of it."""
    existed, folder = out is not None and out.exists(), make_run_folder(out, name)
    try:
        yield folder
    finally:
        if not existed:
            with contextlib.suppress(OSError):
                folder.rmdir()


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """`content` starts with its "format"."""
    write_bytes(path, json.dumps(content, indent=1, allow_nan=False).encode() + b"\n", JSON)
