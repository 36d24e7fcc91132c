"""What a learner and its controllers say to each other, beside samples and snapshots."""

from dataclasses import dataclass
from typing import NamedTuple

from rtpace.core.samples import Source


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
