"""Home Assistant's history of thermostats and the like, whose rows go on with their attributes."""

from collections.abc import Sequence

from rtpace.logs.tables.columns import plain

COLUMNS = ("entity_id", "state", "last_changed")
_FIRST_ATTRIBUTES = ("current_temperature", "action")


def has_attributes(header: Sequence[str]) -> bool:
    return tuple(map(plain, header[:4])) in [(*COLUMNS, attribute) for attribute in _FIRST_ATTRIBUTES]


class Attributes:
    """Makes each attribute a signal of its own, such as climate.hall.hvac_action."""

    def __init__(self, header: Sequence[str]) -> None:
        self._names = [name.strip() for name in header[len(COLUMNS) :]]
        self._seen: set[str] = set()

    def changes(self, cells: list[str]) -> list[list[str]]:
        """A row stops after its last attribute. One that the entity had before, and now lacks, is unavailable."""
        if not len(COLUMNS) <= len(cells) <= len(COLUMNS) + len(self._names):
            return [cells]
        entity, state, time, *values = cells
        changes = [[entity, state, time]]
        for name, value in zip(self._names, values + [""] * len(self._names), strict=False):
            signal = f"{entity.strip()}.{name}"
            if value.strip() or signal in self._seen:
                self._seen.add(signal)
                changes.append([signal, value, time])
        return changes
