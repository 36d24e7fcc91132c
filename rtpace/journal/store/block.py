"""A batch as arrays: packing it, and finding steps and snapshots in it."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from rtpace.core.arrays import Flags, Ints, Records
from rtpace.core.samples import Layout, Source
from rtpace.core.snapshot import Publication
from rtpace.journal.store.frames import INTAKE, LINE, Batch, BySource, source_keys
from rtpace.journal.store.packing import pack_records, squeeze, unpack_records, unsqueeze
from rtpace.learners.stored import EPOCH


def packed(batch: Batch, layout: Layout) -> Batch:
    """Without its facts, which a closed stretch has in its tally."""
    steps = BySource(layout.records(batch.steps)).sorted()
    intake, lines = np.frombuffer(batch.intake, INTAKE), np.frombuffer(batch.lines, LINE)
    return Batch(b"", pack_records(steps), pack_records(intake), pack_records(lines), squeeze(batch.attached))


def unpacked(batch: Batch, layout: Layout) -> Batch:
    parts = map(unpack_records, batch[1:4], (layout.dtype, INTAKE, LINE))
    return Batch(b"", *(part.tobytes() for part in (*parts, unsqueeze(batch.attached))))


class StoredBlock:
    def __init__(self, batches: Iterable[Batch], layout: Layout) -> None:
        steps, intake, lines, attached = wholes = [bytearray() for _ in range(4)]
        for batch in batches:  # one by one, since fresh memory costs as much as unpacking does
            for whole, part in zip(wholes, batch[1:], strict=True):
                whole += part
        self.steps = layout.records(memoryview(steps).toreadonly())
        """Each source's are in order, but need not be together."""
        self.intake, self.lines = np.frombuffer(intake, INTAKE), np.frombuffer(lines, LINE)
        self._attached = bytes(attached)

    @cached_property
    def _by_source(self) -> BySource:
        return BySource(self.steps)

    @cached_property
    def _sequences(self) -> Ints:
        return np.ascontiguousarray(self.steps["sequence"][self._by_source.order])

    @cached_property
    def _places(self) -> dict[Source, tuple[int, int]]:
        each = self._by_source
        return dict(zip(each.sources, zip(each.starts.tolist(), each.stops.tolist(), strict=True), strict=True))

    def source_steps(self, source: Source, start: int, count: int) -> Records:
        first, stop = self._places.get(source, (0, 0))
        first += int(np.searchsorted(self._sequences[first:stop], start))
        return self.steps.take(self._by_source.rows(np.arange(first, min(first + count, stop))))

    @cached_property
    def _index(self) -> tuple[Ints, int, Ints]:
        """The sources, and a number for each place that rises with its source and sequence number."""
        each, span = self._by_source, int(self._sequences.max()) + 1
        ranks = np.repeat(np.arange(len(each.starts)), each.stops - each.starts)
        return each.keys[each.starts], span, ranks * span + self._sequences

    def find(self, keys: Records) -> tuple[Ints, Flags]:
        """Where these (plant, boot, sequence) are among its steps, and whether they are there at all."""
        if not len(self.steps):
            return np.zeros(len(keys), np.int64), np.zeros(len(keys), bool)
        (sources, span, numbers), wanted, sequences = self._index, source_keys(keys), keys["sequence"]
        ranks = np.searchsorted(sources, wanted).clip(max=len(sources) - 1)
        sought, starts = ranks * span + sequences, self._by_source.starts
        places = (sought + (starts - numbers[starts])[ranks]).clip(0, len(numbers) - 1)  # unless some are missing
        astray = np.flatnonzero(numbers[places] != sought)
        places[astray] = np.searchsorted(numbers, sought[astray]).clip(max=len(numbers) - 1)
        are_there = (sources[ranks] == wanted) & (sequences < span) & (numbers[places] == sought)
        return self._by_source.rows(places), are_there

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
