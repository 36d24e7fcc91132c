"""The `goal` section. docs/goals.md describes it."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator
from pydantic_core import PydanticCustomError

from rtpace.core.goal.definition import MAX_READINGS
from rtpace.core.settings import Section

MAX_SCHEDULE_ENTRIES = 10_000


def _no_flag(given: Any) -> Any:
    if isinstance(given, bool):
        raise PydanticCustomError("number_type", "Input should be a number")
    return given


Amount = Annotated[float, Field(ge=-1e30, le=1e30), BeforeValidator(_no_flag)]
Cost = Annotated[float, Field(ge=0, le=1e30)]


class TrackEntry(Section):
    to: Amount | str | None = Field(default=None, union_mode="left_to_right")  # so "45" is a number, and no name
    range: tuple[Amount, Amount] | None = None
    weight: Annotated[float, Field(ge=1e-30, le=1e30)] | None = None
    schedule: dict[str, Amount] = Field(default={}, max_length=MAX_SCHEDULE_ENTRIES)

    @property
    def source(self) -> str:
        """Of the set point. The goal's observations depend on it."""
        return (
            f"set by {self.to}" if isinstance(self.to, str) else "with a schedule" if self.schedule else "no schedule"
        )

    @model_validator(mode="before")
    @classmethod
    def _a_set_point_alone(cls, given: Any) -> Any:
        return {"to": given} if isinstance(given, int | float | str) else given

    @field_validator("schedule", mode="before")
    @classmethod
    def _times_as_text(cls, given: Any) -> Any:
        """From Python, seconds come as numbers. TOML reads 6.30 with no quotes as a table."""
        if isinstance(given, dict) and any(isinstance(value, dict) for value in given.values()):
            raise PydanticCustomError("time_type", 'Each time needs quotes, as in { "6:30" = 21 } or { "2.5" = 21 }')
        return {str(time): value for time, value in given.items()} if isinstance(given, dict) else given


class BandEntry(Section):
    low: Amount | None = None
    high: Amount | None = None

    @model_validator(mode="before")
    @classmethod
    def _a_pair(cls, given: Any) -> Any:
        if isinstance(given, list | tuple) and len(given) == 2:
            return {"low": given[0], "high": given[1]}
        if not isinstance(given, dict | cls):
            raise PydanticCustomError("band_type", "Input should be [low, high], or a table such as { high = 65 }")
        return given


class CostEntry(Section):
    move: Cost | None = None
    use: Cost = 0.0


class GoalSection(Section):
    track: dict[str, TrackEntry] = Field(default={}, max_length=MAX_READINGS)
    within: dict[str, BandEntry] = Field(default={}, max_length=MAX_READINGS)
    costs: dict[str, CostEntry] = {}

    @property
    def prices(self) -> dict[str, Any]:
        """All that the reward of a step depends on, by the setting's name."""
        return {
            **{f"goal.track.{name}.weight": entry.weight for name, entry in self.track.items()},
            **{f"goal.within.{name}": entry.model_dump() for name, entry in self.within.items()},
            **{f"goal.costs.{name}": entry.model_dump() for name, entry in self.costs.items()},
        }

    @model_validator(mode="after")
    def _asks_for_something(self) -> Self:
        if not (self.track or self.within):
            raise ValueError("a goal needs a reading to track, such as goal.track.temperature = { to = 20 }")
        return self
