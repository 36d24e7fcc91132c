"""Episodes and their returns, from steps that come all at once or batch by batch."""

import numpy as np

from rtpace.core.arrays import Floats, Ints, Records, State
from rtpace.core.samples import PRIOR_PLANT
from rtpace.measure.plants import ByPlant

COMPARED_EPISODES = 50

_KEYS = ("plant", "boot", "episode", "sequence", "step")


class Episodes:
    def __init__(self, gamma: float = 1.0) -> None:
        self._gamma = gamma
        self._last_keys = np.empty((len(_KEYS), 0), np.int64)
        self._so_far = np.empty(0)
        """For each plant, its last step as if that were a whole episode, and that episode's return or NaN."""

    def add(self, steps: Records) -> tuple[Ints, Floats]:
        """The last row and the return of each episode that ends here. One with a missing part has no return."""
        carried = len(self._so_far)
        if not len(steps):
            return np.empty(0, np.int64), np.empty(0)
        order = ByPlant(np.append(self._last_keys[0], steps["plant"])).order
        rows = np.arange(carried + len(steps))[order]
        keys = [np.append(last, steps[key])[order] for key, last in zip(_KEYS, self._last_keys, strict=True)]
        plant, boot, episode, sequence, step = keys
        weights = 1.0 if self._gamma == 1 else self._gamma ** steps["step"]
        rewards = np.append(self._so_far, steps["reward"] * weights)[order]

        follows = np.append(False, (np.diff(plant) == 0) & (np.diff(boot) == 0) & (np.diff(sequence) == 1))
        starts = np.flatnonzero(begins := ~(follows & (episode == np.roll(episode, 1))))
        ends = np.append(starts[1:], len(rows)) - 1
        is_whole = (step == 0) | (sequence == 0) | follows
        # Unlike `reduceat`, this adds one by one, so that a return has the same bits whatever the batches.
        returns = np.where(is_whole[starts], np.bincount(np.cumsum(begins) - 1, rewards), np.nan)

        is_last = np.append(np.diff(plant[ends]) != 0, True)
        self._last_keys, self._so_far = np.array([key[ends[is_last]] for key in keys]), returns[is_last]
        self._last_keys[_KEYS.index("step")] = 0

        has_ended = np.append(np.zeros(carried, bool), steps["terminated"] | steps["truncated"])[rows[ends]]
        finished = np.flatnonzero(has_ended & ~np.isnan(returns) & (plant[ends] != PRIOR_PLANT))
        finished = finished[np.argsort(rows[ends[finished]])]
        return rows[ends[finished]] - carried, returns[finished]

    def state(self) -> State:
        return {**dict(zip(_KEYS, self._last_keys, strict=True)), "return": self._so_far}

    def restore(self, state: State) -> None:
        self._so_far = state["return"]
        self._last_keys = np.array([state[key] for key in _KEYS], np.int64).reshape(len(_KEYS), len(self._so_far))


def compared_count(episodes: int) -> int:
    """How many of the first episodes are set against as many of the last."""
    return max(1, min(COMPARED_EPISODES, episodes // 5))


def episode_returns(steps: Records, gamma: float = 1.0) -> tuple[Ints, Floats]:
    return Episodes(gamma).add(steps)
