"""What every section of a configuration is made of, and the sections that a learner reads."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PositiveFloat,
    ValidatorFunctionWrapHandler,
    field_validator,
)
from pydantic_core import PydanticCustomError

from rtpace.core.errors import InputError

DEFAULT_ALGORITHM = "model"
PAPERS_ALGORITHM = "concurrent"
"""The default for a finite plant, and for settings that the model learner has no use for."""
PENDING_ACTION = "pending_action"
"""The observation that a device gets if its actions apply at the next tick."""
LOG_FLOOR = 1e-9

Weight = Annotated[float, Field(ge=0, le=1e15)]
Code = Annotated[
    str | Callable[..., Any],
    PlainSerializer(lambda code: code if isinstance(code, str) else python_object_name(code)),
]
"""A name such as "file.py:function" or "module:function" or, from Python, the object itself."""


def python_object_name(code: Any) -> str:
    """Stands in a journal for an object that was passed from Python, and cannot be loaded again by name."""
    return f"<{getattr(code, '__qualname__', type(code).__qualname__)}>"


def index_of(names: Sequence[str], name: str, setting: str) -> int:
    if name not in names:
        raise InputError(f"{setting} names {name!r}, which is not one of {', '.join(names)}")
    return names.index(name)


class Section(BaseModel):
    # Deferred, since few sections are checked by themselves, and building a validator takes milliseconds.
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, serialize_by_alias=True, defer_build=True
    )

    @field_validator("*", mode="wrap")
    @classmethod
    def _a_flag_is_no_number(cls, given: Any, check: ValidatorFunctionWrapHandler) -> Any:
        """Otherwise `exploration_bonus = true` would quietly mean 1."""
        value = check(given)
        if isinstance(given, bool) and type(value) in (int, float):
            raise PydanticCustomError("number_type", "Input should be a number")
        return value


def _sources(given: Any) -> list[Any]:
    sources = list(given) if isinstance(given, list | tuple) else [given]
    for source in sources:
        if not (isinstance(source, str) or hasattr(source, "__fspath__") or hasattr(source, "items")):
            raise ValueError(f"learner.prior takes paths, or arrays by name, not {source!r:.80}")
    return [source.__fspath__() if hasattr(source, "__fspath__") else source for source in sources]


LogSources = Annotated[
    list[Any],
    BeforeValidator(_sources),
    PlainSerializer(lambda sources: [source if isinstance(source, str) else "<arrays>" for source in sources]),
]
"""One or a list of paths or, from Python, arrays by name: a dict, an opened .npz or a data frame."""


class LearnerSettings(Section):
    """The part of `[learner]` that every algorithm has. Each adds its own in a subclass."""

    algorithm: str = DEFAULT_ALGORITHM
    gamma: float = Field(default=0.95, ge=0, lt=1)
    q_bound: Code | None = None
    prior: LogSources = []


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

    @property
    def categories(self) -> set[str]:
        """Those that the user named."""
        return set(self.discrete) - {PENDING_ACTION}
