"""Steps together with what their learners made of them. All measuring starts from these."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rtpace.core.arrays import Flags, Ints, Records
from rtpace.core.samples import PRIOR_PLANT
from rtpace.core.snapshot import Publication
from rtpace.measure.delay import Intervals, StepDelays

UNKNOWN = -1


@dataclass(frozen=True)
class Marked:
    """In the first learner's order. Each array has a row for each step."""

    steps: Records
    positions: Ints
    """In that order, or `UNKNOWN`."""
    updating: Flags
    units: Ints
    """The first learner's, once it had published the sample, or `UNKNOWN`."""
    is_known: Flags
    """Whether the plant's own learner has processed it, at a known place. The delays too are by that learner."""
    delays: StepDelays
    exploiting: Flags
    """Its controller held a frozen policy."""
    closed: Sequence[tuple[Intervals, Records]] = ()
    """The intervals that ended meanwhile, and the steps at which they did."""
    lines: Sequence[Publication] = ()
    """What the first learner published meanwhile."""

    @classmethod
    def bare(cls, steps: Records, first: int = UNKNOWN) -> Self:
        """With nothing from a learner."""
        count = len(steps)
        no, unknown = np.zeros(count, bool), np.full(count, UNKNOWN)
        return cls(
            steps, unknown if first < 0 else first + np.arange(count), no, unknown, no, StepDelays.none(count), no
        )

    def where(self, flags: Flags) -> Self:
        if flags.all():
            return self
        names = ("steps", "positions", "updating", "units", "is_known", "exploiting")
        columns = {name: getattr(self, name).compress(flags) for name in names}
        return replace(self, **columns, delays=StepDelays._make(column[flags] for column in self.delays))

    def produced(self) -> Self:
        """The plants' own steps, as opposed to prior samples."""
        return self.where(self.steps["plant"] != PRIOR_PLANT)
