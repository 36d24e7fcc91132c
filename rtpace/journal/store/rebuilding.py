"""Building a sound journal from the remains of a damaged one.

Every frame that passes its checksum is kept, under the numbers that it had. So checkpoints stay true, and readers
meet what is lost as a hole, just as they meet what a retention has taken.
"""

import contextlib
import copy
import json
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields
from itertools import pairwise
from pathlib import Path
from typing import Any

from rtpace.config.header import Header
from rtpace.core.errors import InputError
from rtpace.host.progress import Meter
from rtpace.journal.store import file
from rtpace.journal.store.block import unpacked
from rtpace.journal.store.file import HEADER, STRETCHES, DamagedError, explaining_reads, write_whole
from rtpace.journal.store.frames import Batch, Frame, FrameKind, frames_in
from rtpace.journal.store.journal import SALVAGE_FACT, Journal
from rtpace.journal.store.old.database import header_in, opened
from rtpace.journal.store.old.remains import Remains
from rtpace.journal.store.stretch import CLOSED, OPEN, OpenStretch, StretchHead, is_whole, numbered, stretch_name
from rtpace.journal.store.stretches import names_in, new_log
from rtpace.journal.store.tally import DROPPED_FACT, SourceTotals, Tally

_LASTING_FACTS = ("header", "lineage", "role", "reward", "memory", "rule", "boots", DROPPED_FACT, SALVAGE_FACT)
"""Even an outdated one is better than none."""
_SECTOR_BYTES = 4096


@dataclass
class Salvage:
    """What a journal has lost, over all the times that it was salvaged."""

    lost_steps: int = 0
    is_count_exact: bool = True
    """If not, more may be lost at the end."""
    lost_facts: list[str] = field(default_factory=list)
    had_checksums: bool = True

    @classmethod
    def of(cls, journal: Journal) -> "Salvage | None":
        fact = journal.fact(SALVAGE_FACT)
        return cls(**{one.name: fact[one.name] for one in fields(cls)}) if fact else None


@dataclass(frozen=True)
class Rebuilt:
    steps: int
    salvage: Salvage
    is_stopped: bool
    """What kept its plants safe was lost, so they are stopped."""
    damaged_files: list[Path]


class NoHeaderError(InputError):
    pass


def header_of(run: Path) -> Header | None:
    """For one who will resume the run, even if it is damaged. None if it has no journal, or no header is left."""
    path = run if os.path.isfile(run) else run / file.FILE_NAME
    if not os.path.exists(path):
        return None
    with contextlib.suppress(DamagedError), explaining_reads(path):
        if not file.is_one_database(path):
            return _Wreck(path).header()
        with opened(path) as db:
            return header_in(db)
    with explaining_reads(path):
        return Remains(path).header()


def rebuild(
    path: Path, folder: Path, stand_in: Header | None = None, role: str | None = None, links: bool = False
) -> Rebuilt:
    """Copy what is left of a journal into an empty folder. The header and the role are for if its own are lost.

    With `links`, a sound file is not copied where it can get a second name.
    """
    try:
        is_old = path.exists() and file.is_one_database(path)
        wreck = Remains(path) if is_old else _Wreck(path)
        if (header := (own := wreck.header()) or stand_in) is None:
            raise NoHeaderError(f"no header is left in {path}: if it is a journal, name its plant with --plant")
        if isinstance(wreck, Remains):
            facts, doubtful = wreck.facts()
            doubtful += ["memory", "phase"] if "memory" not in facts else []
            wreck.convert(folder, header, {n: v for n, v in facts.items() if n not in doubtful or n in _LASTING_FACTS})
            damaged_files, is_exact = [path], False
        else:
            doubtful, is_exact = wreck.copy_to(folder, header, links)
            damaged_files = wreck.damaged_files
    except OSError as error:
        raise file.kind_of(error)(f"cannot salvage {path}: {error.strerror}") from None
    with Journal(folder, writable=True) as journal:
        salvage = Salvage.of(journal) or Salvage()
        salvage.is_count_exact &= is_exact
        salvage.had_checksums &= not is_old
        steps, is_stopped = _account(journal, salvage, doubtful + ["header"] * (own is None), role)
    return Rebuilt(steps, salvage, is_stopped, damaged_files)


def _account(journal: Journal, salvage: Salvage, doubtful: list[str], role: str | None) -> tuple[int, bool]:
    """Returns the steps that were saved, and whether the plants must be stopped."""
    tally, stored = journal.tally, sum(journal.head(number).steps for number in journal.closed)
    taken = journal.step_counts()
    for learner in tally.learners:
        taken |= {source: count for source, count in learner.counts.items() if count > taken.get(source, 0)}
    salvage.lost_steps = max(sum(taken.values()) - stored - tally.dropped.steps, 0)
    role = journal.fact("role") or role
    is_stopped = "memory" in doubtful and _controls_a_rig(journal.header, role)
    lost = {name for name in doubtful if name in tally.facts or (name == "memory" and is_stopped)}
    salvage.lost_facts = sorted({*salvage.lost_facts, *lost} - {DROPPED_FACT, SALVAGE_FACT, "lineage", "boots"})
    with journal.writing(durable=True):
        if role:
            journal.set_fact("role", role)
        if is_stopped:
            journal.set_fact("memory", {**(journal.fact("memory") or {}), "stopped": True})
        if "phase" in doubtful and journal.epochs(0)[-1].exploits:
            journal.set_fact("phase", "exploit")  # a lost order must not set a plant exploring again
        journal.set_fact(SALVAGE_FACT, asdict(salvage))
    return stored, is_stopped


def _controls_a_rig(header: Header, role: str | None) -> bool:
    """Whether it may have been stopped or latched. A run of simulated plants or a shadow takes no orders."""
    device = header.config.device
    return not header.config.run.virtual and (role != "learner" or bool(device and not device.shadow))


class _Wreck:
    """A folder of stretches, any of which may be damaged or missing."""

    def __init__(self, path: Path) -> None:
        self.damaged_files: list[Path] = []
        self._path, self._folder = path, path.with_name(STRETCHES)
        names = names_in(self._folder)
        closed, logs = numbered(names, CLOSED), numbered(names, OPEN)
        self._suffixes = dict.fromkeys(logs, OPEN) | dict.fromkeys(closed, CLOSED)
        self._last = max(self._suffixes, default=0)
        if self._last in logs:
            self._suffixes[self._last] = OPEN

    def _file(self, number: int) -> Path:
        return self._folder / stretch_name(number, self._suffixes[number])

    def _read(self, number: int) -> tuple[bytes, list[Frame], StretchHead | None]:
        content = _readable_bytes(self._file(number))
        frames, head = list(frames_in(content)), None
        if frames and frames[0].kind == FrameKind.TALLY:
            try:
                head = StretchHead.of(frames[0], number)
            except ValueError:  # it is another stretch's file
                return content, [], None
        return content, frames, head

    def _known_facts(self) -> Iterator[dict[str, Any]]:
        """Newest first."""
        for number in sorted(self._suffixes, reverse=True):
            _, frames, head = self._read(number)
            if head:
                later = Batch.joined([Batch(), *(frame.batch for frame in frames if frame.kind == FrameKind.PLAIN)])
                yield {name: head.tally.fact(name) for name in head.tally.facts} | later.named_facts()
        if self._path.exists():
            yield Remains(self._path).facts()[0]

    def header(self) -> Header | None:
        for facts in self._known_facts():
            with contextlib.suppress(ValueError):
                return HEADER.validate_python(facts.get("header"))
        return None

    def copy_to(self, folder: Path, header: Header, links: bool) -> tuple[list[str], bool]:
        """Returns the facts that may be outdated, and whether all that came last is there."""
        lineage = next(self._known_facts(), {}).get("lineage")
        Journal.begin(folder, header, lineage)
        with Journal(folder) as empty:
            tally = empty.tally
        (folder / STRETCHES / stretch_name(1, OPEN)).unlink()
        current: set[str] | None = set()
        """The facts that nothing lost can have changed. None if that is all of them."""
        meter, saved = Meter("salvaging"), list[int]()
        for number in sorted(self._suffixes):
            content, frames, head = self._read(number)
            if head and head.tally.fact("lineage") != lineage:
                frames, head = [], None
            is_log, target = self._suffixes[number] == OPEN, folder / STRETCHES / stretch_name(number, CLOSED)
            if head and not is_log and is_whole(frames, head, len(content)):
                _copy_file(self._file(number), target, content, links)
                tally, current = head.tally, None
                saved.append(number)
                meter.add(head.steps)
                continue
            if head:
                tally, current = head.tally, None
            elif not is_log or number - 1 not in saved:
                current = set()
            stretch, serial, end = OpenStretch(StretchHead(number, copy.deepcopy(tally)), header.layout), 0, 0
            for frame in frames:
                if is_log and frame.serial > serial + 1:
                    current = set()
                with contextlib.suppress(ValueError):  # it does not fit a header that stands in
                    if frame.serial:
                        batch = frame.batch if is_log else unpacked(frame.batch, header.layout)
                        header.layout.records(batch.steps)
                        stretch.add(batch)
                        current = None if current is None else current | set(batch.named_facts())
                serial, end = frame.serial, end + frame.stop - frame.start
            if is_log and not serial:
                current = set()
            if not (is_log and head and end == frames[-1].stop and serial):
                self.damaged_files.append(self._file(number))
            tally = tally if head and not is_log else stretch.tally
            write_whole(target, stretch.closed(tally))
            saved.append(number)
        if self._suffixes.get(self._last) != OPEN:
            current = set()
        dropped = tally.dropped
        for before, after in pairwise([0, *saved]):
            if between := range(before + 1, after):
                dropped.add(between)
        tally.facts[DROPPED_FACT] = json.dumps(asdict(dropped))
        _count_what_is_named(tally)
        write_whole(
            folder / STRETCHES / stretch_name(self._last + 1, OPEN), new_log(StretchHead(self._last + 1, tally))
        )
        return [] if current is None else sorted({*tally.facts, "memory", "phase"} - current), current is None


def _count_what_is_named(tally: Tally) -> None:
    """A step that a learner has taken must never be taken again, though it is lost."""
    for learner in tally.learners:
        for source, count in learner.counts.items():
            if count > tally.count(source):
                tally.sources[source] = tally.sources.get(source, SourceTotals())._replace(steps=count)


def _readable_bytes(path: Path) -> bytes:
    """A bad sector counts as zeros."""
    with contextlib.suppress(OSError):
        return path.read_bytes()
    sectors = []
    with path.open("rb", buffering=0) as damaged:
        for start in range(0, path.stat().st_size, _SECTOR_BYTES):
            try:
                sectors.append(os.pread(damaged.fileno(), _SECTOR_BYTES, start))
            except OSError:
                sectors.append(bytes(_SECTOR_BYTES))
    return b"".join(sectors)


def _copy_file(source: Path, target: Path, content: bytes, links: bool) -> None:
    with contextlib.suppress(OSError):
        if links:
            return target.hardlink_to(source)
    write_whole(target, content)
