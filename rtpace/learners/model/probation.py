"""A new actor on the real plant. The model preferred it, but the model may be wrong just where it goes."""

import math

import numpy as np

from rtpace.core.arrays import Floats, Records, State
from rtpace.core.learner import Recipe
from rtpace.learners.experience import Experience
from rtpace.learners.model.policy import Strategy
from rtpace.learners.model.trials import MAX_STEPS, Rehearsal
from rtpace.learners.saved import Saved
from rtpace.learners.stored import array_parts

EPISODES = 5
"""After so many, it has passed."""
STANDARD_ERRORS = 3
FORGIVEN_LOSS = 0.05
"""For each step, in the model's units of reward."""


class Probation:
    def __init__(self, experience: Experience) -> None:
        self.has_failed = False
        self._experience = experience
        self._proven: Strategy | None = None
        self._proven_returns = np.empty(0)
        self._deviation = self._margin = 0.0
        self.last_snapshot = -1
        """The newest that ran before the present actor, or −1 if that is not known."""

    def state(self) -> State:
        state: State = {"last_snapshot": self.last_snapshot}
        if self._proven is not None:
            state |= {"proven": b"".join(array_parts(self._proven.arrays(0))), "returns": self._proven_returns.copy()}
            state |= {"deviation": self._deviation, "margin": self._margin, "has_failed": bool(self.has_failed)}
        return state

    def restore(self, saved: Saved, recipe: Recipe) -> None:
        self.last_snapshot = saved.count("last_snapshot", least=-1)
        if saved.has("proven"):
            recipe.policy().apply(arrays := saved.arrays("proven"))  # which checks that it fits the plant
            self._proven, self._proven_returns = Strategy.read(arrays, 0), saved.array("returns", np.float64, None)
            saved.check("returns", len(self._proven_returns))
            self._deviation, self._margin = saved.number("deviation"), saved.number("margin")
            self.has_failed = saved.flag("has_failed")

    def begin(self, replaced: Strategy | None, rehearsal: Rehearsal, reward_unit: float) -> None:
        """A new actor takes over from one that was itself deployed or, with None, from an explorer."""
        if replaced is None:
            self._proven = None
        elif self._proven is None and len(returns := self._returns()):
            self._proven, self._proven_returns = replaced, returns
            self._deviation = max(rehearsal.deviation, float(returns.std()))  # a few real ones may agree by chance
            self._margin = FORGIVEN_LOSS * reward_unit * rehearsal.steps
        self.hand_over()

    def look(self) -> None:
        if self._proven is not None and len(returns := self._returns()):
            error = self._deviation * math.sqrt(1 / len(returns) + 1 / len(self._proven_returns))
            self.has_failed = self._proven_returns.mean() - returns.mean() > STANDARD_ERRORS * error + self._margin
            if len(returns) >= EPISODES and not self.has_failed:
                self._proven = None

    def revert(self) -> Strategy:
        """What to deploy again, once it `has_failed`."""
        assert self._proven is not None
        proven, self._proven, self.has_failed = self._proven, None, False
        self.hand_over()
        return proven

    def hand_over(self) -> None:
        """Only episodes from now on are the present actor's."""
        self.last_snapshot = int(self._experience.newest(1).records["snapshot"].max(initial=0))

    def _returns(self) -> Floats:
        return returns_after(self.last_snapshot, self._experience.newest(2 * EPISODES * MAX_STEPS).records)


def returns_after(snapshot: int, records: Records) -> Floats:
    """Of the whole episodes that later snapshots ran. A long one counts as several, of `MAX_STEPS` each."""
    records = records[records["snapshot"] > snapshot]
    records = records[np.lexsort((records["sequence"], records["boot"], records["plant"]))]
    places = records["step"] % MAX_STEPS
    is_last = records["terminated"] | (places == MAX_STEPS - 1) | (records["truncated"] & (records["step"] < MAX_STEPS))
    lasts = np.flatnonzero(is_last)
    firsts = lasts - places[lasts]
    is_whole = (firsts >= 0) & (records["sequence"][lasts] - records["sequence"][firsts.clip(0)] == places[lasts])
    spans = zip(firsts[is_whole], lasts[is_whole], strict=True)
    return np.array([records["reward"][first : last + 1].sum() for first, last in spans])
