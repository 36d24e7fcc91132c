"""What a log shows of its loop before there is a plant: its columns, its pace and its ranges."""

import contextlib
import itertools
import os
import re
import shlex
import unicodedata
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rtpace.config.schema.device import MAX_MAGNITUDE
from rtpace.config.schema.log import LogSection
from rtpace.core.arrays import Floats
from rtpace.core.errors import InputError
from rtpace.logs.sources import LogSource, Surveyed, is_run, is_stream, name_of, survey
from rtpace.logs.tables.block import NAMES_LISTED, BadRowError
from rtpace.logs.tables.columns import ROLE_NAMES, Vocabulary, plain

HEAD_ROWS = 500_000
"""So many of the first log's rows show its pace and its set points. Every row counts for the outputs' ranges."""
MAX_CANDIDATES = 32
_EVENT_LOG = "has a row for each change of a signal: for such a log, say what it is of with --plant PLANT"
_SET_POINT = re.compile(
    r"(?<![a-z])(sp|sv|set|ref)(?![a-z])|set_?(p|t|v)|tset|target|soll|consign|wanted|desired|reference"
)


@dataclass(frozen=True)
class Overview:
    readings: dict[str, Floats]
    outputs: dict[str, Floats]
    """Both by our names: the first rows that have them all, each later than the last."""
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
    if _is_event_log(there := _column_names(sources[0])) and not {*readings, *outputs} <= {*there}:
        raise InputError(f"{name_of(sources[0])} {_EVENT_LOG}")
    given = dict(zip(_our_names(readings, outputs), (*readings, *outputs), strict=True))
    names, wishes = list(given), [f"{name}_set_point" for name in list(given)[: len(readings)]]
    mapping = {wish: one for wish in wishes for one in there if plain(one) == plain(wish)} | given | log.columns
    wanted = [*names, *filter(mapping.get, wishes)]
    log = log.model_copy(update={"columns": {ours: one for ours, one in mapping.items() if one or ours not in wishes}})
    ends, head, rows = dict.fromkeys(names[len(readings) :], (np.inf, -np.inf)), list[Surveyed](), 0
    for source in sources:
        for batch in _batches(source, wanted, log):
            for name, (low, high) in ends.items():
                own = batch.values[name]
                ends[name] = float(np.fmin.reduce(own, initial=low)), float(np.fmax.reduce(own, initial=high))
            if source is sources[0] and rows < HEAD_ROWS:
                head.append(batch)
                rows += len(batch.values[names[0]])
    if not rows:
        raise InputError(f"{name_of(sources[0])} has no rows")
    found, values = head[0].found, _joined(head)
    for name in names:
        if np.isnan(values[name]).all():
            raise InputError(
                f"{name_of(sources[0])}: its column {found[name]!r:.60} holds no numbers within ±{MAX_MAGNITUDE:g}"
            )
    columns = {name: found[name] for name in (*wanted, "time") if name in found}
    if sought := {wish: name for name, wish in zip(names, wishes, strict=False) if wish not in mapping}:
        others = _other_columns(sources[0], wanted, log, head[0], len(head))
        for wish, column in _set_points(sought, values, others):
            columns[wish], values[wish] = column, others[column]
    is_used, interval_s = np.isfinite([values[name] for name in names]).all(axis=0), None
    if head[0].times_s is not None:
        intervals_s = np.diff(np.concatenate([batch.times_s for batch in head]), prepend=np.nan)
        if not (intervals_s > 0).any():
            raise InputError(f"{name_of(sources[0])}: its column {found['time']!r:.60} never advances: sort the log")
        is_used, interval_s = is_used & (intervals_s != 0), float(np.median(intervals_s[intervals_s > 0]))
    if not is_used.any():
        raise InputError(f"{name_of(sources[0])} has no row with a number for each of {', '.join(names)}")
    return Overview(
        {name: values[name][is_used] for name in names[: len(readings)]},
        {name: values[name][is_used] for name in ends},
        {name: values[wish][is_used] for name, wish in zip(names, wishes, strict=False) if wish in values},
        columns,
        ends,
        interval_s,
    )


def how_to_describe(source: LogSource) -> str:
    """For a log that came with no plant."""
    if isinstance(source, str | Path) and not (is_stream(source) or os.path.lexists(source) or ":" in str(source)):
        return f"{source} is not a run folder or a log: there is no such file"
    names = _column_names(source)
    if _is_event_log(names):
        return f"{name_of(source)} {_EVENT_LOG}"
    there_are = f". Its columns are {', '.join(f'{name!r:.40}' for name in names[:NAMES_LISTED])}" if names else ""
    there_are += " and more" * (len(names) > NAMES_LISTED)
    file, or_numbers = shlex.quote(name_of(source)), "" if names else " or number them from 1"
    return (
        f"{name_of(source)} is not a run folder{there_are}. For a loop's log, name its columns{or_numbers}, as in "
        f"`rtpace replay {file} --reading COLUMN --output COLUMN`. For any log, say what it is of with --plant PLANT"
    )


def _column_names(source: LogSource) -> tuple[str, ...]:
    """None at all if it is no table, or a faulty one. Reading it will say what is wrong."""
    with contextlib.suppress(InputError, StopIteration), contextlib.closing(_batches(source, [], LogSection())) as rows:
        return next(rows).names
    return ()


def _is_event_log(names: Sequence[str]) -> bool:
    with contextlib.suppress(InputError):
        return bool(Vocabulary((), 0, (), {}).event_columns(names))
    return False


def _batches(source: LogSource, wanted: Sequence[str], log: LogSection) -> Generator[Surveyed, None, None]:
    if is_stream(source) or is_run(source):
        raise InputError(f"--reading and --output are for a table in a file, and {name_of(source)} is none")
    try:
        for batch in survey(source, wanted, log):
            for values in batch.values.values():  # a device would take these for a sensor's fault
                values[np.abs(values) > MAX_MAGNITUDE] = np.nan
            yield batch
    except BadRowError:
        raise
    except InputError as error:
        raise InputError(f"{name_of(source)}: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {name_of(source)}: {error.strerror or error}") from None


def _joined(batches: Sequence[Surveyed]) -> dict[str, Floats]:
    return {name: np.concatenate([batch.values[name] for batch in batches]) for name in batches[0].values}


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


def _other_columns(
    source: LogSource, wanted: Sequence[str], log: LogSection, first: Surveyed, batches: int
) -> dict[str, Floats]:
    """Those that are named like a set point come first."""
    plains = [plain(name) for name in first.names]
    free = [name for name in first.names if name not in first.found.values() and plains.count(plain(name)) == 1]
    free = sorted(free, key=lambda name: not _SET_POINT.search(plain(name)))[:MAX_CANDIDATES]
    if not (mapping := {f"other {place}": name for place, name in enumerate(free) if name}):
        return {}
    log = log.model_copy(update={"columns": log.columns | mapping | {"time": first.found.get("time", "")}})
    with contextlib.closing(_batches(source, [*wanted, *mapping], log)) as again:
        values = _joined(list(itertools.islice(again, batches)))
    return {name: values[ours] for ours, name in mapping.items()}


def _set_points(
    sought: dict[str, str], values: dict[str, Floats], others: dict[str, Floats]
) -> Iterator[tuple[str, str]]:
    """A column that a reading keeps near to. It is named like a set point, or else moves in a few steps."""
    fits = []
    for (wish, name), (column, wanted) in itertools.product(sought.items(), others.items()):
        is_read = np.isfinite(reading := values[name])
        if len(wanted) != len(reading) or np.isnan(wanted[is_read]).any():
            continue
        reading, wanted = reading[is_read], wanted[is_read]
        distance, spread = np.abs(reading - wanted).mean(), np.abs(reading - np.median(reading)).mean()
        is_named = bool(_SET_POINT.search(plain(column)))
        moves = np.abs(np.diff(wanted))
        is_stepped = 0 < np.count_nonzero(moves) < len(moves) / 50 and moves.max() > np.ptp(wanted) / 5
        if distance <= np.ptp(reading) if is_named else is_stepped and distance < spread / 2:
            fits.append((not is_named, distance / (spread or 1), wish, column))
    taken: set[tuple[bool, str]] = set()
    for *_, wish, column in sorted(fits):
        if not taken & (own := {(True, wish), (False, column)}):
            taken |= own
            yield wish, column
