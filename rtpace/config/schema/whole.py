"""The whole configuration, and its sections on plants and time."""

from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    GetPydanticSchema,
    NonNegativeFloat,
    ValidationInfo,
    create_model,
    field_validator,
    model_validator,
)
from pydantic_core.core_schema import any_schema

from rtpace.config.schema.deployment import JournalSection, MqttSection, RealtimeSection
from rtpace.config.schema.device import DeviceSection
from rtpace.config.schema.goal import GoalSection
from rtpace.config.schema.log import LogSection
from rtpace.config.schema.phases import FallbackSection, PhasesSection
from rtpace.core.settings import PENDING_ACTION, Code, LearnerSettings, MetricSection, Section
from rtpace.learners.registry import recipe_type

MAX_PLANTS = 1024

Count = Annotated[int, Field(ge=1, le=10**15)]
Rate = Annotated[float, Field(ge=1e-6, le=1e6)]
_CHECKED_APART = GetPydanticSchema(lambda *_: any_schema())


class PlantSection(Section):
    factory: Code | None = Field(default=None, alias="class")
    name: str | None = Field(default=None, min_length=1, max_length=200)
    parameters: dict[str, Any] = {}
    episode_steps: Count | None = None
    reward_range: tuple[float, float] | None = None
    action_levels: Annotated[int, Field(ge=2)] | list[Annotated[int, Field(ge=1)]] | None = None


class PlantEntry(Section):
    """How one plant differs from the `plant` and `run` sections."""

    parameters: dict[str, Any] = {}
    context: list[float] | None = None
    group: str | None = None
    rate_hz: Rate | None = None
    start_s: float = Field(default=0.0, ge=0, le=1e9)
    episodes: Count | None = None
    steps: Count | None = None


class RunSection(Section):
    seed: int = Field(default=0, ge=0, lt=2**63)
    episodes: Count | None = None
    steps: Count | None = None
    rate_hz: Rate = 100.0
    plants: int | None = Field(default=None, ge=1, le=MAX_PLANTS)
    learners: int = Field(default=1, ge=1, le=16)
    virtual: bool = False
    delay: int | None = Field(default=None, ge=0, le=10**9)
    update_every: int | None = Field(default=None, ge=1, le=10**9)
    broker: str | None = Field(default=None, exclude=True, repr=False)  # it may hold a password

    @model_validator(mode="after")
    def _one_model_of_time(self) -> Self:
        if self.delay is not None and self.update_every is not None:
            raise ValueError("delay and update_every are two different delay models: give one")
        if not self.virtual and (self.delay is not None or self.update_every is not None):
            raise ValueError("delay and update_every need --virtual: in real time the delay is measured, not set")
        if self.virtual and self.broker is not None:
            raise ValueError("a virtual run has no broker: leave out --broker or --virtual")
        return self


class TceSection(Section):
    enabled: bool = True
    epsilon: NonNegativeFloat = 0.0
    reference: Literal["exact", "grid", "planner", "learned"] | None = None


class Config(Section):
    format: Literal[1] = 1
    plant: PlantSection = PlantSection()
    plants: list[PlantEntry] = Field(default=[], max_length=MAX_PLANTS)
    run: RunSection = RunSection()
    learner: Annotated[LearnerSettings, _CHECKED_APART]
    device: Annotated[DeviceSection | None, _CHECKED_APART] = None
    goal: Annotated[GoalSection | None, _CHECKED_APART] = None
    metric: MetricSection = Field(default=MetricSection(), validate_default=True)
    tce: TceSection = TceSection()
    phases: PhasesSection = PhasesSection()
    fallback: FallbackSection = FallbackSection()
    log: LogSection = LogSection()
    mqtt: MqttSection = MqttSection()
    journal: JournalSection = JournalSection()
    realtime: RealtimeSection = RealtimeSection()

    @property
    def plant_count(self) -> int:
        return self.run.plants or len(self.plants) or 1

    def entry(self, plant: int) -> PlantEntry:
        """With more plants than entries, the entries repeat."""
        return self.entries[plant % len(self.entries)]

    @property
    def entries(self) -> list[PlantEntry]:
        return self.plants or [PlantEntry()]

    @property
    def plant_parameters(self) -> list[dict[str, Any]]:
        """For each entry."""
        return [self.plant.parameters | entry.parameters for entry in self.entries]

    def rate_hz(self, plant: int) -> float:
        return self.entry(plant).rate_hz or self.run.rate_hz

    @field_validator("learner")
    @classmethod
    def _with_the_algorithms_own_settings(cls, given: Any) -> LearnerSettings:
        kind = recipe_type(given["algorithm"]).settings if isinstance(given, dict) else LearnerSettings
        return kind.model_validate(given)

    @field_validator("device", "goal")
    @classmethod
    def _only_if_given(cls, given: Any, info: ValidationInfo) -> Section | None:
        """Their validators take long to build, and many configurations have neither."""
        kind = DeviceSection if info.field_name == "device" else GoalSection
        return None if given is None else kind.model_validate(given)

    @field_validator("metric")
    @classmethod
    def _pending_actions_are_apart(cls, metric: MetricSection, info: ValidationInfo) -> MetricSection:
        device = info.data.get("device")
        has_index = device and device.actions and device.apply == "next"
        if has_index and metric.features is None and PENDING_ACTION not in metric.discrete:
            return metric.model_copy(update={"discrete": [*metric.discrete, PENDING_ACTION]})
        return metric

    @model_validator(mode="after")
    def _a_class_or_a_device(self) -> Self:
        if self.plant.factory is None and self.device is None:
            raise ValueError("plant.class is missing (for hardware, give a [device] section instead)")
        if self.device and (self.plant.factory or self.plant.parameters or any(e.parameters for e in self.plants)):
            raise ValueError("a configuration with a [device] section has no plant.class and no parameters")
        if self.device and self.device.sensors and self.plant_count > 1:
            raise ValueError("stock devices make one plant, since their topics are named: give each rig its own file")
        return self

    @model_validator(mode="after")
    def _every_learner_serves_a_plant(self) -> Self:
        if self.run.learners > self.plant_count:
            raise ValueError(f"run.learners is {self.run.learners}, but there are only {self.plant_count} plants")
        return self


@cache
def config_type(algorithm: str) -> type[Config]:
    """Its fields say which settings there are. `Config` itself checks them, since a validator is slow to build."""
    return create_model("Config", __base__=Config, learner=recipe_type(algorithm).settings)
