"""The record of one step, which is also the sample that the learner gets."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

PRIOR_PLANT = -1
"""The plant index of samples that were loaded before the run, not produced by it."""


@dataclass(frozen=True)
class Layout:
    """The sizes that fix a run's sample record. A part that the run does not use has size 0."""

    observations: int
    contexts: int = 0
    features: int = 0
    """Outputs of the user's feature function. They travel with the sample, so the learner runs no user code."""
    mask_bytes: int = 0
    """Allowed actions as bits, lowest action in the lowest bit."""
    bounds: int = 0
    """1 if the user gives a bound on Q for each state."""

    @cached_property
    def dtype(self) -> np.dtype[np.void]:
        """Packed and little-endian: these bytes are the wire format."""
        return np.dtype(
            [
                ("plant", "<i4"),
                ("boot", "<i4"),
                ("sequence", "<i8"),
                ("episode", "<i8"),
                ("step", "<i8"),  # within the episode
                ("action", "<i4"),
                ("reward", "<f8"),
                ("terminated", "?"),
                ("truncated", "?"),
                ("snapshot", "<i8"),  # the one that chose the action
                ("settled", "<i8"),  # the newest converged snapshot adopted before the action
                ("time_ns", "<i8"),  # since the boot, on the controller's own clock
                ("lateness_ns", "<i8"),
                ("decide_ns", "<i8"),
                ("missed", "<i4"),  # tick slots skipped just before this one
                ("obs", "<f8", (self.observations,)),
                ("next_obs", "<f8", (self.observations,)),
                ("context", "<f8", (self.contexts,)),
                ("features", "<f8", (self.features,)),
                ("next_features", "<f8", (self.features,)),
                ("mask", "u1", (self.mask_bytes,)),
                ("next_mask", "u1", (self.mask_bytes,)),
                ("bound", "<f8", (self.bounds,)),
                ("next_bound", "<f8", (self.bounds,)),
            ]
        )
