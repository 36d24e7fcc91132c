"""The settings of the papers' learners and the baselines. docs/configuration.md describes them."""

from pydantic import Field, NonNegativeFloat, PositiveFloat

from rtpace.core.learner import Task
from rtpace.core.settings import LearnerSettings

MAX_NEIGHBOURS = 256


class PacSettings(LearnerSettings):
    """They share one section, so that a file works with each of them."""

    samples_per_unit: int | None = Field(default=None, ge=1, le=2**30)
    neighbours: int | None = Field(default=None, ge=1, le=MAX_NEIGHBOURS)
    exploration_bonus: NonNegativeFloat | None = None
    tolerance: PositiveFloat | None = None
    q_min: float | None = None
    q_max: float | None = None
    log_reward_floor: PositiveFloat | None = None
    max_units: int = Field(default=2_000_000, ge=1, le=100_000_000)
    approximation: float = Field(default=0.0, ge=0, le=100)
    random_share: float = Field(default=0.1, gt=0, le=1)
    pessimism: NonNegativeFloat = 0.0
    local_model: bool | None = None


def settings_of(task: Task) -> PacSettings:
    assert isinstance(task.settings, PacSettings)
    return task.settings
