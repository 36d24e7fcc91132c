"""A study's folder: one file for each finished run, which is what lets it resume, and the tables."""

import contextlib
import csv
import fcntl
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rtpace.core.errors import InputError
from rtpace.core.settings import PAPERS_ALGORITHM
from rtpace.host.faults import log
from rtpace.host.whole_files import FileKind, check_replaceable, opens_with, replacing, write_bytes
from rtpace.journal.run_folder import JSON, RUN_FILES, write_json
from rtpace.journal.store.file import FILE_NAME, FOLDERS, remove_journal

FORMAT = 1
VERSION_PART = "rtpace version"
"""The one part of a study's identity that may change in its folder."""
ALGORITHM_PART = "default algorithm"
"""Of the arms that name none."""

_MANIFEST = "manifest.json"
_REFERENCE = "reference.json"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_TABLE = FileKind(
    "a study's table", opens_with(rb"(.*,)?(delay_model,(seeds|seed,name),|plant,\w+,\w+_low,\w+_high,)[\w,]+\n")
)
_PAGE = FileKind("a study's page", opens_with(r"<!doctype html>\n(<.*>\n)+<title>[^<]* study · rtpace<".encode()))
_is_old_picture = opens_with(rb"(?s)\x89PNG.{33}tEXtSoftware\0Matplotlib.{1,80}pHYs\0\0\x0cN")
"""The study.png of 0.1.0, which left no mark of its own but 80 dots to the inch."""
_OUTPUTS = {"study.json": JSON, "study.csv": _TABLE, "runs.csv": _TABLE, "plants.csv": _TABLE, "study.html": _PAGE}


@dataclass(frozen=True)
class Finished:
    name: str
    result: dict[str, Any]
    run_files: dict[str, bytes]
    """The run folder's content, if it is to be kept."""


def default_path(plant: str, identity: str) -> Path:
    """The same for the same study, so that repeating a command resumes it."""
    return Path("studies", f"{re.sub(r'[^A-Za-z0-9_]+', '-', plant).strip('-')[:60]}-{identity}")


class StudyFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.scratch = path / ".running"

    @contextlib.contextmanager
    def claim(self, identity: Mapping[str, str], dependencies: Mapping[str, str]) -> Iterator[None]:
        """Make the folder, or check that it holds this very study. No other process may use it meanwhile."""
        with contextlib.ExitStack() as stack:
            with self._writing():
                self.path.mkdir(parents=True, exist_ok=True)
                lock = os.open(self.path, os.O_RDONLY)
                stack.callback(os.close, lock)
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise InputError(f"another study is running in {self.path}") from None
                self._check_manifest(identity, dependencies)
                for file, kind in _OUTPUTS.items():
                    check_replaceable(self.path / file, kind)
                shutil.rmtree(self.scratch, ignore_errors=True)
                self.scratch.mkdir()
                (self.path / "results").mkdir(exist_ok=True)
            stack.callback(self._tidy)
            yield

    def _check_manifest(self, identity: Mapping[str, str], dependencies: Mapping[str, str]) -> None:
        if not (self.path / _MANIFEST).exists():
            if any(path == self.scratch or not path.name.startswith(".") for path in self.path.iterdir()):
                raise InputError(f"{self.path} is not empty and holds no study: choose another --out")
            write_json(self.path / _MANIFEST, {"format": FORMAT, **identity, **dependencies})
        manifest = {**dependencies, **self._manifest()}
        changed = [part for part, value in {**identity, **dependencies}.items() if manifest.get(part) != value]
        if refused := [part for part in changed if part != VERSION_PART]:
            raise InputError(f"{self.path} holds a study with a different {refused[0]}: choose another --out")
        if changed:
            log.warning("%s keeps runs that another version of rtpace made. A new --out makes all anew", self.path)

    def _manifest(self) -> dict[str, Any]:
        return {ALGORITHM_PART: PAPERS_ALGORITHM, **self._read(self.path / _MANIFEST)}  # as it was before it was noted

    def default_algorithm(self) -> str | None:
        """None if it holds no study."""
        return self._manifest()[ALGORITHM_PART] if os.path.exists(self.path / _MANIFEST) else None

    def _tidy(self) -> None:
        """A study that never finished a run leaves nothing that would refuse the corrected command."""
        shutil.rmtree(self.scratch, ignore_errors=True)
        with contextlib.suppress(OSError):
            if not (self.path / _REFERENCE).exists():
                (self.path / "results").rmdir()
                (self.path / _MANIFEST).unlink()
                self.path.rmdir()

    def run_path(self, name: str) -> Path:
        return self.path / "runs" / name

    def _result_path(self, name: str) -> Path:
        return self.path / "results" / f"{name}.json"

    def has_result(self, name: str) -> bool:
        return self._result_path(name).exists()

    def keep_if_whole(self, name: str, with_run: bool) -> bool:
        """Whether a run is done. What is left of one that is not, or is damaged, goes."""
        with contextlib.suppress(InputError):
            self.result(name)
            if not with_run or (self.run_path(name) / FILE_NAME).is_file():
                return True
        self.forget(name)
        return False

    def forget(self, name: str, keep_run: bool = False) -> None:
        with self._writing():
            self._result_path(name).unlink(missing_ok=True)
            if not keep_run:  # an export or a policy that the user has put there stays
                remove_journal(self.run_path(name))
                for file in RUN_FILES:
                    (self.run_path(name) / file).unlink(missing_ok=True)
                with contextlib.suppress(OSError):
                    self.run_path(name).rmdir()

    def result(self, name: str) -> dict[str, Any]:
        return self._read(self._result_path(name))

    def save(self, finished: Finished) -> None:
        """The result goes last, because it marks the run as done."""
        with self._writing():
            for file, content in finished.run_files.items():
                inner = Path(file).parent.name  # a worker's names never lead out of the run's folder
                folder = self.run_path(finished.name) / (inner if inner in FOLDERS else "")
                folder.mkdir(parents=True, exist_ok=True)
                write_bytes(folder / Path(file).name, content)
        write_json(self._result_path(finished.name), {"format": FORMAT, **finished.result})

    def reference(self) -> dict[str, Any] | None:
        """Which run is the frozen `learned` reference, once that is chosen."""
        return self._read(self.path / _REFERENCE)["run"] if (self.path / _REFERENCE).exists() else None

    def set_reference(self, run: dict[str, Any]) -> None:
        write_json(self.path / _REFERENCE, {"format": FORMAT, "run": run})

    def write_tables(self, table: dict[str, Any]) -> None:
        write_json(self.path / "study.json", table)
        for file, part in (("study.csv", "arms"), ("runs.csv", "runs"), ("plants.csv", "plants")):
            _write_csv(self.path / file, table[part])

    def write_page(self, page: str) -> None:
        write_bytes(self.path / "study.html", page.encode(errors="replace"), _PAGE)
        picture = self.path / "study.png"
        with contextlib.suppress(OSError):
            if picture.is_file() and not picture.is_symlink() and _is_old_picture(picture):
                picture.unlink()  # it would go on showing earlier results

    def _read(self, path: Path) -> dict[str, Any]:
        try:
            content = json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
        if not isinstance(content, dict) or content.get("format") != FORMAT:
            raise InputError(f"{path} does not belong to a study of format {FORMAT}: choose another --out")
        return content

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(f"cannot write to {self.path}: {error.strerror}") from None


def _write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    with replacing(path, _TABLE) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        names = dict.fromkeys(name for row in rows for name in row)  # some are only of some learners
        writer.writerow(map(_cell, names))
        writer.writerows((_cell(row.get(name)) for name in names) for row in rows)


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if value.startswith(_FORMULA_STARTS) else value  # text, for a spreadsheet too
    return json.dumps(value) if isinstance(value, bool | list | dict) else value
