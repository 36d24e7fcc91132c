"""The returns of the episodes that were seen whole."""

import numpy as np

from rtpace.core.arrays import Floats, Records, State
from rtpace.measure.episodes import Episodes
from rtpace.measure.plants import PlantColumns

LISTED_EPISODES = 10_000
"""So many of the first are kept, and as many of the newest."""


class ReturnTotals:
    def __init__(self) -> None:
        self.plants = PlantColumns(episodes=0, total_return=0.0)
        self._episodes = Episodes()
        self._returns, self._earned_by = np.zeros(0), np.zeros(0, np.int16)

    def add(self, steps: Records) -> None:
        ends, returns = self._episodes.add(steps)
        plants = steps["plant"][ends].astype(np.int64)
        self.plants.make_room(plants)
        self.plants.count("episodes", plants)
        self.plants.add("total_return", plants, returns)
        self._returns, self._earned_by = (
            np.delete(np.append(old, new.astype(old.dtype)), slice(LISTED_EPISODES, -LISTED_EPISODES))
            for old, new in ((self._returns, returns), (self._earned_by, plants))
        )

    def listed(self, plant: int | None = None) -> Floats:
        """In order of completion."""
        return self._returns if plant is None else self._returns[self._earned_by == plant]

    def state(self) -> State:
        listed = {"returns": self._returns, "earned_by": self._earned_by}
        return {"plants": self.plants.state(), "episodes": self._episodes.state(), **listed}

    def restore(self, state: State) -> None:
        self.plants.restore(state["plants"])
        self._episodes.restore(state["episodes"])
        self._returns, self._earned_by = state["returns"], state["earned_by"].reshape(state["returns"].shape)
