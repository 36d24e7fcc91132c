"""What a learner publishes, and a controller's copy of its policy."""

import copy
import zlib
from collections import deque
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from rtpace.core.actions import Action
from rtpace.core.arrays import Arrays, Floats
from rtpace.core.learner import Recipe
from rtpace.core.samples import Source
from rtpace.cython_ext.control import Decider


class Phase(StrEnum):
    EXPLORING = "exploring"
    EXPLOITING = "exploiting"
    """The learner takes no more samples, so its policy stays as it is."""


ORDERED_PHASES = {"explore": Phase.EXPLORING, "exploit": Phase.EXPLOITING, "relearn": Phase.EXPLORING}
"""By the operator's word for each."""
MAX_CHANGES = 4
"""What came before so many is forgotten."""


@dataclass(frozen=True)
class Epoch:
    """A stretch of snapshots that build on each other. Its learner is built anew from the samples so far."""

    recipe: Recipe
    samples: int = 0
    """So many are screened for bad readings, and converged on, before the learner takes more."""
    phase: Phase = Phase.EXPLORING
    arithmetic: int = field(default=0, compare=False)
    """The recipe's, when the epoch was made. It is a record and no setting."""
    is_remembered: bool = field(default=False, compare=False)
    """It was built from the samples that the publisher remembered, and not from all. That is a record too."""
    changes: tuple[int, ...] = ()
    """The counts of samples at which the operator said that the plant had changed."""

    @property
    def forgotten(self) -> int:
        """Its learner gets no sample from before this one."""
        if not self.changes or self.recipe.remembers:
            return 0
        if not self.recipe.relearns:
            return self.changes[-1]
        return self.changes[0] if len(self.changes) == MAX_CHANGES else 0

    @property
    def predates_screen(self) -> bool:
        """Whether it is of 0.1.0, which learned from suspect samples too, and planned in another way."""
        return self.arithmetic < min(self.recipe.arithmetic, 2)

    @cached_property
    def exploits(self) -> bool:
        return self.phase is Phase.EXPLOITING


def last_explored(epochs: list[Epoch]) -> Epoch:
    return next(epoch for epoch in reversed(epochs) if not epoch.exploits)


@dataclass(frozen=True, slots=True)
class Snapshot:
    """Snapshots count up from 0, the empty policy. A whole one carries its epoch. Others change the one before."""

    number: int
    first: int
    """The number of its epoch's first snapshot."""
    converged: bool
    includes: dict[Source, int]
    """The sequence number of each source's last included sample."""
    size: int
    """Of the policy that has adopted it."""
    arrays: Arrays
    epoch: Epoch | None = None

    def digest(self) -> int:
        checksum = 0
        for array in self.arrays.values():
            checksum = zlib.crc32(np.ascontiguousarray(array), checksum)  # type: ignore[arg-type]
        return checksum


class Publication(NamedTuple):
    """One line of a learner's schedule. With the order of samples, these lines rebuild every snapshot."""

    number: int
    processed: int
    work: int
    converged: bool
    units: int
    refused: int
    digest: int
    epoch: Epoch | None = None
    """Set if the snapshot starts one."""
    stored: bytes = b""
    """Its arrays, packed, if the learner is not bit-exact. Empty if it changed nothing."""


UNPUBLISHED = Publication(number=0, processed=0, work=0, converged=True, units=0, refused=0, digest=0)
"""Stands for snapshot 0, the empty policy."""


class HeldPolicy:
    """Only ever holds a state that the learner published. Every policy that acts is built here."""

    def __init__(self, epoch: Epoch) -> None:
        self.policy = epoch.recipe.policy()
        self.epoch = epoch
        self.first = 0
        self.snapshot = 0
        self.settled = 0
        """The newest converged snapshot adopted so far. Adopting one closes delay intervals."""
        self.decider = Decider(self.policy)
        """For the compiled step. It is the same object for life."""

    def adopt(self, snapshot: Snapshot) -> bool:
        """Returns False, and changes nothing, if an earlier snapshot was missed. Old ones are ignored.

        The policy changes in place. One that decides on another thread takes snapshots by `swap` instead.
        """
        if snapshot.number <= self.snapshot:
            return True
        if snapshot.epoch is None and (snapshot.first, snapshot.number) != (self.first, self.snapshot + 1):
            return False
        policy = self.policy if snapshot.epoch is None else snapshot.epoch.recipe.policy()
        try:
            policy.apply(snapshot.arrays)
        except KeyError as error:
            raise ValueError(f"a snapshot without the array {error}") from None
        self.policy, self.epoch = policy, snapshot.epoch or self.epoch
        self.first, self.snapshot = snapshot.first, snapshot.number
        if snapshot.converged:
            self.settled = snapshot.number
        self.decider.turn_to(policy, self.snapshot, self.settled)
        return True

    def has_data(self, inputs: Floats, action: Action, radii: float) -> bool:
        column = 0 if isinstance(action, tuple) else action
        return bool(self.policy.has_data(inputs[None], np.array([column], np.int32), radii)[0])

    def whole(self) -> Snapshot:
        """A copy, since it is written to disk while later snapshots are applied."""
        arrays = {name: array.copy() for name, array in self.policy.arrays().items()}
        converged = self.settled == self.snapshot
        return Snapshot(self.snapshot, self.first, converged, {}, self.policy.size, arrays, self.epoch)

    def twin(self, is_for_whole: bool = False) -> "HeldPolicy":
        """A copy that can adopt snapshots while this one goes on deciding. A whole one needs nothing of the policy."""
        twin = copy.copy(self)
        twin.policy = self.epoch.recipe.policy() if is_for_whole else self.policy.copy()
        twin.decider = Decider(twin.policy)
        return twin

    def swap(self, twin: "HeldPolicy") -> None:
        """Trade states, at once. Controllers keep their reference to this object, and no longer read the twin's."""
        ours, theirs = vars(self) | {"decider": twin.decider}, vars(twin) | {"decider": self.decider}
        self.__dict__, twin.__dict__ = theirs, ours
        for held in (self, twin):
            held.decider.turn_to(held.policy, held.snapshot, held.settled)


_Moment = TypeVar("_Moment", int, tuple[int, int])


class SimulatedDelay(Generic[_Moment]):
    """Where there is no clock: holds snapshots back, by `delay` steps or until `update_every` are over."""

    def __init__(self, held: HeldPolicy, delay: int | None, update_every: int | None) -> None:
        self.held = held
        self._delay, self._update_every = delay or 0, update_every or 1
        self._arriving: deque[tuple[_Moment, Snapshot]] = deque()

    def horizon(self, step: int) -> int:
        """Before this step, the policy adopts all that was learned from steps earlier than the result."""
        return step - step % self._update_every - self._delay

    def send(self, snapshot: Snapshot, newest_sample: _Moment) -> None:
        self._arriving.append((newest_sample, snapshot))

    def adopt_before(self, horizon: _Moment) -> None:
        while self._arriving and self._arriving[0][0] < horizon:
            self.held.adopt(self._arriving.popleft()[1])
