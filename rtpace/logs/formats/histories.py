"""Exports of Home Assistant and InfluxDB, whose rows have to be rewritten to make one table."""

from rtpace.config.schema.log import LogSection
from rtpace.core.errors import InputError
from rtpace.logs.tables.columns import plain

_STATE = ["entity_id", "state", "last_changed"]
_FIRST_ATTRIBUTES = ("current_temperature", "action")
_INFLUX = ["", "result", "table"]


class _Attributes:
    """Makes each attribute of a thermostat or the like a signal of its own, such as climate.hall.hvac_action."""

    names = _STATE

    def __init__(self, header: list[str]) -> None:
        self._attributes = header[len(_STATE) :]
        self._seen: set[str] = set()

    def changes(self, line: int, cells: list[str]) -> list[list[str]]:
        """A row stops after its last attribute. One that the entity had before, and now lacks, is unavailable."""
        if not len(_STATE) <= len(cells) <= len(_STATE) + len(self._attributes):
            return [cells]
        entity, state, time, *values = cells
        values += [""] * len(self._attributes)
        signals = {f"{entity.strip()}.{name}": value for name, value in zip(self._attributes, values, strict=False)}
        self._seen.update(signal for signal, value in signals.items() if value.strip())
        return [[entity, state, time], *([*change, time] for change in signals.items() if change[0] in self._seen)]


class _Influx:
    """Each of its tables has a header, and may have other tags. Many a writer calls every field "value"."""

    def __init__(self, header: list[str], settings: LogSection) -> None:
        self.names = self._header = header
        self._row = dict.fromkeys(header, "")
        self._tags = () if "value" in settings.columns.values() else ("entity_id", "topic", "_measurement")

    def changes(self, line: int, cells: list[str]) -> list[list[str]]:
        if cells[:2] == ["", "error"]:
            raise InputError(f"line {line}: InfluxDB ended this export with an error")
        if cells[:3] == _INFLUX:
            if "_field" not in cells and set(self.names) - set(cells):
                raise InputError(f"its columns change at line {line}")
            self._header = cells
        if cells == self._header or cells[:1] in (["#datatype"], ["#group"], ["#default"]):
            return []
        if len(cells) != len(self._header):
            return [cells]
        self._row.update(zip(self._header, cells, strict=True))
        if self._row.get("_field") == "value":
            self._row["_field"] = next((self._row[tag] for tag in self._tags if tag in self._header), "value")
        return [[self._row[name] for name in self.names]]


def history_of(header: list[str], settings: LogSection) -> _Attributes | _Influx | None:
    if list(map(plain, header[:4])) in [[*_STATE, attribute] for attribute in _FIRST_ATTRIBUTES]:
        return _Attributes(header)
    return _Influx(header, settings) if header[:3] == _INFLUX or "_field" in header else None
