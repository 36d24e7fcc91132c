"""The record of one step, which is also the sample that the learner gets."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from rtpace.core.actions import Action
from rtpace.core.arrays import Flags, Floats, Records

PRIOR_PLANT = -1
"""The plant index of samples that were loaded before the run, not produced by it."""

Source = tuple[int, int]
"""A plant's index and its controller's boot count. Sequence numbers start at 0 for each."""


class Chooser(IntEnum):
    """Who picked a step's action. Only the policy's choices can be verified."""

    POLICY = 0
    OTHER = 1
    """An outside controller, whose steps were watched or logged."""
    LIMIT = 2
    """The fallback, because the state was near a limit."""
    NO_DATA = 3
    """The fallback, because the learned policy had no data nearby."""
    SLEWED = 4
    """The policy, but a device's slew limit held its values back."""


BY_FALLBACK = (Chooser.LIMIT, Chooser.NO_DATA)


def by_fallback(steps: Records) -> Flags:
    return np.isin(steps["chooser"], BY_FALLBACK)


@dataclass(frozen=True)
class Layout:
    """The sizes that fix a run's sample record. A part that the run does not use has size 0."""

    observations: int
    contexts: int = 0
    features: int = 0
    """Outputs of the user's feature function. They travel with the sample, so the learner runs no user code."""
    mask_bytes: int = 0
    """Allowed actions as bits, lowest action in the lowest bit. A box has one bit, clear where the fallback acts."""
    bounds: int = 0
    """1 if the user gives a bound on Q for each state."""
    action_values: int = 0
    """The dimensions of a continuous action. The field `action` is then 0."""

    @cached_property
    def dtype(self) -> np.dtype[np.void]:
        """Little-endian and aligned: these bytes are the wire format. cython_ext/records.pxi writes them."""
        state = [
            ("obs", "<f8", (self.observations,)),
            ("features", "<f8", (self.features,)),
            ("bound", "<f8", (self.bounds,)),
            ("mask", "u1", (self.mask_bytes,)),
        ]
        return np.dtype(
            [
                ("plant", "<i4"),
                ("boot", "<i4"),
                ("sequence", "<i8"),
                ("episode", "<i8"),
                ("step", "<i8"),  # within the episode
                ("snapshot", "<i8"),  # the one that chose the action
                ("settled", "<i8"),  # the newest converged snapshot adopted before the action
                ("time_ns", "<i8"),  # since the boot, on the controller's own clock
                ("lateness_ns", "<i8"),
                ("decide_ns", "<i8"),
                ("missed", "<i4"),  # tick slots skipped just before this one
                ("action", "<i4"),
                ("reward", "<f8"),
                ("terminated", "?"),
                ("truncated", "?"),
                ("chooser", "u1"),
                ("action_values", "<f8", (self.action_values,)),
                ("context", "<f8", (self.contexts,)),
                *state,
                *((f"next_{name}", kind, shape) for name, kind, shape in state),
            ],
            align=True,
        )

    @cached_property
    def vector_fields(self) -> tuple[str, ...]:
        """The fields in use that hold the numbers of a state or an action."""
        fields: Mapping[str, Any] = self.dtype.fields or {}
        return tuple(
            name for name, (kind, *_) in fields.items() if kind.shape and kind.itemsize and kind.base.kind == "f"
        )

    @property
    def input_count(self) -> int:
        return (self.features or self.observations) + self.contexts

    @property
    def action_field(self) -> str:
        return "action_values" if self.action_values else "action"

    def records(self, packed: bytes | memoryview) -> Records:
        return np.frombuffer(packed, self.dtype)

    def joined(self, parts: Iterable[Records]) -> Records:
        """Quicker than `np.concatenate`, which also drops the records' padding."""
        return self.records(
            memoryview(bytearray().join([np.ascontiguousarray(part).view(np.uint8).data for part in parts]))
        )

    def actions(self, records: Records) -> list[Action]:
        """As `Policy.decide` gives them."""
        if self.action_values:
            return list(map(tuple, records["action_values"].tolist()))
        return list(records["action"].tolist())

    def inputs(self, records: Records, prefix: str = "") -> Floats:
        """What the metric reads: the features or the observation, then the context. Prefix "next_" gives s'."""
        own = records[prefix + ("features" if self.features else "obs")]
        return np.hstack([own, records["context"]]) if self.contexts else own
