"""What a log shows of its loop before there is a plant: its columns, its pace and its ranges."""

import contextlib
import itertools
import os
import re
import shlex
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rtpace.config.schema.device import MAX_MAGNITUDE
from rtpace.config.schema.log import LogSection
from rtpace.core.arrays import Floats
from rtpace.core.errors import InputError
from rtpace.logs.sources import LogSource, is_run, is_stream, name_of, naming, table_blocks
from rtpace.logs.tables import cells
from rtpace.logs.tables.block import Block, Ledger
from rtpace.logs.tables.columns import ROLE_NAMES, Vocabulary, listed, plain
from rtpace.logs.tables.doubts import with_time
from rtpace.logs.tables.rows import PlantNumbers
from rtpace.logs.tables.times import LogClock

HEAD_ROWS = 500_000
"""So many of the first log's rows show its pace and its set points. Every row counts for the outputs' ranges."""
MAX_CANDIDATES = 32
_EVENT_LOG = "has a row for each change of a signal: for such a log, say what it is of with --plant PLANT"
_SET_POINT = re.compile(
    r"(?<![a-z])(t?sp|sv|set|ref)(?![a-z])|set_?(p|t|v)|tset|target|soll|consign|wanted|desired|reference"
)


@dataclass(frozen=True)
class Overview:
    readings: dict[str, Floats]
    outputs: dict[str, Floats]
    """Both by our names: the first plant's first rows that have them all, each at another time than the last."""
    set_points: dict[str, Floats]
    """By their readings' names."""
    columns: dict[str, str]
    """From our names to the log's."""
    ends: dict[str, tuple[float, float]]
    """The lowest and highest value of each output."""
    interval_s: float | None
    """None if no column gives the time."""


def overview(
    sources: Sequence[LogSource], readings: Sequence[str], outputs: Sequence[str], log: LogSection
) -> Overview:
    given = dict(zip(_our_names(readings, outputs), (*readings, *outputs), strict=True))
    held, driven = list(given)[: len(readings)], list(given)[len(readings) :]
    wishes = {name: f"{name}_set_point" for name in held}
    log = log.model_copy(update={"columns": given | log.columns})
    vocabulary = Vocabulary(held, len(held), driven, log.columns, list(wishes.values()))
    with naming(sources[0]):
        found, table = _first_rows(sources[0], vocabulary, log, list(given))
        interval_s = _interval_s(table[found["time"]], found["time"]) if "time" in found else None
    columns = {name: found[name] for name in (*given, *wishes.values(), "time") if name in found}
    if "step" in found and "step" not in log.columns and np.mean(np.diff(table[found["step"]], prepend=0) == 0) > 0.5:
        columns["step"] = ""  # a recipe's step, which counts no rows
    if "time" in found:
        is_new = np.diff(table[found["time"]], append=np.nan) != 0
        table = {name: values[is_new] for name, values in table.items()}
    sought = {wishes[name]: found[name] for name in held if wishes[name] not in {*found, *log.columns}}
    columns |= _set_points(sought, table, [name for name in table if name not in found.values()])
    return Overview(
        {name: table[columns[name]] for name in held},
        {name: table[columns[name]] for name in driven},
        {name: table[columns[wish]] for name, wish in wishes.items() if wish in columns},
        columns,
        _ends(sources, vocabulary, log, driven),
        interval_s,
    )


def how_to_describe(source: LogSource) -> str:
    """For a log that came with no plant."""
    if isinstance(source, str | Path) and not (is_stream(source) or os.path.lexists(source) or ":" in str(source)):
        return f"{source} is not a run folder or a log: there is no such file"
    vocabulary, names = Vocabulary((), 0, (), {}), tuple[str, ...]()
    with contextlib.suppress(InputError, OSError, StopIteration):  # reading it will say what is wrong
        names = next(_blocks(source, vocabulary, LogSection(), Ledger("", True))).names
        if vocabulary.event_columns(names):
            return f"{name_of(source)} {_EVENT_LOG}"
    there_are = f". Its columns are {listed(names)}" if names else ""
    file, or_numbers = shlex.quote(name_of(source)), "" if names else " or number them from 1"
    return (
        f"{name_of(source)} is not a run folder{there_are}. For a loop's log, name its columns{or_numbers}, as in "
        f"`rtpace replay {file} --reading COLUMN --output COLUMN`. For any log, say what it is of with --plant PLANT"
    )


def _blocks(source: LogSource, vocabulary: Vocabulary, log: LogSection, ledger: Ledger) -> Iterator[Block]:
    if is_stream(source) or is_run(source):
        raise InputError("--reading and --output are for a table in a file: for this, give --plant")
    return table_blocks(source, vocabulary, log, ledger)


def _first_rows(
    source: LogSource, vocabulary: Vocabulary, log: LogSection, needed: list[str]
) -> tuple[dict[str, str], dict[str, Floats]]:
    """From our names to the log's, and the first plant's good rows by the log's names. Times are in seconds."""
    ledger = Ledger(name_of(source), log.skip_bad_rows)
    blocks = _blocks(source, vocabulary, log, ledger)
    if (first := next(blocks, None)) is None:
        raise InputError("it has no rows of data")
    if vocabulary.event_columns(first.names):
        raise InputError(f"it {_EVENT_LOG}")
    found = with_time(first, vocabulary.found(first.names), log, None)
    clock = LogClock(first, found["time"], log, None, ledger, is_series=True) if "time" in found else None
    ours = [found[name] for name in (*needed, *vocabulary.added, "step") if name in found]
    if absent := [name for name in needed if found.get(name) not in first.columns]:
        raise InputError(f"it has no column of single numbers for {absent[0]}: there are {listed(first.names)}")
    wanted, parts, plants, plant = [*ours, *_candidates(first, found)], [], PlantNumbers(ledger), None
    for block in itertools.chain([first], blocks):
        for name in needed:
            cells.numbers(block, found[name], may_be_missing=name not in vocabulary.signals)
        part = {name: _numbers(block, name) for name in wanted} | ({found["time"]: clock.read(block)} if clock else {})
        numbers = plants.read(block, found.get("plant"))
        is_used = ledger.good_rows(block) & np.isfinite([part[found[name]] for name in needed]).all(axis=0)
        if is_used.any():
            plant = numbers[is_used][0] if plant is None else plant
            parts.append({name: values[is_used & (numbers == plant)] for name, values in part.items()})
        if parts and ledger.rows >= HEAD_ROWS:
            break
    if not parts:
        example = f" ({ledger.bad_rows[0]})" if ledger.bad_rows else ": is an output's column empty?"
        raise InputError(f"it has no good row with a number for each of {', '.join(needed)}{example}")
    return found, {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _numbers(block: Block, name: str) -> Floats:
    """NaN also for those that a device would take for a sensor's fault."""
    values = cells.floats(block.columns[name], block.decimal)
    return np.where(np.abs(values) <= MAX_MAGNITUDE, values, np.nan)


def _interval_s(times_s: Floats, column: str) -> float:
    intervals_s = np.diff(times_s)
    if (intervals_s > 0).sum() <= (intervals_s < 0).sum():
        raise InputError(f"its times in {column!r:.60} do not advance: it needs several rows, the oldest first")
    return float(np.median(intervals_s[intervals_s > 0]))


def _ends(
    sources: Sequence[LogSource], vocabulary: Vocabulary, log: LogSection, outputs: list[str]
) -> dict[str, tuple[float, float]]:
    ends = dict.fromkeys(outputs, (np.inf, -np.inf))
    for source in sources:
        with naming(source):
            for block in _blocks(source, vocabulary, log, Ledger(name_of(source), True)):
                found = vocabulary.found(block.names)
                for name, (low, high) in ends.items():
                    own = _numbers(block, found[name])
                    ends[name] = float(np.fmin.reduce(own, initial=low)), float(np.fmax.reduce(own, initial=high))
    return ends


def _our_names(readings: Sequence[str], outputs: Sequence[str]) -> Iterator[str]:
    """They go into settings, topics and C, so they are plain words whatever the columns are called."""
    columns, taken = [*readings, *outputs], {*ROLE_NAMES}
    for place, column in enumerate(columns):
        if not column.strip() or columns.count(column) > 1:
            raise InputError(f"each --reading and --output needs a column of its own, and {column!r:.60} is not one")
        role = "reading" if place < len(readings) else "output"
        letters = unicodedata.normalize("NFKD", re.sub(r"\(.*\)|\[.*\]", "", column)).encode("ascii", "ignore").decode()
        name = re.sub(r"[^A-Za-z0-9]+", "_", letters)[:40].strip("_") or role
        name = name if name[0].isalpha() else f"{role}_{name}"
        while taken & (own := {name, f"{name}_set_point", f"last_{name}", f"next_{name}"}):
            name += f"_{role}"
        taken |= own
        yield name


def _candidates(first: Block, found: dict[str, str]) -> list[str]:
    """The columns that may be set points. Those that are named like one come first."""
    plains = [plain(name) for name in first.names]
    free = [name for name in first.columns if name not in found.values() and plains.count(plain(name)) == 1]
    free = [name for name in free if cells.shape_of_column(first.columns[name]) == "number"]
    return sorted(free, key=lambda name: not _SET_POINT.search(plain(name)))[:MAX_CANDIDATES]


def _set_points(sought: dict[str, str], table: dict[str, Floats], candidates: list[str]) -> dict[str, str]:
    """A column that a reading keeps near to. It is named like a set point, or else moves in a few steps.

    `sought` is from our name for each set point to its reading's column. T2 goes with SP2, even if SP1 is nearer.
    """
    fits = []
    for (wish, name), column in itertools.product(sought.items(), candidates):
        reading, wanted = table[name], table[column]
        distance, spread = np.abs(reading - wanted).mean(), np.abs(reading - np.median(reading)).mean()
        is_named = bool(_SET_POINT.search(plain(column)))
        moves = np.abs(np.diff(wanted))
        is_stepped = 0 < np.count_nonzero(moves) < len(moves) / 50 and moves.max() > np.ptp(wanted) / 5
        overlaps = wanted.max() >= reading.min() and wanted.min() <= reading.max()  # or else its units differ
        if (overlaps and distance <= np.ptp(reading)) if is_named else is_stepped and distance < spread / 2:
            numbers = [re.findall(r"\d+", one) for one in (name, column)]
            is_anothers = is_named and all(numbers) and numbers[0] != numbers[1]
            fits.append((not is_named, is_anothers, distance / (spread or 1), wish, column))
    chosen: dict[str, str] = {}
    for *_, wish, column in sorted(fits):
        if column not in chosen.values():
            chosen.setdefault(wish, column)
    return chosen
