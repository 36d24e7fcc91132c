"""Telling a plant that has changed from a model that merely lacked data.

Either way, steps surprise the model. But only after a change can no model fit both them and the older ones.
"""

from typing import Self

import numpy as np

from rtpace.core.arrays import Flags, Records, State
from rtpace.core.learner import Task
from rtpace.learners.model.world.fitting import World
from rtpace.learners.saved import Saved

WINDOW_SAMPLES = 64
SURPRISE = 8
"""A miss of so many times the usual one."""
LEAST_SURPRISE = 0.1
"""As a share of a typical move, or of the rewards' deviation."""
SUSPICIOUS_SHARE = 0.2
"""Of a window."""
PATIENCE_WINDOWS = 8
"""So many in a row with few surprises end a suspicion."""
ALARM_SAMPLES = 64


class Watch:
    """It judges by the model of the first `fitted` samples. After a restart, that `world` must be fitted again."""

    def __init__(self, world: World | None, fitted: int) -> None:
        self.world, self.fitted = world, fitted
        self.since = 0
        """The number of the first surprising sample."""
        self._surprises: list[Records] = []
        self._quiet_windows = 0

    def state(self) -> State:
        state: State = {"fitted": self.fitted, "since": self.since, "quiet_windows": self._quiet_windows}
        return state | {"surprises": [{"records": one.copy()} for one in self._surprises]}

    @classmethod
    def restored(cls, saved: Saved, task: Task) -> Self:
        watch = cls(None, saved.count("fitted"))
        watch.since, watch._quiet_windows = saved.count("since"), saved.count("quiet_windows")
        watch._surprises = [one.records("records", task) for one in saved.parts("surprises")]
        return watch

    @property
    def _world(self) -> World:
        assert self.world is not None
        return self.world

    @property
    def is_suspicious(self) -> bool:
        return bool(self._surprises)

    @property
    def is_alarmed(self) -> bool:
        return sum(map(len, self._surprises)) >= ALARM_SAMPLES

    def look(self, window: Records, first_number: int) -> None:
        flags = self._are_surprising(window, self._world)
        if flags.mean() >= SUSPICIOUS_SHARE:
            self.since = self.since if self._surprises else first_number + int(flags.argmax())
            self._surprises.append(window[flags])
            self._quiet_windows = 0
        else:
            self._quiet_windows += 1
            if self._quiet_windows >= PATIENCE_WINDOWS:
                self._surprises = []

    def finds_change(self, refitted: World) -> bool:
        """Whether a model that was fitted to all the samples still misses the surprises, or now misses older ones."""
        evidence = self._world.evidence
        older = evidence.records[evidence.drawn(1024)]
        lost = self._are_surprising(older, refitted) & ~self._are_surprising(older, self._world)
        kept = self._are_surprising(np.concatenate(self._surprises, dtype=older.dtype), refitted)
        return bool(kept.mean() > 0.3 or lost.mean() > 0.1)

    def _are_surprising(self, records: Records, predicting: World) -> Flags:
        """Only steps that began where there was data can be. A stuck sensor is no reason to explore."""
        (usual, is_known), layout = self._world.usual_misses(records), self._world.evidence.layout
        are_missed = self._world.misses(records, predicting) > np.maximum(SURPRISE * usual, LEAST_SURPRISE)
        are_stuck = are_missed[:-1] & (np.ptp(layout.inputs(records), axis=0) == 0)[:, None]
        return np.asarray(is_known & are_missed.any(axis=0) & ~are_stuck.any(axis=0))
