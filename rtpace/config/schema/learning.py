"""The `learner`, `metric` and `tce` sections."""

from typing import Literal, get_args

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
)

from rtpace.config.schema.fields import Code, Section, Weight
from rtpace.config.schema.log import LogSources

MAX_NEIGHBOURS = 256
LOG_FLOOR = 1e-9

Algorithm = Literal["concurrent", "cpace", "random", "epsilon-greedy", "discretised"]
ALGORITHMS: tuple[str, ...] = get_args(Algorithm)


class LearnerSection(Section):
    algorithm: Algorithm = "concurrent"
    gamma: float = Field(default=0.95, ge=0, lt=1)
    samples_per_unit: int | None = Field(default=None, ge=1, le=2**30)
    neighbours: int | None = Field(default=None, ge=1, le=MAX_NEIGHBOURS)
    exploration_bonus: NonNegativeFloat | None = None
    tolerance: PositiveFloat | None = None
    q_min: float | None = None
    q_max: float | None = None
    q_bound: Code | None = None
    log_reward_floor: PositiveFloat | None = None
    max_units: int = Field(default=2_000_000, ge=1, le=100_000_000)
    prior: LogSources = []
    approximation: float = Field(default=0.0, ge=0, le=100)
    random_share: float = Field(default=0.1, gt=0, le=1)
    pessimism: NonNegativeFloat = 0.0
    local_model: bool | None = None


class MetricSection(Section):
    lipschitz: PositiveFloat | None = None
    radius: float | None = Field(default=None, ge=0, le=1e15)
    norm: Literal["max", "euclidean"] | None = None
    features: Code | None = None
    weights: list[Weight] | dict[str, Weight] = {}
    periods: list[Weight] | dict[str, Weight] = {}
    log10: bool | list[str] = False
    log_floor: PositiveFloat | dict[str, PositiveFloat] = LOG_FLOOR
    discrete: list[str] = []
    context_weights: list[Weight] | None = None
    action_weights: list[Weight] | None = None
    unrelated: bool = False


class TceSection(Section):
    enabled: bool = True
    epsilon: NonNegativeFloat = 0.0
    reference: Literal["exact", "grid", "planner", "learned"] | None = None
