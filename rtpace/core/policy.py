"""The interface of a policy. Nothing outside learners/ knows more of one."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import ClassVar, NamedTuple, Self

import numpy as np

from rtpace.core.actions import Action, allowed
from rtpace.core.arrays import Arrays, Flags, Floats, Ids, Ints, Records
from rtpace.core.goal.recall import Recall
from rtpace.core.samples import Layout
from rtpace.cython_ext.kernels import stream_key


class Outlook(NamedTuple):
    """What a learner that settles by itself says of its own progress."""

    is_exploring: bool
    predicted_return: float | None
    """For an episode of the policy that a user would deploy. None until it has a model to predict from."""
    remarks: tuple[str, ...] = ()
    """What keeps it from doing better, for the user."""


class Policy(ABC):
    """It starts empty, and changes only in `apply`. `inputs` are those of `Layout.inputs`, or of its `Recall`."""

    doubts_while_learning: ClassVar[bool] = False
    """Where it has no data it hands over to the fallback even before it is frozen, in place of exploring there."""

    @property
    @abstractmethod
    def size(self) -> int:
        """How many units it holds."""

    @property
    def outlook(self) -> Outlook | None:
        """Only for a learner that is not bit-exact. If any of its policies has one, so has the empty one."""
        return None

    @property
    def kernel(self) -> object | None:
        """If it is compiled: what answers as `decide` does, without the GIL. See cython_ext/seams.pxi."""
        return None

    def new_recall(self) -> Recall | None:
        """If it decides on a plant's recent past: one that is empty. Every policy of a run gives the same."""
        return None

    def decide(self, inputs: Floats, mask: bytes, bound: float, key: int, sequence: int) -> Action:
        """The greedy action in one state, among those whose bit is set in `mask`. An empty mask allows all.

        `bound` caps the state's values. Take any randomness from `key` and `sequence`, so that the step replays.
        The policy of a box overrides this, ignores the mask, and gives a tuple of floats inside the box.
        """
        q = np.minimum(self.values(inputs[None])[0], bound)
        return int((np.where(allowed(mask, len(q)), q, -np.inf) if mask else q).argmax())

    @abstractmethod
    def values(self, inputs: Floats) -> Floats:
        """Q, with a row for each state and a column for each action. A box has one, for its own action."""

    @abstractmethod
    def has_data(self, inputs: Floats, actions: Ids, radii: float) -> Flags:
        """For each state and its action, whether something was learned within so many times the policy's resolution.

        For a box the actions are zeros, which stand for its own.
        """

    @abstractmethod
    def apply(self, arrays: Arrays) -> None:
        """Take a snapshot's arrays. They come from a file or the network: if they do not fit, raise a ValueError."""

    @abstractmethod
    def arrays(self) -> Arrays:
        """What would turn an empty policy into this one. The names `description` and `file` are taken."""

    def copy(self) -> Self:
        """It is called on another thread, while this one goes on deciding."""
        return copy.deepcopy(self)


def questions(
    policy: Policy, layout: Layout, seed: int, steps: Records, rows: Ints | None = None
) -> Iterator[tuple[Floats, bytes, float, int, int]]:
    """The arguments with which the controller called `decide` in each of these rows, by default in all.

    A policy may look at the steps before a row, so give each plant's steps together and in order.
    """
    asked, recall = steps if rows is None else steps[rows], policy.new_recall()
    each: Iterable[Floats]
    if recall is None:
        each = np.ascontiguousarray(layout.inputs(asked))
    else:
        each = recall.replayed(steps, range(len(steps)) if rows is None else rows.tolist())
    plants, boots, sequences = (asked[name].tolist() for name in ("plant", "boot", "sequence"))
    masks = map(bytes, asked["mask"]) if layout.mask_bytes else [b""] * len(asked)
    bounds = asked["bound"][:, 0].tolist() if layout.bounds else [math.inf] * len(asked)
    return zip(each, masks, bounds, map(stream_key, repeat(seed), plants, boots), sequences, strict=True)
