"""A run's set-up, as its journal keeps it."""

from dataclasses import dataclass
from typing import Any

from rtpace.core.samples import Layout
from rtpace.core.spec import PlantSpec
from rtpace.learners.pac.rule import Rule

Groups = tuple[int, ...]
"""The number of each plant's group, or empty if all are in one. A group is recorded as one more context value."""


@dataclass(frozen=True)
class Header:
    """All that is needed to replay and measure a run without the user's code."""

    spec: PlantSpec
    layout: Layout
    rule: Rule
    seed: int
    learners: int
    config: dict[str, Any]
    config_folder: str
    groups: Groups | None = None
    """None in a journal from 0.1.0, which has only the groups that its configuration states."""

    def learner_of(self, plant: int) -> int:
        return plant % self.learners
