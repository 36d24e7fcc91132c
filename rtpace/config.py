"""The configuration's schema and checks. docs/configuration.md describes every setting."""

import copy
import difflib
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PlainSerializer,
    PositiveFloat,
    ValidationError,
    model_validator,
)

from rtpace.core.errors import InputError

MAX_PLANTS = 1024
MAX_NEIGHBOURS = 256

Algorithm = Literal["concurrent", "cpace", "random", "epsilon-greedy", "discretised"]
ALGORITHMS: tuple[str, ...] = get_args(Algorithm)

Count = Annotated[int, Field(ge=1, le=10**15)]
Rate = Annotated[float, Field(ge=1e-6, le=1e6)]
Weight = Annotated[float, Field(ge=0, le=1e15)]
Code = Annotated[
    str | Callable[..., Any],
    PlainSerializer(lambda code: code if isinstance(code, str) else python_object_name(code)),
]
"""A name such as "file.py:function" or "module:function" or, from Python, the object itself."""


def python_object_name(code: Any) -> str:
    """Stands in a journal for an object that was passed from Python, and cannot be loaded again by name."""
    return f"<{getattr(code, '__qualname__', type(code).__qualname__)}>"


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, serialize_by_alias=True)


class PlantSection(Section):
    factory: Code = Field(alias="class")
    name: str | None = Field(default=None, min_length=1, max_length=200)
    parameters: dict[str, Any] = {}
    episode_steps: Count | None = None
    reward_range: tuple[float, float] | None = None
    action_levels: Annotated[int, Field(ge=2)] | list[Annotated[int, Field(ge=1)]] = 3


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


class LearnerSection(Section):
    algorithm: Algorithm = "concurrent"
    gamma: float = Field(default=0.95, ge=0, lt=1)
    samples_per_unit: int | None = Field(default=None, ge=1, le=2**30)
    exploration_bonus: NonNegativeFloat | None = None
    tolerance: PositiveFloat | None = None
    q_max: float | None = None
    q_bound: Code | None = None
    log_reward_floor: PositiveFloat | None = None
    max_units: int = Field(default=2_000_000, ge=1, le=100_000_000)
    prior: list[str] = []
    approximation: float = Field(default=0.0, ge=0, le=100)
    random_share: float = Field(default=0.1, gt=0, le=1)
    pessimism: NonNegativeFloat = 0.0


class MetricSection(Section):
    lipschitz: PositiveFloat | None = None
    radius: float | None = Field(default=None, ge=0, le=1e15)
    norm: Literal["max", "euclidean"] = "max"
    features: Code | None = None
    weights: list[Weight] | dict[str, Weight] = {}
    periods: list[Weight] | dict[str, Weight] = {}
    log10: bool | list[str] = False
    log_floor: PositiveFloat = 1e-9
    discrete: list[str] = []
    context_weights: list[Weight] | None = None
    action_weights: list[Weight] | None = None
    unrelated: bool = False


class TceSection(Section):
    enabled: bool = True
    epsilon: NonNegativeFloat = 0.0
    reference: Literal["exact", "grid", "planner", "learned"] | None = None


class Config(Section):
    format: Literal[1] = 1
    plant: PlantSection
    plants: list[PlantEntry] = Field(default=[], max_length=MAX_PLANTS)
    run: RunSection = RunSection()
    learner: LearnerSection = LearnerSection()
    metric: MetricSection = MetricSection()
    tce: TceSection = TceSection()

    @property
    def plant_count(self) -> int:
        return self.run.plants or len(self.plants) or 1

    def entry(self, plant: int) -> PlantEntry:
        """With more plants than entries, the entries repeat."""
        return self.plants[plant % len(self.plants)] if self.plants else PlantEntry()

    @model_validator(mode="after")
    def _every_learner_serves_a_plant(self) -> Self:
        if self.run.learners > self.plant_count:
            raise ValueError(f"run.learners is {self.run.learners}, but there are only {self.plant_count} plants")
        return self


# Overriding one of a pair drops the file's other, so that `--steps` is not cut short by a preset's episodes.
_RIVALS = {
    "run.episodes": "steps",
    "run.steps": "episodes",
    "run.delay": "update_every",
    "run.update_every": "delay",
}


def make_config(document: Mapping[str, Any], overrides: Mapping[str, Any] | None = None) -> Config:
    """Check a parsed file. A table named after the algorithm in use is laid over it, then the dotted overrides."""
    overrides = overrides or {}
    tree = _copy_tables(document)
    per_algorithm = {name: tree.pop(name) for name in ALGORITHMS if name in tree}
    learner = tree.get("learner")
    algorithm = overrides.get("learner.algorithm") or (isinstance(learner, dict) and learner.get("algorithm"))
    for name, sections in per_algorithm.items():
        if not isinstance(sections, dict) or not all(isinstance(section, dict) for section in sections.values()):
            raise InputError(f"[{name}] holds tables that replace settings, such as [{name}.metric]")
        if name == (algorithm or "concurrent"):
            for section, values in sections.items():
                for key, value in values.items():
                    _assign(tree, f"{section}.{key}", value)
    for path, value in overrides.items():
        if path in _RIVALS and f"run.{_RIVALS[path]}" not in overrides:
            _assign(tree, f"run.{_RIVALS[path]}", None)
        _assign(tree, path, value)
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        raise InputError(_explain(error)) from None


def _copy_tables(node: Any) -> Any:
    """Not a deep copy: a parameter passed from Python may be a handle on hardware."""
    if isinstance(node, Mapping):
        return {key: _copy_tables(value) for key, value in node.items()}
    return [_copy_tables(item) for item in node] if isinstance(node, list) else node


def _assign(tree: dict[str, Any], path: str, value: Any) -> None:
    """None restores the default."""
    *parents, key = path.split(".")
    node: Any = tree
    try:
        for parent in parents:
            node = node[int(parent)] if isinstance(node, list) else node.setdefault(parent, {})
        if isinstance(node, list):
            node[int(key)] = value
        elif value is None and (key in node or key in _known_keys(parents)):
            node.pop(key, None)
        else:
            node[key] = copy.copy(value) if isinstance(value, dict | list) else value
    except (AttributeError, IndexError, TypeError, ValueError):
        raise InputError(f"{path} is not a setting: {'.'.join(parents)} has no such part") from None


def _known_keys(parents: list[Any]) -> list[str]:
    model: Any = Config
    if parents:
        field = Config.model_fields.get(parents[0])
        model = PlantEntry if parents[0] == "plants" else field and field.annotation
    return [field.alias or name for name, field in getattr(model, "model_fields", {}).items()]


def _explain(error: ValidationError) -> str:
    problems: dict[str, str] = {}
    # A value that fits no member of a union fails once for each. The deepest complaint is the useful one.
    for problem in sorted(error.errors(), key=lambda problem: (problem["type"] == "missing", -len(problem["loc"]))):
        place = [str(part) for part in problem["loc"][: 3 if problem["loc"][:1] == ("plants",) else 2]]
        path = ".".join(place)
        if problem["type"] == "extra_forbidden":
            text = f"{path} is not a setting{_suggestion(place)}"
        elif problem["type"] == "missing" and len(problem["loc"]) == len(place):
            text = f"{path} is missing"
        elif problem["type"] == "value_error":
            text = problem["msg"].removeprefix("Value error, ")
        else:
            given = "" if path == "run.broker" else f", not {problem['input']!r:.80}"
            text = f"{path}: {problem['msg'][0].lower()}{problem['msg'][1:]}{given}"
        problems.setdefault(path, text)
    return "; ".join(list(problems.values())[:5])


def _suggestion(place: list[str]) -> str:
    everywhere = [f"{section}.{key}" for section in Config.model_fields for key in _known_keys([section])]
    nearby = difflib.get_close_matches(place[-1].lower(), _known_keys(place[:-1]), 1)
    elsewhere = [path for path in everywhere if path.endswith(f".{place[-1]}") and not path.startswith("plants.")]
    guesses = elsewhere or [".".join([*place[:-1], key]) for key in nearby]
    return f" (did you mean {guesses[0]}?)" if guesses else f" (there are: {', '.join(_known_keys(place[:-1]))})"
