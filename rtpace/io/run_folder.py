"""Where a run's files go, and writing a file so that it is whole or absent."""

import contextlib
import itertools
import json
import os
import re
import secrets
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rtpace.core.errors import InputError
from rtpace.io.journal import FILE_NAME

SUMMARY_NAME = "summary.json"


def make_run_folder(out: str | Path | None, name: str) -> Path:
    """By default runs/NAME-DATE-TIME. A folder that holds a run is refused."""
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
        if any((folder / file).exists() for file in (FILE_NAME, SUMMARY_NAME)):
            raise InputError(f"{folder} already holds a run: choose another --out")
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None
    return folder


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path, which takes the place of `path` only if the block succeeds."""
    scratch = path.with_name(f".{secrets.token_hex(4)}-{path.name}")
    try:
        yield scratch
        os.replace(scratch, path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


def write_json(path: Path, content: Any) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(content, indent=1, allow_nan=False) + "\n", "utf-8")
