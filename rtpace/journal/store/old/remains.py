"""What is left of a damaged database: the rows that its pages still hold, found without SQLite.

Format 1 has no checksums, so a row need only look right.
"""

import contextlib
import json
import sqlite3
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
from rtpace.host.progress import Meter
from rtpace.journal.store.file import HEADER, draft_of, stated_format
from rtpace.journal.store.old.conversion import Conversion
from rtpace.journal.store.old.database import OLD_INTAKE, PAGE_BYTES, SqlRow, flat_dtype, publication_of, records_of
from rtpace.journal.store.old.sqlite_pages import INTEGER, REAL, STRING, STRING_OR_NULL, Pages, Shape, listed_records

_BATCH_ROWS = 8192
_MAX_COUNT = 2**40
_COLUMNS = {
    "facts": [STRING, STRING],
    "intake": [INTEGER, INTEGER, STRING],
    "snapshots": [*[INTEGER] * 8, STRING_OR_NULL],
}
_TABLES = """
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
CREATE TABLE steps ({columns}, PRIMARY KEY (plant, boot, sequence)) WITHOUT ROWID;
CREATE TABLE intake (learner, position, samples, PRIMARY KEY (learner, position));
CREATE TABLE snapshots (learner, number, processed, work, converged, units, refused, digest, rule,
    PRIMARY KEY (learner, number));
"""


class Remains:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._checksums = int(stated_format(path) in (2, 3))
        self._versions: dict[str, list[Any]] = defaultdict(list)
        for _, (name, text) in self._rows({"facts": _COLUMNS["facts"]}):
            if (value := json.loads(text)) not in self._versions[name]:
                self._versions[name].append(value)

    def facts(self) -> tuple[dict[str, Any], list[str]]:
        """The newest that were found, and the names of those that may be outdated."""
        doubtful = [name for name, versions in self._versions.items() if len(versions) > 1]
        return {name: versions[-1] for name, versions in self._versions.items()}, doubtful

    def header(self) -> Header | None:
        """Any version will do, since they differ only in settings that may change."""
        for version in reversed(self._versions.get("header", [])):
            with contextlib.suppress(ValueError):
                return HEADER.validate_python(version)
        return None

    def convert(self, folder: Path, header: Header, facts: dict[str, Any]) -> None:
        """Into an empty folder. The rows come in no order, and some twice, so a scratch database sorts them."""
        flat = flat_dtype(header.layout)
        columns = {"steps": [REAL if flat[name].kind == "f" else INTEGER for name in flat.names or ()]}
        with draft_of(folder / "rows") as scratch, contextlib.closing(sqlite3.connect(scratch)) as db:
            db.executescript(_TABLES.format(columns=", ".join(flat.names or ())))
            found, meter = (row for _, row in self._rows(columns)), Meter("looking for steps")
            while batch := list(islice(found, _BATCH_ROWS)):
                for steps in _believable(header, batch):
                    marks = ", ".join("?" * len(columns["steps"]))
                    db.executemany(f"INSERT OR IGNORE INTO steps VALUES ({marks})", steps.view(flat).tolist())
                    meter.add(len(steps))
            for table, row in self._rows({table: _COLUMNS[table] for table in ("intake", "snapshots")}):
                db.execute(f"INSERT OR IGNORE INTO {table} VALUES ({', '.join('?' * len(row))})", row)
            # A wild number may look right, and all those below it would count as lost.
            (most,) = db.execute("SELECT 4 * ((SELECT count(*) FROM steps) + count(*)) FROM snapshots").fetchone()
            db.execute("DELETE FROM snapshots WHERE number > ?", (most,))
            Conversion(db, header, facts, is_whole=False).write(folder)

    def _rows(self, columns: dict[str, list[bytes]]) -> Iterator[tuple[str, SqlRow]]:
        """A page's header is believed if all that it lists is there. What it does not list comes last."""
        shapes = {
            table: Shape([*kinds, *[INTEGER] * self._checksums], is_index=table in ("steps", "snapshots"))
            for table, kinds in columns.items()
        }
        unlisted = []
        with Pages(self._path, PAGE_BYTES) as pages:
            for page in pages:
                for table, shape in shapes.items():
                    found = ((start, row[: len(columns[table])]) for start, row in pages.records(page, shape))
                    if records := dict(found):
                        listed = listed_records(page)
                        plausible = {start: row for start, row in records.items() if _is_plausible(table, row)}
                        if not listed or not listed <= records.keys():
                            unlisted += [(table, row) for start, row in plausible.items() if start not in listed]
                        yield from ((table, row) for start, row in plausible.items() if start in listed)
        yield from unlisted


def _believable(header: Header, rows: list[SqlRow]) -> Iterator[Records]:
    try:
        steps = records_of(rows, header.layout)
    except OverflowError:
        for half in (rows[: len(rows) // 2], rows[len(rows) // 2 :]) if len(rows) > 1 else ():
            yield from _believable(header, half)
        return
    yield steps[_are_plausible(header, steps)]


def _is_plausible(table: str, row: SqlRow) -> bool:
    try:
        if table == "facts":
            json.loads(row[1])
            return isinstance(row[0], str) and isinstance(row[1], str) and row[0].isidentifier()
        if table == "snapshots":
            line = publication_of(row)
            return line.number > 0 and line.converged in (0, 1) and min(row[:8]) >= 0 and max(row[:3]) < _MAX_COUNT
        if table == "intake":
            keys, flags = np.frombuffer(row[2], OLD_INTAKE), row[2][16 :: OLD_INTAKE.itemsize]
            is_distinct = len(set(keys[["plant", "boot", "sequence"]].tolist())) == len(keys)
            return 0 <= row[1] < _MAX_COUNT and is_distinct and max(flags) <= 1
    except (ValueError, TypeError):
        return False
    return True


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
