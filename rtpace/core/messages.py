"""What a learner sends to its controllers."""

import zlib
from dataclasses import dataclass
from typing import NamedTuple

from rtpace.core.arrays import Floats, Ids
from rtpace.core.samples import Source
from rtpace.learners.pac.rule import Rule


class Changes(NamedTuple):
    """New units, which start with one active sample, then the values and active counts that changed."""

    points: Floats
    actions: Ids
    value_ids: Ids
    values: Floats
    active_ids: Ids
    active: Ids

    def digest(self) -> int:
        checksum = 0
        for array in self:
            checksum = zlib.crc32(array, checksum)  # type: ignore[arg-type]
        return checksum


@dataclass(frozen=True, slots=True)
class Snapshot:
    """Snapshots count up from 0, the empty set. A whole one carries the rule. Others build on the one before."""

    number: int
    epoch: int
    """The number of the epoch's first snapshot. Within an epoch the rule is fixed and units are only appended."""
    converged: bool
    processed: int
    """It includes this many samples, from the start of the learner's order."""
    includes: dict[Source, int]
    """The sequence number of each source's last included sample."""
    changes: Changes
    rule: Rule | None = None


class Publication(NamedTuple):
    """One line of a learner's schedule. With the order of samples, these lines rebuild every snapshot."""

    number: int
    processed: int
    work: int
    converged: bool
    units: int
    refused: int
    digest: int
    rule: Rule | None = None
    """Set if the snapshot starts an epoch: all samples so far were ingested again under this rule."""


@dataclass(frozen=True)
class Acknowledgement:
    """Sent when samples have been processed and journalled, and as a heartbeat."""

    includes: dict[Source, int]
    snapshot: int
    converged: bool
    delay_steps: int
    lineage: int = 0
    """Names the learner's journal. Snapshot numbers mean nothing outside it."""
    resumed_at: int = 0
    """The last snapshot that the journal held when the learner's process started."""
    terms: int = 0
    """A digest of what a controller must agree on."""
    accepting: bool = True


class Request(NamedTuple):
    """For a whole snapshot, from this chunk on. Snapshot 0 asks for the newest."""

    snapshot: int
    chunk: int
