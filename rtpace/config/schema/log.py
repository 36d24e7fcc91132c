"""The `log` section: how to read outside logs, for a replay or a prior."""

import zoneinfo
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, FiniteFloat, PositiveFloat, field_validator

from rtpace.core.settings import Section

MAX_AGE_S = 3600.0
MAX_SILENT_PERIODS = 100
"""With no `max_age_s`, how long a reading holds, in a log and from a live sensor."""
TIME_UNITS_S = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "\N{GREEK SMALL LETTER MU}s", "micros", "microseconds"), 1e-6),
    "ns": 1e-9,
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    "days": 86_400.0,
}


def _number_as_text(given: object) -> object:
    return str(given) if type(given) is int else given


class LogSection(Section):
    columns: dict[str, Annotated[str, BeforeValidator(_number_as_text)]] = {}
    """From our name for a column or signal to the log's, or to the column's number from 1."""
    actions: dict[str, str] = {}
    """From the log's word for an action to the plant's."""
    actions_are: Literal["indices", "names", "values"] | None = None
    action_tolerance: float = Field(default=0.001, ge=0, le=0.5)
    """How far a logged value may be from an action's, as a share of the step between actions."""
    action_ranges: dict[str, tuple[FiniteFloat, FiniteFloat]] = {}
    """For a continuous action that is logged in other units: what the log has for the two ends of its range."""
    decimal: Literal[".", ","] | None = None
    time_format: str | None = None
    """The unit of times that are numbers, or the strptime format of written ones, or of their dates alone."""
    time_zone: str | None = None
    """Of times with no offset."""
    action_row: Literal["same", "next"] = "same"
    outcome_row: Literal["same", "next"] = "same"
    """In a time series, where the reward and flags stand: beside the state acted on, or the one reached."""
    time_tolerance: float = Field(default=0.25, gt=0, lt=0.5)
    """How far two rows may be from one period apart, as a share of the period."""
    max_age_s: PositiveFloat | dict[str, PositiveFloat] = {}
    skip_bad_rows: bool = False

    @field_validator("time_format")
    @classmethod
    def _is_a_format(cls, given: str | None) -> str | None:
        if given is not None and "%" not in given and given not in TIME_UNITS_S:
            raise ValueError("log.time_format must be ns, us, ms, s, min, h or days, or a format such as %d/%m/%Y")
        return given

    @field_validator("time_zone")
    @classmethod
    def _is_a_zone(cls, given: str | None) -> str | None:
        try:
            return given and zoneinfo.ZoneInfo(given).key
        except (KeyError, OSError, ValueError):
            raise ValueError("log.time_zone must be a time zone's name, such as Europe/Berlin") from None
