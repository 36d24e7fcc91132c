"""What a controller keeps in its journal beside its steps, so that it outlives the process."""

from dataclasses import dataclass, field
from typing import Any

from rtpace.core.goal.set_points import Ordered


@dataclass
class Acquaintance:
    """What a controller knows of its learner."""

    lineage: int = 0
    process: str = ""
    snapshot: int = 0
    """The newest that was adopted."""
    since_boot: int = 0
    """Steps of earlier boots name the snapshots of another learner."""


@dataclass
class KeptCounts:
    """What the journal's steps cannot show."""

    unrecorded: int = 0
    unrecorded_missed: int = 0
    """Ticks that were missed before those steps."""
    settled: int = 0
    abandoned: dict[str, int] = field(default_factory=dict)
    """By "plant/boot"."""


@dataclass
class Memory:
    """Replace a field's value, and never change it in place: a shallow copy shows whether there is news to write."""

    holds: dict[str, str] = field(default_factory=dict)
    """Each scope's stops and latches, as the record that the broker keeps too."""
    set_points: dict[str, dict[str, Ordered]] = field(default_factory=dict)
    """Those that were ordered and still stand, by plant and reading."""
    exploiting: bool = False
    learner: Acquaintance = field(default_factory=Acquaintance)
    counts: KeptCounts | None = None
    device_links: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each plant's LinkStatistics."""
    stopped: bool = False
    """This and `latched_limits` are how version 1 kept its holds. Salvage sets it too."""
    latched_limits: dict[str, list[str]] = field(default_factory=dict)
