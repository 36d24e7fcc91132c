"""The JSON that processes and operators say to each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, Field, RootModel, ValidationError

from rtpace.config.schema.goal import Amount
from rtpace.config.terms import Role, Terms
from rtpace.core.errors import InputError
from rtpace.core.goal.definition import MAX_READINGS
from rtpace.core.snapshot import Phase
from rtpace.learners.stored import StoredEpoch
from rtpace.measure.phases import OutlookFigures
from rtpace.runtime.plants.present import PlantNow
from rtpace.transport.tempo import LATE_BEAT_S, Tempo
from rtpace.transport.wire import MAX_MESSAGE_BYTES, BadMessageError

MAX_REPORTED_PLANTS = 64
MAX_REPORTED_LOOPS = 64
MAX_LOOP_NAME = 64
MAX_PLANTS_NOW = 16
MAX_VALUES_NOW = 256
"""Readings, outputs and commands together. Later plants go without."""
LEAST_SILENCE_S = 3.0
OUTLOOK_FIGURES = ("exploring", "settled_at_step", "predicted_return")

Order = Literal["stop", "pause", "start", "explore", "exploit", "relearn", "set"]
Hold = Literal["stopped", "paused"]
Outcome = Literal["ended", "failed"]
PlantFigures = dict[int, dict[str, float | str]]


@dataclass(frozen=True)
class Loop:
    """A tracked reading. None is a value that is not known."""

    plant: int
    name: str
    reading: float | None
    set_point: float | None
    is_ordered: bool


class OwnStatus(NamedTuple):
    """A process's own part of its status."""

    state: str
    phase: Phase
    figures: dict[str, float]
    plants: PlantFigures
    epoch: StoredEpoch | None = None
    suspended: Sequence[str] = ()
    loops: Sequence[Loop] = ()
    now: Sequence[PlantNow] = ()
    hold: Hold | None = None
    is_frozen: bool = False
    stale_s: float = 0.0

    @property
    def gist(self) -> object:
        """A change in this is news, which does not wait for the next beat."""
        figures = [self.figures.get(name) for name in ("steps", "learner_heard", "exploring")]
        plants = [(one.actor, one.why, one.is_silent, one.tripped, one.latched, one.violated) for one in self.now]
        values = [value.value for one in self.now for value in (*one.readings, *one.outputs)]
        return self.state, self.phase, self.hold, self.is_frozen, self.loops, figures, plants, values


def policy_figures(units: int, outlook: OutlookFigures | None) -> dict[str, float]:
    if outlook is None:
        return {"units": units}
    return {name: float(outlook[name]) for name in OUTLOOK_FIGURES if outlook[name] is not None}


class _Message(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    format: Literal[1] = 1


class Status(_Message):
    """Each process repeats it. While it does, its claim stands."""

    role: Role
    process: str
    where: str
    claims: list[int]
    """A controller's plants."""
    holding: bool
    """It has listened for a rival, and heard none."""
    started: float
    """On its own wall clock. It only breaks ties, so the clocks need not agree."""
    terms: Terms
    further_terms: Terms = {}
    """Those that a controller and a learner must share, and a watcher need not."""
    last_order: str
    refusal: str = ""
    """Why that order was not carried out."""
    state: str
    phase: Phase
    figures: dict[str, float]
    faults: dict[str, int]
    plants: PlantFigures
    epoch: StoredEpoch | None = None
    """The last in which a learner explored, for a watcher that comes late."""
    suspended: list[str] = []
    """The protective actions that a stop keeps a controller from taking."""
    loops: list[Loop] = []
    now: list[PlantNow] = []
    """Of many plants, those that the policy does not control are preferred."""
    hold: Hold | None = None
    is_frozen: bool = False
    """It speaks and takes orders, but does not tick."""
    stale_s: float = 0.0
    """So long before it was sent, the ages in `now` were taken."""
    period_s: float = 0.0
    """Of its fastest plant, which says how often it speaks."""
    outcome: Outcome | None = None
    """Only in a process's last status."""
    error: str = ""
    home: dict[str, str | float | None] = {}
    """The states of its entities in Home Assistant, if it has any."""

    @property
    def silent_after_s(self) -> float:
        return max(Tempo(self.period_s).beat_s + LATE_BEAT_S, LEAST_SILENCE_S)

    @property
    def rank(self) -> tuple[bool, float, str]:
        """Of two rivals, the lower stays."""
        return not self.holding, self.started, self.process


class Wanted(RootModel[dict[str, Amount]]):
    """Set points, by the reading's name."""

    root: dict[str, Amount] = Field(min_length=1, max_length=MAX_READINGS)


class OrderMessage(_Message):
    order: Order
    name: str = Field(max_length=64)
    """The operator repeats the message until a status confirms this."""
    set_points: Wanted | None = None
    only: int | None = None
    """These two are for `set`: it is for this plant, or else for all."""


_Kind = TypeVar("_Kind", Status, OrderMessage, Wanted)


def decode(kind: type[_Kind], payload: bytes) -> _Kind:
    if len(payload) > MAX_MESSAGE_BYTES:
        raise BadMessageError(f"{len(payload):,} bytes, where the limit is {MAX_MESSAGE_BYTES:,}")
    try:
        return kind.model_validate_json(payload)
    except ValidationError as error:
        raise BadMessageError(_first_complaint(error)) from None
    except InputError as error:
        raise BadMessageError(str(error)) from None


def _first_complaint(error: ValidationError) -> str:
    first = error.errors()[0]
    return " ".join([*map(str, first["loc"]), first["msg"]])
