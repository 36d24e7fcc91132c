"""The `goal` section. docs/goals.md describes it."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from rtpace.core.goal.definition import MAX_READINGS
from rtpace.core.settings import Section

MAX_SCHEDULE_ENTRIES = 10_000

Amount = Annotated[float, Field(ge=-1e30, le=1e30)]
Cost = Annotated[float, Field(ge=0, le=1e30)]


class TrackEntry(Section):
    to: Amount | str | None = None
    range: tuple[Amount, Amount] | None = None
    weight: Annotated[float, Field(ge=1e-30, le=1e30)] | None = None
    schedule: dict[str, Amount] = Field(default={}, max_length=MAX_SCHEDULE_ENTRIES)


class BandEntry(Section):
    low: Amount | None = None
    high: Amount | None = None


class CostEntry(Section):
    move: Cost | None = None
    use: Cost = 0.0


class GoalSection(Section):
    track: dict[str, TrackEntry] = Field(default={}, max_length=MAX_READINGS)
    within: dict[str, BandEntry] = Field(default={}, max_length=MAX_READINGS)
    costs: dict[str, CostEntry] = {}

    @model_validator(mode="after")
    def _asks_for_something(self) -> Self:
        if not (self.track or self.within):
            raise ValueError("a goal needs a reading to track, such as goal.track.temperature = { to = 20 }")
        return self
