"""What was worked out from a journal up to some point, kept so that the work can go on from there."""

import contextlib
import json
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from rtpace.core.arrays import State
from rtpace.host.faults import log
from rtpace.journal.store.file import CHECKPOINTS, SCORES, explaining_writes, write_whole
from rtpace.journal.store.journal import Journal
from rtpace.journal.store.packing import pack_state, unpack_state
from rtpace.journal.store.tally import Mark

FORMAT = 1

_MAX_OPENING_BYTES = 2**16
_MARKS = f"-{'[0-9]' * 12}-{'[0-9]' * 9}*"
_UNREADABLE = OSError, ValueError, TypeError, KeyError, OverflowError, RecursionError
_Restored = TypeVar("_Restored")


class Save(NamedTuple):
    marks: list[Mark]
    """How far it has followed each learner."""
    path: Path


class Saves:
    """Those of one kind. A file is a line of JSON, the packed state, and a CRC-32 of both."""

    def __init__(self, journal: Journal, kind: str, folder: str = CHECKPOINTS) -> None:
        """What can always be worked out again belongs in `SCORES`."""
        self._journal, self._kind, self._folder = journal, kind, journal.path.with_name(folder)
        self._lineage, self._samples = journal.fact("lineage"), journal.header.layout.dtype

    def write(self, marks: Sequence[Mark], state: State, kept: int = 2, since: int = 0) -> int:
        """Returns its size. It does not read the journal, so any thread may call it.

        Of more than `kept`, the two newest stay, and the others as evenly spread as can be from sample `since` on.
        """
        opening = json.dumps({"format": FORMAT, "lineage": self._lineage, "marks": marks}).encode()
        content = b"\n".join([opening, pack_state(state)])
        samples, snapshots = map(sum, zip(*marks, strict=True))
        if self._folder.name == CHECKPOINTS:  # or a power cut could leave only saves that are ahead of the journal
            self._journal.sync()
        with explaining_writes(self._folder):
            self._folder.mkdir(exist_ok=True)
            path = self._folder / f"{self._kind}-{samples:012d}-{snapshots:09d}"
            write_whole(path, content + zlib.crc32(content).to_bytes(4))
            saves = self._listed()
            while len(saves) > kept:
                places = [since, *(sum(mark.samples for mark in save.marks) for save in saves)]
                gaps = [places[index + 2] - places[index] for index in range(max(len(saves) - 2, 1))]
                crowded = 0 if places[1] < since else gaps.index(min(gaps))
                saves.pop(crowded).path.unlink(missing_ok=True)
        return len(content)

    def _listed(self) -> list[Save]:
        saves = []
        for path in sorted(filter(os.path.isfile, self._folder.glob(f"{self._kind}{_MARKS}"))):
            with contextlib.suppress(*_UNREADABLE), path.open("rb") as file:
                opening = json.loads(file.readline(_MAX_OPENING_BYTES))
                if (opening["format"], opening["lineage"]) == (FORMAT, self._lineage):
                    saves.append(Save([Mark(*map(int, mark)) for mark in opening["marks"]], path))
        return saves

    def clear(self) -> None:
        for save in self._listed():
            with contextlib.suppress(OSError):
                save.path.unlink()

    def usable(self) -> list[Save]:
        """Oldest first. One may be ahead of the journal for a moment, or for good after a power cut."""
        with self._journal.reading() as tally:
            reached = [one.mark for one in tally.learners]
        listed = (save for save in self._listed() if len(save.marks) == len(reached))
        return [save for save in listed if all(map(Mark.reaches, reached, save.marks))]

    def read(self, save: Save) -> State:
        """Raises a ValueError if it is damaged or gone."""
        try:
            content = save.path.read_bytes()
        except OSError as error:
            raise ValueError(error.strerror) from None
        if zlib.crc32(memoryview(content)[:-4]) != int.from_bytes(content[-4:]):
            raise ValueError("it fails its checksum")
        return unpack_state(memoryview(content)[content.index(b"\n") + 1 : -4], self._samples)

    def sound(
        self, restore: Callable[[State], _Restored], saves: Sequence[Save] | None = None
    ) -> Iterator[tuple[Save, _Restored]]:
        """Those that `restore` takes, by default newest first."""
        for save in reversed(self.usable()) if saves is None else saves:
            try:
                restored = restore(self.read(save))
            except (ValueError, TypeError, LookupError) as error:
                if save.path.exists():
                    log.warning("%s is passed over: %s", save.path, error)
            else:
                yield save, restored


def remove_unusable(journal: Journal) -> None:
    """Before a writer goes on. What is ahead of the journal now would later pass for a part of it."""
    for folder in (CHECKPOINTS, SCORES):
        paths = set(filter(os.path.isfile, journal.path.with_name(folder).glob(f"*{_MARKS}")))
        for kind in {path.name.rsplit("-", 2)[0] for path in paths}:
            paths -= {save.path for save in Saves(journal, kind, folder).usable()}
        with explaining_writes(journal.path.with_name(folder)):
            for path in paths:
                path.unlink(missing_ok=True)
