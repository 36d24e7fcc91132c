"""The last observations of one plant, for a policy that needs more than the present.

They follow from the recorded steps alone, so a decision on them replays like any other.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from rtpace.core.arrays import Floats, Records
from rtpace.core.goal.definition import Goal

RECALL_STEPS = 128
MAX_BRIDGED_STEPS = 8
"""After a longer gap, the past is forgotten."""
_ROOM = 4 * RECALL_STEPS


def bridge(goal: Goal, reached: Floats, observation: Floats, missed: int) -> Floats | None:
    """The observations after one step's end, up to the next one's start. None if there is a break between them.

    There are none if both show the same moment, as when a rig goes on into another episode.
    """
    differs = reached != observation
    differs[list(goal.wishes)] = False
    if not differs.any():
        return np.empty((0, len(observation)))
    if not 0 < missed <= MAX_BRIDGED_STEPS or np.isnan(reached).any():
        return None
    rows = reached + np.arange(1, missed + 1)[:, None] / missed * (observation - reached)
    # An output has held the last answer throughout, unless it is at rest: a command may expire at any point.
    held = [output.last for output in goal.outputs if observation[output.last] != output.rest]
    rows[:, held] = observation[held]
    rows[-1] = observation
    return rows


def missed_within_episode(steps: Records) -> np.ndarray:
    return np.where(steps["step"] > 0, steps["missed"], 0)


class Recall:
    def __init__(self, goal: Goal, observations: int) -> None:
        self._goal = goal
        self._rows = np.full((_ROOM, observations), np.nan)
        self._end = RECALL_STEPS

    def inputs(self, context: Floats) -> Floats:
        """`RECALL_STEPS` observations, oldest first and NaN where there was none, and then the context."""
        return np.concatenate([self._rows[self._end - RECALL_STEPS : self._end].reshape(-1), context])

    def before(self, observation: Floats, missed: int, context: Floats) -> Floats:
        """The inputs of a step that would begin here. It may never be recorded, so nothing is kept."""
        window, newest = self.inputs(context), self._rows[self._end - 1]
        if newest.tobytes() != observation.tobytes():
            self._lead_to(window[: RECALL_STEPS * len(newest)].reshape(RECALL_STEPS, -1), observation, missed)
        return window

    def add(self, observation: Floats, missed: int, reached: Floats) -> None:
        """A recorded step."""
        if self._rows[self._end - 1].tobytes() != observation.tobytes():
            self._lead_to(self._rows[self._end - RECALL_STEPS : self._end], observation, missed)
        self.reach(reached)

    def reach(self, observation: Floats) -> None:
        if self._end == _ROOM:
            self._rows[:RECALL_STEPS], self._end = self._rows[-RECALL_STEPS:], RECALL_STEPS
        self._rows[self._end] = observation
        self._end += 1

    def forget(self) -> None:
        self._rows[self._end - RECALL_STEPS : self._end] = np.nan

    def replayed(self, steps: Records, rows: Iterable[int]) -> Iterator[Floats]:
        """The inputs of these rows. Each plant's steps must be together and in order, and rising rows are quickest.

        While one is being looked at, this holds that step too, so `inputs` gives those of the state that it reached.
        """
        before, after, missed, following = steps["obs"], steps["next_obs"], missed_within_episode(steps), 0
        plants, boots = steps["plant"], steps["boot"]
        for row in rows:
            start = following if 0 < following <= row <= following + RECALL_STEPS else max(row - RECALL_STEPS, 0)
            for at in range(start, row + 1):
                is_another = at == 0 or plants[at] != plants[at - 1] or boots[at] != boots[at - 1]
                if is_another or at == start != following:
                    self.forget()
                if at == row:
                    inputs = self.before(before[at], int(missed[at]), steps["context"][at])
                self.add(before[at], int(missed[at]), after[at])
            following = row + 1
            yield inputs

    def _lead_to(self, window: Floats, observation: Floats, missed: int) -> None:
        rows = bridge(self._goal, window[-1], observation, missed)
        if rows is None:
            window[:] = np.nan
        elif len(rows):
            window[:] = np.concatenate([window[len(rows) :], rows])
        window[-1] = observation
