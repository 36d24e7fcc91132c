"""A batch as arrays: packing it, and finding steps and snapshots in it."""

from functools import cached_property

import numpy as np

from rtpace.core.arrays import Flags, Ints, Records
from rtpace.core.samples import Layout, Source
from rtpace.core.snapshot import Publication
from rtpace.journal.store.frames import INTAKE, LINE, Batch, in_source_order, source_keys, source_starts
from rtpace.journal.store.packing import pack_records, squeeze, unpack_records, unsqueeze
from rtpace.learners.stored import EPOCH


def packed(batch: Batch, layout: Layout) -> Batch:
    """Without its facts, which a closed stretch has in its tally."""
    steps = in_source_order(layout.records(batch.steps))
    intake, lines = np.frombuffer(batch.intake, INTAKE), np.frombuffer(batch.lines, LINE)
    return Batch(b"", pack_records(steps), pack_records(intake), pack_records(lines), squeeze(batch.attached))


def unpacked(batch: Batch, layout: Layout) -> Batch:
    parts = map(unpack_records, batch[1:4], (layout.dtype, INTAKE, LINE))
    return Batch(b"", *(part.tobytes() for part in (*parts, unsqueeze(batch.attached))))


class StoredBlock:
    def __init__(self, batch: Batch, layout: Layout) -> None:
        self.steps = in_source_order(layout.records(batch.steps))
        self.intake, self.lines = np.frombuffer(batch.intake, INTAKE), np.frombuffer(batch.lines, LINE)
        self._attached = batch.attached

    @cached_property
    def _rows(self) -> dict[Source, slice]:
        starts = source_starts(self.steps)
        stops = np.append(starts, len(self.steps))[1:]
        sources = self.steps[["plant", "boot"]][starts].tolist()
        return dict(zip(sources, map(slice, starts.tolist(), stops.tolist()), strict=True))

    def source_steps(self, source: Source, start: int, count: int) -> Records:
        own = self.steps[self._rows.get(source, slice(0))]
        first = int(np.searchsorted(self._sequences[self._rows.get(source, slice(0))], start))
        return own[first : first + count]

    @cached_property
    def _sequences(self) -> Ints:
        return np.ascontiguousarray(self.steps["sequence"])

    @cached_property
    def _index(self) -> tuple[Ints, int, Ints]:
        """The sources, and a number for each row that rises with its source and sequence number."""
        keys, span = source_keys(self.steps), int(self._sequences.max()) + 1
        sources = keys[source_starts(self.steps)]
        return sources, span, np.searchsorted(sources, keys) * span + self._sequences

    def find(self, keys: Records) -> tuple[Ints, Flags]:
        """Where these (plant, boot, sequence) are among its steps, and whether they are there at all."""
        if not len(self.steps):
            return np.zeros(len(keys), np.int64), np.zeros(len(keys), bool)
        (sources, span, places), wanted = self._index, source_keys(keys)
        ranks = np.searchsorted(sources, wanted).clip(max=len(sources) - 1)
        sought = ranks * span + keys["sequence"]
        rows = np.searchsorted(places, sought).clip(max=len(places) - 1)
        return rows, (sources[ranks] == wanted) & (keys["sequence"] < span) & (places[rows] == sought)

    def publications(self, learner: int, after: int, last: int) -> list[Publication]:
        """Those from number `after` + 1 to `last`."""
        lines = self.lines
        own = (lines["learner"] == learner) & (lines["number"] > after) & (lines["number"] <= last)
        stops = (lines["epoch_bytes"] + lines["policy_bytes"]).cumsum()[own].tolist()
        publications = []
        for (*figures, _, epoch_bytes, policy_bytes), stop in zip(lines[own].tolist(), stops, strict=True):
            middle = stop - policy_bytes
            epoch = EPOCH.validate_json(self._attached[middle - epoch_bytes : middle]) if epoch_bytes else None
            publications.append(Publication._make((*figures, epoch, self._attached[middle:stop])))
        return publications
