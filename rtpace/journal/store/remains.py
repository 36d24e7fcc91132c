"""What is left of a journal: the rows that its pages still hold, found without SQLite."""

import contextlib
import json
import os
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from rtpace.config.header import Header
from rtpace.config.schema.whole import MAX_PLANTS
from rtpace.core.arrays import Flags, Records
from rtpace.core.samples import PRIOR_PLANT, Chooser
from rtpace.journal.store.connection import Connection
from rtpace.journal.store.file import SALVAGED, DamagedError, beside, is_recovering
from rtpace.journal.store.format import (
    FILE_NAME,
    HEADER,
    INTAKE,
    PAGE_BYTES,
    SqlRow,
    StepRows,
    Tally,
    is_sound,
    publication_of,
    sealed,
)
from rtpace.journal.store.sqlite_pages import INTEGER, REAL, STRING, STRING_OR_NULL, Pages, Shape, listed_records

_BATCH_ROWS = 8192
_MAX_COUNT = 2**40
_COLUMNS = {
    "facts": [STRING, STRING],
    "tally": [INTEGER, STRING],
    "intake": [INTEGER, INTEGER, STRING],
    "costs": [INTEGER, INTEGER, STRING],
    "policies": [INTEGER, INTEGER, STRING],
    "snapshots": [*[INTEGER] * 8, STRING_OR_NULL],
}
_TABLES_OF_FORMAT_1 = ("facts", "intake", "snapshots")


class Remains:
    """Rows are believed if their checksums hold. Those of format 1 have none, and need only look right."""

    def __init__(self, pages: Pages) -> None:
        self._pages = pages
        self.has_checksums = True
        self.rows = self._scan()
        """Sealed, of every table but `steps`, in the order of the file."""
        if not any(self.rows.values()):
            self.has_checksums = False
            self.rows = self._scan()
        self.tally = Tally.of(max(self.rows["tally"])) if self.rows["tally"] else None
        self._versions: dict[str, dict[int, Any]] = defaultdict(dict)
        for name, text, checksum in self.rows["facts"]:
            self._versions[name][checksum] = json.loads(text)

    def facts(self) -> tuple[dict[str, Any], list[str]]:
        """The newest that were found, and the names of those that are lost or may be outdated."""
        facts = {name: list(versions.values())[-1] for name, versions in self._versions.items()}
        if self.tally is None:
            return facts, [name for name, versions in self._versions.items() if len(versions) > 1]
        wanted, versions = self.tally.facts, self._versions
        current = {name: versions[name][key] for name, key in wanted.items() if key in versions.get(name, ())}
        doubtful = [name for name in self.tally.facts if name not in current]
        return {name: facts[name] for name in doubtful if name in facts} | current, doubtful

    def header(self) -> Header | None:
        """Any version will do, since they differ only in settings that may change."""
        for version in (self.facts()[0].get("header"), *self._versions.get("header", {}).values()):
            with contextlib.suppress(ValueError):
                return HEADER.validate_python(version)
        return None

    def steps(self, header: Header) -> Iterator[Records]:
        """In no order, and some more than once. The first of those is the one to keep."""
        # If no other row is left, only the steps can tell the format.
        for has_checksums in (self.has_checksums,) if any(self.rows.values()) else (True, False):
            self.has_checksums, found = has_checksums, 0
            for steps in self._steps(header):
                found += len(steps)
                yield steps
            if found:
                return

    def _steps(self, header: Header) -> Iterator[Records]:
        rows = StepRows(header.layout, self.has_checksums)
        kinds = (REAL if name != "checksum" and rows.flat[name].kind == "f" else INTEGER for name in rows.columns)
        found = (row for _, row in self._found({"steps": Shape(list(kinds), is_index=True)}))
        while batch := list(islice(found, _BATCH_ROWS)):
            yield from self._believable(header, rows, batch)

    def _believable(self, header: Header, rows: StepRows, batch: list[SqlRow]) -> Iterator[Records]:
        try:
            steps, are_sound = rows.records(batch)
        except OverflowError:
            for half in (batch[: len(batch) // 2], batch[len(batch) // 2 :]) if len(batch) > 1 else ():
                yield from self._believable(header, rows, half)
            return
        yield steps[are_sound if self.has_checksums else _are_plausible(header, steps)]

    def _scan(self) -> dict[str, list[SqlRow]]:
        checksum = [INTEGER] if self.has_checksums else []
        tables = _COLUMNS if self.has_checksums else _TABLES_OF_FORMAT_1
        shapes = {table: Shape([*_COLUMNS[table], *checksum], is_index=table == "snapshots") for table in tables}
        rows: dict[str, list[SqlRow]] = {table: [] for table in _COLUMNS}
        for table, row in self._found(shapes):
            if is_sound(table, row) if self.has_checksums else _is_plausible(table, row):
                rows[table].append(row if self.has_checksums else sealed(table, *row))
        return rows

    def _found(self, shapes: dict[str, Shape]) -> Iterator[tuple[str, SqlRow]]:
        """Without checksums, a page's header is believed if all that it lists is there. The rest comes last."""
        unlisted = []
        for page in self._pages:
            for table, shape in shapes.items():
                records = dict(self._pages.records(page, shape))
                if records and not self.has_checksums:
                    listed = listed_records(page)
                    if not listed or not listed <= records.keys():
                        unlisted += [(table, row) for start, row in records.items() if start not in listed]
                    records = {start: row for start, row in records.items() if start in listed}
                yield from ((table, row) for row in records.values())
        yield from unlisted


def header_of(run: Path) -> Header | None:
    """For one who will resume the run, even if it is damaged. None if it has no journal, or no header is left."""
    path = run if os.path.isfile(run) else run / FILE_NAME
    if not os.path.exists(path := beside(path, SALVAGED) if is_recovering(path) else path):
        return None
    try:
        with Connection(path) as store:
            return store.header
    except DamagedError:
        with Pages(path, PAGE_BYTES) as pages:
            return Remains(pages).header()


def _is_plausible(table: str, row: SqlRow) -> bool:
    try:
        if table == "facts":
            json.loads(row[1])
            return isinstance(row[0], str) and isinstance(row[1], str) and row[0].isidentifier()
        if table == "snapshots":
            line = publication_of(row)
            return line.number > 0 and line.converged in (0, 1) and min(row[:8]) >= 0 and max(row[:3]) < _MAX_COUNT
        keys = np.frombuffer(row[2], INTAKE)[["plant", "boot", "sequence"]].tolist()
        return 0 <= row[1] < _MAX_COUNT and len(set(keys)) == len(keys) and max(row[2][16 :: INTAKE.itemsize]) <= 1
    except (ValueError, TypeError):
        return False


def _are_plausible(header: Header, steps: Records) -> Flags:
    lowest, highest = header.spec.reward_limits
    counts = ("boot", "sequence", "episode", "step", "snapshot", "settled", "missed", "action")
    conditions = [
        *((steps[name] >= 0) & (steps[name].astype(np.int64) < _MAX_COUNT) for name in counts),
        *(np.isfinite(steps[name]).all(axis=1) for name in header.layout.vector_fields),
        (steps["plant"] >= PRIOR_PLANT) & (steps["plant"] < MAX_PLANTS),
        steps["settled"] <= steps["snapshot"],
        steps["action"] < header.spec.choice_count,
        steps["chooser"] <= max(Chooser),
        np.isfinite(steps["reward"]) & (steps["reward"] <= highest),
        (steps["reward"] >= lowest) | steps["terminated"],
    ]
    result: Flags = np.all(conditions, axis=0)
    return result
