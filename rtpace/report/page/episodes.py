"""Episodes, from steps that arrive in batches."""

import numpy as np

from rtpace.core.arrays import Floats, Records
from rtpace.core.samples import Layout
from rtpace.measure.episodes import COMPARED_EPISODES, Episodes, compared_count
from rtpace.report.page.series import Curve

SHOWN_STEPS = 2000
"""Of one episode."""


class Returns:
    """Of the episodes that were seen whole, in order of completion."""

    def __init__(self, layout: Layout) -> None:
        self.curve = Curve()
        self.starts = layout.records(b"")
        """The first steps of the newest episodes."""
        self._first, self._last = np.empty(0), np.empty(0)
        self._episodes = Episodes()

    def first_and_last(self) -> tuple[Floats, Floats]:
        """As many of each as the summary of a run compares."""
        count = compared_count(self.curve.count)
        return self._first[:count], self._last[-count:]

    def add(self, steps: Records) -> None:
        self.starts = joined(self.starts, steps[np.flatnonzero(steps["step"] == 0)[-COMPARED_EPISODES:]])
        self.starts = self.starts[-COMPARED_EPISODES:]
        _, returns = self._episodes.add(steps)
        self.curve.add(self.curve.count + np.arange(len(returns)), returns)
        self._first = np.append(self._first, returns[: COMPARED_EPISODES - len(self._first)])
        self._last = np.append(self._last, returns)[-COMPARED_EPISODES:]


class Trajectories:
    """The first and the last episode of the plant that acted first."""

    def __init__(self, layout: Layout) -> None:
        self._head = self.newest = layout.records(b"")

    def add(self, steps: Records) -> None:
        rows = np.flatnonzero(steps["plant"] == (self._head if len(self._head) else steps)["plant"][0])
        self._head = joined(self._head, steps[rows[: SHOWN_STEPS - len(self._head)]])
        self.newest = joined(self.newest, steps[rows[-2 * SHOWN_STEPS :]])[-2 * SHOWN_STEPS :]

    @property
    def first(self) -> Records:
        return _episodes(self._head)[0]

    @property
    def last(self) -> Records:
        """The last that finished, unless the one that is under way fills the chart."""
        *earlier, latest = _episodes(self.newest)
        if earlier and len(latest) < SHOWN_STEPS and not (latest["terminated"][-1] or latest["truncated"][-1]):
            latest = earlier[-1]
        return latest[-SHOWN_STEPS:]


def _episodes(steps: Records) -> list[Records]:
    return np.split(steps, np.flatnonzero((np.diff(steps["episode"]) != 0) | (np.diff(steps["boot"]) != 0)) + 1)


def joined(*parts: Records) -> Records:
    """`np.concatenate` would drop the records' padding."""
    return np.concatenate(parts, dtype=parts[0].dtype)
