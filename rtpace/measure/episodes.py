"""Episodes and their returns, from steps that come all at once or batch by batch."""

import numpy as np

from rtpace.core.arrays import Floats, Ints, Records
from rtpace.core.samples import PRIOR_PLANT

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
        rows = np.argsort(np.append(self._last_keys[0], steps["plant"]), kind="stable")
        keys = np.hstack([self._last_keys, [steps[key] for key in _KEYS]])[:, rows]
        plant, boot, episode, sequence, step = keys
        rewards = np.append(self._so_far, steps["reward"] * self._gamma ** steps["step"])[rows]

        follows = np.append(False, (np.diff(plant) == 0) & (np.diff(boot) == 0) & (np.diff(sequence) == 1))
        starts = np.flatnonzero(~(follows & (episode == np.roll(episode, 1))))
        ends = np.append(starts[1:], len(rows)) - 1
        is_whole = (step == 0) | (sequence == 0) | follows
        returns = np.where(is_whole[starts], np.add.reduceat(rewards, starts), np.nan)

        is_last = np.append(np.diff(plant[ends]) != 0, True)
        self._last_keys, self._so_far = keys[:, ends[is_last]], returns[is_last]
        self._last_keys[_KEYS.index("step")] = 0

        has_ended = np.append(np.zeros(carried, bool), steps["terminated"] | steps["truncated"])[rows[ends]]
        finished = np.flatnonzero(has_ended & ~np.isnan(returns) & (plant[ends] != PRIOR_PLANT))
        finished = finished[np.argsort(rows[ends[finished]])]
        return rows[ends[finished]] - carried, returns[finished]


def compared_count(episodes: int) -> int:
    """How many of the first episodes are set against as many of the last."""
    return max(1, min(COMPARED_EPISODES, episodes // 5))


def episode_returns(steps: Records, gamma: float = 1.0) -> tuple[Ints, Floats]:
    return Episodes(gamma).add(steps)
