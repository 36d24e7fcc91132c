"""A controller's set points, as its operator orders and sees them, and as its folder keeps them."""

import math
from collections.abc import Callable, Mapping, Sequence

from rtpace.core.controller import Station
from rtpace.core.errors import InputError
from rtpace.core.goal.definition import Goal
from rtpace.core.safety import Values
from rtpace.host.faults import log
from rtpace.host.text import printable
from rtpace.measure.memory import Memory
from rtpace.runtime.operator.status import MAX_LOOP_NAME, MAX_REPORTED_LOOPS, Loop


class Loops:
    """The thread that ticks and the one that takes orders share it."""

    def __init__(
        self, goal: Goal | None, stations: Sequence[Station], observations: Callable[[], Mapping[int, Values]]
    ) -> None:
        self._tracks = goal.tracks if goal else ()
        self._set_points = {one.index: one.set_points for one in stations if one.set_points}
        self._observations = observations

    def order(self, wanted: Mapping[str, float], only: int | None) -> None:
        """All plants have one goal, so if any refuses, the first does and nothing has changed."""
        if not self._tracks:
            raise InputError("its configuration has no goal.track, so there is no set point")
        for plant, set_points in self._set_points.items():
            if only in (None, plant):
                set_points.order(wanted)

    def recall(self, memory: Memory) -> None:
        for plant, set_points in self._set_points.items():
            for reason in set_points.resume(memory.set_points.get(str(plant), {})):
                log.warning("%s", printable(f"plant {plant} drops an ordered set point: {reason}"))

    def remember(self, memory: Memory) -> None:
        if self._set_points:
            ours = {str(plant): set_points.standing() for plant, set_points in self._set_points.items()}
            memory.set_points = {plant: orders for plant, orders in (memory.set_points | ours).items() if orders}

    def figures(self) -> list[Loop]:
        loops: list[Loop] = []
        observations = self._observations()
        for plant, set_points in self._set_points.items():
            values, orders = observations.get(plant, ()), set_points.standing()
            for track in self._tracks:
                if len(loops) == MAX_REPORTED_LOOPS:
                    return loops
                wanted = _known(values, track.set_point) if track.to is None else set_points.in_force(track)
                reading = _known(values, track.reading)
                loops.append(Loop(plant, f"{track.name:.{MAX_LOOP_NAME}}", reading, wanted, track.name in orders))
        return loops


def _known(values: Values, place: int) -> float | None:
    return values[place] if place < len(values) and math.isfinite(values[place]) else None
