"""Episodes, from steps that arrive in batches."""

import numpy as np

from rtpace.core.arrays import Records, State
from rtpace.core.samples import Layout, joined
from rtpace.measure.episodes import COMPARED_EPISODES, Episodes
from rtpace.measure.plants import lots_of
from rtpace.report.page.series import Curve

SHOWN_STEPS = 2000
"""Of one episode."""
SAMPLE_BYTES = 6 * 2**20


class Returns:
    """Of the episodes that were seen whole, in order of completion."""

    def __init__(self, layout: Layout) -> None:
        self.curve = Curve()
        self.starts = layout.records(b"")
        """The first steps of the newest episodes."""
        self._episodes = Episodes()

    def add(self, steps: Records) -> None:
        starts = steps[np.flatnonzero(steps["step"] == 0)[-COMPARED_EPISODES:]]
        self.starts = joined([self.starts, starts], steps.dtype)[-COMPARED_EPISODES:]
        _, returns = self._episodes.add(steps)
        self.curve.add(self.curve.count + np.arange(len(returns)), returns)

    def state(self) -> State:
        return {"curve": self.curve.state(), "starts": self.starts, "episodes": self._episodes.state()}

    def restore(self, state: State) -> None:
        self.curve.restore(state["curve"])
        self._episodes.restore(state["episodes"])
        self.starts = state["starts"]


class StepSample:
    """An even share of the steps, in their order. All of them, if they are few."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._share = layout, 1.0
        self._parts = [layout.records(b"")]

    @property
    def steps(self) -> Records:
        self._parts = [self._layout.joined(self._parts)]
        return self._parts[0]

    def add(self, steps: Records) -> None:
        self._parts.append(steps.compress(lots_of(steps) <= self._share))
        while sum(part.nbytes for part in self._parts) > SAMPLE_BYTES:
            self._share /= 2
            self._parts = [part.compress(lots_of(part) <= self._share) for part in [self.steps]]

    def state(self) -> State:
        return {"share": self._share, "steps": self.steps}

    def restore(self, state: State) -> None:
        self._share, self._parts = state["share"], [state["steps"]]


class Trajectories:
    """The first and the last episode of the plant that acted first."""

    def __init__(self, layout: Layout) -> None:
        self._head = self.newest = layout.records(b"")

    def add(self, steps: Records) -> None:
        rows = np.flatnonzero(steps["plant"] == (self._head if len(self._head) else steps)["plant"][0])
        self._head = joined([self._head, steps[rows[: SHOWN_STEPS - len(self._head)]]], steps.dtype)
        self.newest = joined([self.newest, steps[rows[-2 * SHOWN_STEPS :]]], steps.dtype)[-2 * SHOWN_STEPS :]

    def state(self) -> State:
        return {"head": self._head, "newest": self.newest}

    def restore(self, state: State) -> None:
        self._head, self.newest = state["head"], state["newest"]

    @property
    def first(self) -> Records:
        """The first that is shown from its start, if there is one."""
        episodes = _episodes(self._head)
        return next((one for one in episodes if one["step"][0] == 0), episodes[0])

    @property
    def last(self) -> Records:
        """The last that finished, unless the one that is under way fills the chart."""
        *earlier, latest = _episodes(self.newest)
        if earlier and len(latest) < SHOWN_STEPS and not (latest["terminated"][-1] or latest["truncated"][-1]):
            latest = earlier[-1]
        return latest[-SHOWN_STEPS:]


def _episodes(steps: Records) -> list[Records]:
    return np.split(
        steps,
        np.flatnonzero(
            (np.diff(steps["episode"]) != 0) | (np.diff(steps["sequence"]) != 1) | (np.diff(steps["boot"]) != 0)
        )
        + 1,
    )
