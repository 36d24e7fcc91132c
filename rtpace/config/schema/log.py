"""The `log` section: how to read outside logs, for a replay or a prior."""

from typing import Literal

from pydantic import Field, FiniteFloat, PositiveFloat

from rtpace.core.settings import Section

MAX_AGE_S = 3600.0
MAX_SILENT_PERIODS = 100
"""With no `max_age_s`, how long a reading holds, in a log and from a live sensor."""


class LogSection(Section):
    columns: dict[str, str] = {}
    """From our name for a column or signal to the log's."""
    actions: dict[str, str] = {}
    """From the log's word for an action to the plant's."""
    actions_are: Literal["indices", "names", "values"] | None = None
    action_tolerance: float = Field(default=0.001, ge=0, le=0.5)
    """How far a logged value may be from an action's, as a share of the step between actions."""
    action_ranges: dict[str, tuple[FiniteFloat, FiniteFloat]] = {}
    """For a continuous action that is logged in other units: what the log has for the two ends of its range."""
    decimal: Literal[".", ","] | None = None
    action_row: Literal["same", "next"] = "same"
    outcome_row: Literal["same", "next"] = "same"
    """In a time series, where the reward and flags stand: beside the state acted on, or the one reached."""
    time_tolerance: float = Field(default=0.25, gt=0, lt=0.5)
    """How far two rows may be from one period apart, as a share of the period."""
    max_age_s: PositiveFloat | dict[str, PositiveFloat] = {}
    skip_bad_rows: bool = False
