"""One stretch of a journal, which is one file. The newest is a log that grows, and the others are packed."""

import re
from pathlib import Path
from typing import NamedTuple, Self

from rtpace.core.samples import PRIOR_PLANT, Layout
from rtpace.journal.store.block import StoredBlock, packed, unpacked
from rtpace.journal.store.frames import OPENING_BYTES, Batch, Frame, FrameKind, frame_bytes, framed, frames_in
from rtpace.journal.store.packing import MAX_UNPACKED_BYTES, pack_state, unpack_state
from rtpace.journal.store.tally import DROPPED_FACT, Dropped, Tally

OPEN, CLOSED = ".log", ".rtz"
BLOCK_STEPS = 2048
"""About so many are packed together, and are lost together if one of their bytes is damaged."""
BLOCK_BYTES = 2**20

_COUNTED_BYTES = 2**20
"""So many are counted at once, unless someone asks sooner, since each count costs time for every plant."""
_NAME = re.compile(rf"(\d{{8,}})({re.escape(OPEN)}|{re.escape(CLOSED)})")


def stretch_name(number: int, suffix: str) -> str:
    return f"{number:08d}{suffix}"


def numbered(names: list[str], suffix: str) -> list[int]:
    matches = (_NAME.fullmatch(name) for name in names if name.endswith(suffix))
    return sorted(int(match[1]) for match in matches if match)


class StretchHead(NamedTuple):
    """A file's first frame."""

    number: int
    tally: Tally
    """As of a closed stretch's end, and an open one's start."""
    blocks: int = 0
    steps: int = 0
    prior_steps: int = 0
    """These three count what a closed stretch holds."""

    def frame(self) -> bytes:
        return framed(FrameKind.TALLY, 0, Batch(pack_state(self._asdict() | {"tally": self.tally.state()})))

    @classmethod
    def of(cls, frame: Frame | None, number: int) -> Self:
        if frame is None or (frame.start, frame.kind) != (0, FrameKind.TALLY):
            raise ValueError(f"the start of stretch {number} fails its checksum")
        state = unpack_state(frame.batch.facts)
        if state["number"] != number:
            raise ValueError(f"the file of stretch {number} holds stretch {state['number']}")
        return cls(number, Tally.restored(state["tally"]), state["blocks"], state["steps"], state["prior_steps"])


def read_head(path: Path, number: int) -> StretchHead:
    with path.open("rb") as file:
        opening = file.read(OPENING_BYTES)
        size = min(frame_bytes(opening), path.stat().st_size, MAX_UNPACKED_BYTES)
        return StretchHead.of(next(frames_in(opening + file.read(max(size - OPENING_BYTES, 0))), None), number)


def read_closed(path: Path, number: int, layout: Layout) -> StoredBlock:
    content = path.read_bytes()
    frames = list(frames_in(content))
    head = StretchHead.of(frames[0] if frames else None, number)
    if not is_whole(frames, head, len(content)):
        raise ValueError(f"a part of {path.name} is missing or fails its checksum")
    return StoredBlock((unpacked(frame.batch, layout) for frame in frames[1:]), layout)


def is_whole(frames: list[Frame], head: StretchHead, size: int) -> bool:
    is_complete = [frame.serial for frame in frames] == list(range(head.blocks + 1))
    return is_complete and sum(frame.stop - frame.start for frame in frames) == size


class OpenStretch:
    """What a log holds so far. Adding to it costs next to nothing, since the counting waits until someone asks."""

    def __init__(self, head: StretchHead, layout: Layout) -> None:
        self.number = head.number
        self.began_s = head.tally.running_s
        self._tally, self._layout = head.tally, layout
        self._uncounted: list[Batch] = []
        self._uncounted_bytes, self._may_have_dropped = 0, False
        self._loose: list[Batch] = []
        self._room = BLOCK_BYTES, BLOCK_STEPS * layout.dtype.itemsize
        self._loose_bytes = self._loose_step_bytes = 0
        self._full: list[Batch] = []
        self._packed: list[bytes] = []
        self._read: dict[bool, StoredBlock] = {}
        """The full blocks as one, and the rest as another."""

    @property
    def is_empty(self) -> bool:
        return not (self._full or self._loose)

    @property
    def tally(self) -> Tally:
        if self._uncounted:
            self._tally.add(Batch.joined(self._uncounted), self._layout)
            self._uncounted, self._uncounted_bytes, self._may_have_dropped = [], 0, False
        return self._tally

    @property
    def dropped(self) -> Dropped:
        """The tally's, which seldom needs a count."""
        return (self.tally if self._may_have_dropped else self._tally).dropped

    def add(self, batch: Batch) -> None:
        self._uncounted.append(batch)
        self._uncounted_bytes += batch.size
        self._may_have_dropped |= DROPPED_FACT.encode() in batch.facts
        if self._uncounted_bytes >= _COUNTED_BYTES:
            _ = self.tally  # which lets go of the batches
        if not any(batch[1:]):
            return
        self._loose.append(batch)
        self._loose_bytes += batch.size
        self._loose_step_bytes += len(batch.steps)
        self._read.pop(False, None)
        if self._loose_bytes >= self._room[0] or self._loose_step_bytes >= self._room[1]:
            self._end_block()

    def _end_block(self) -> None:
        if self._loose:
            self._full.append(Batch.joined(self._loose))
            self._loose, self._loose_bytes, self._loose_step_bytes, self._read = [], 0, 0, {}

    def blocks(self) -> list[StoredBlock]:
        for is_full, batches in ((True, self._full), (False, self._loose)):
            if batches and is_full not in self._read:
                self._read[is_full] = StoredBlock(batches, self._layout)
        return [self._read[is_full] for is_full in (True, False) if is_full in self._read]

    def pack(self) -> None:
        """A writer does this as it goes, so that closing takes no long turn from a thread that ticks."""
        for batch in self._full[len(self._packed) :]:
            self._packed.append(framed(FrameKind.PACKED, len(self._packed) + 1, packed(batch, self._layout)))

    def closed(self, tally: Tally | None = None) -> bytes:
        """The file that takes the log's place."""
        self._end_block()
        self.pack()
        plants = [self._layout.records(batch.steps)["plant"] for batch in self._full]
        steps, prior_steps = sum(map(len, plants)), sum(int((part == PRIOR_PLANT).sum()) for part in plants)
        head = StretchHead(self.number, tally or self.tally, len(self._packed), steps, prior_steps)
        return b"".join([head.frame(), *self._packed])
