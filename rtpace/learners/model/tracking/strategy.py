"""What is published for one kind of plant. cython_ext/loop_model.h and loop_plan.h say what its tables hold."""

from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from rtpace.core.arrays import Arrays, Flags, Floats, Ids
from rtpace.core.goal.definition import Goal
from rtpace.core.goal.recall import RECALL_STEPS
from rtpace.cython_ext.tracking import BLOCKS, Aim, Drive, Path, Reading

Context = tuple[float, ...]

UNBOUNDED = 1e30
PROBE_SHARE = 0.2
"""Of its range, by which an output is first moved to each side."""
FIRST_HOLD_STEPS = 4
FIRST_PLAN_SAMPLES = 10
PROBE_STEPS = 600
"""It explores for so long at most, and for no longer than that after it last heard from its learner."""
MAX_UPSETS = 64


class LoopFigures(NamedTuple):
    is_exploring: float = 1.0
    memory_steps: float = 1.0
    hold_steps: float = FIRST_HOLD_STEPS
    """For how long a probe or a nudge stays on one side."""
    calmness: float = 0.0
    haste: float = 0.0
    """What trials on the model chose: the logarithms of the cost of moves, and of the observer's speed."""
    tried: float = 0.0
    """The steps of each plant that it has chosen itself while exploring."""
    forgotten: float = 0.0
    planned: float = 0.0
    """These two count all samples: those from before the plant last changed, and those at the last plan."""
    last_probe: float = PROBE_STEPS
    """The sequence number at which exploring lapses, unless there is a newer plan."""


@dataclass(frozen=True)
class LoopStrategy:
    models: Floats
    aims: Floats
    drives: Floats
    starts: Ids
    usual: Floats
    """An observation in the middle of the data."""
    errors: Floats
    """For each reading, the typical error in predicting one step, in its own units."""
    doubts: Floats
    """For each output, how uncertain its effect is, as a share of that. It is 1 or more if none is known."""
    probes: Floats
    """While exploring, for each output: two shares to alternate between, or -1, and the two that plans stay within."""
    nudges: Floats
    """While exploring, for each reading: how far to each side its set point is moved."""
    upsets: Floats
    """Those of `LoopHistory`, for a learner that restarts. Empty ranges fill it up."""
    figures: LoopFigures

    @classmethod
    def blank(cls, goal: Goal, width: int) -> Self:
        readings, outputs = aimed_readings(goal), len(goal.outputs)
        models = np.array([blank_model(goal, reading) for reading in readings])
        drives = drives_of(goal)
        drives[:, Drive.O_FLOOR] = drives[:, Drive.O_CEILING] = drives[:, Drive.O_REST]
        pairs = probe_shares(goal, first_middles(drives), PROBE_SHARE)
        return cls(
            models=models,
            aims=aims_of(goal),
            drives=drives,
            starts=np.arange(BLOCKS + 1, dtype=np.int32),
            usual=np.zeros(width),
            errors=np.zeros(len(readings)),
            doubts=np.ones(outputs),
            probes=np.column_stack([pairs, np.zeros(outputs), np.ones(outputs)]),
            nudges=np.zeros(len(readings)),
            upsets=np.zeros((MAX_UPSETS, 2)),
            figures=LoopFigures(hold_steps=max(FIRST_HOLD_STEPS, goal.dwell_steps)),
        )

    @classmethod
    def read(cls, arrays: Arrays, number: int, blank: Self) -> Self:
        def part(name: str) -> np.ndarray:
            array, like = arrays.get(f"{number}.{name}"), np.asarray(getattr(blank, name))
            if array is None or (array.dtype, array.shape) != (like.dtype, like.shape) or not np.isfinite(array).all():
                raise ValueError(f"a snapshot whose array {name} is missing or damaged")
            return np.array(array, order="C")

        *tables, figures = (part(field.name) for field in fields(cls))
        if not (figures[1:3] >= 1).all() or figures[1] > RECALL_STEPS or np.abs(figures).max() > 2**53:
            raise ValueError("a snapshot with impossible figures")
        strategy = cls(*tables, LoopFigures(*figures.tolist()))  # type: ignore[call-arg, arg-type]
        if strategy.places != blank.places or strategy.starts.min() < 0:
            raise ValueError("a snapshot for other observations, or with an impossible horizon")
        return strategy

    @property
    def places(self) -> list[list[float]]:
        """Those in the observation that it reads. The C takes them for whole numbers."""
        own = self.models[:, Reading.R_SOURCE], paths_of(self.models)[..., Path.P_SOURCE]
        aimed = self.aims[:, [Aim.A_SET_POINT, Aim.A_HAS_SCHEDULE]]
        return [part.ravel().tolist() for part in (*own, aimed, self.drives[:, Drive.O_SOURCE])]

    @property
    def is_probed(self) -> Flags:
        """For each output, while exploring."""
        return np.asarray(self.probes[:, 0] >= 0)

    @property
    def has_effect(self) -> Flags:
        """For each reading and each output."""
        return np.asarray(paths_of(self.models)[:, : len(self.drives), Path.P_GAIN] != 0)


def arrays_of(strategies: dict[Context, LoopStrategy]) -> Arrays:
    arrays: dict[str, np.ndarray] = {}
    for number, (context, strategy) in enumerate(strategies.items()):
        own = {
            "context": np.array(context, float),
            **{one.name: getattr(strategy, one.name) for one in fields(strategy)},
        }
        own["figures"] = np.array(strategy.figures, float)
        arrays |= {f"{number}.{name}": np.asarray(array) for name, array in own.items()}
    return arrays


def paths_of(models: Floats) -> Floats:
    """A view, with a row for each path."""
    return models[..., Reading.R_FIELDS :].reshape(*models.shape[:-1], -1, Path.P_FIELDS)


def aimed_readings(goal: Goal) -> list[int]:
    """Those that get a model. The tracked ones come first."""
    return list(dict.fromkeys([*(track.reading for track in goal.tracks), *(band.reading for band in goal.bands)]))


def path_sources(goal: Goal) -> list[int]:
    """The outputs, and the readings that may be disturbances."""
    return [*(one.last for one in goal.outputs), *(one for one in goal.readings if one not in aimed_readings(goal))]


def blank_model(goal: Goal, reading: int) -> Floats:
    sources = path_sources(goal)
    model = np.zeros(Reading.R_FIELDS + len(sources) * Path.P_FIELDS)
    model[[Reading.R_SOURCE, Reading.R_SCALE, Reading.R_WILD, Reading.R_POOR]] = reading, 1, UNBOUNDED, UNBOUNDED
    paths_of(model)[:, Path.P_SOURCE], paths_of(model)[:, Path.P_SCALE] = sources, 1
    return model


def aims_of(goal: Goal, margins: Floats | None = None) -> Floats:
    """With each limit drawn in by its reading's margin, and each band by half of that."""
    readings = aimed_readings(goal)
    aims = np.zeros((len(readings), Aim.A_FIELDS))
    aims[:, [Aim.A_SET_POINT, Aim.A_LOW, Aim.A_HIGH, Aim.A_QUIET]] = -1, -UNBOUNDED, UNBOUNDED, 1
    aims[:, Aim.A_OWNER] = -1
    aims[:, Aim.A_WEIGHT] = [goal.weight_of(reading) for reading in readings]
    for aim, track in zip(aims, goal.tracks, strict=False):
        aim[[Aim.A_SET_POINT, Aim.A_HAS_SCHEDULE]] = track.set_point, track.schedule is not None
    for aim, reading, margin in zip(aims, readings, np.zeros(len(aims)) if margins is None else margins, strict=True):
        bands = [band for band in goal.bands if band.reading == reading]
        lows = [-UNBOUNDED if band.low is None else band.low for band in bands]
        highs = [UNBOUNDED if band.high is None else band.high for band in bands]
        if bands:
            margin = np.clip((min(highs) - max(lows)) / 4, 0, margin)  # the two sides must not cross
            insets = np.array([margin if band.is_limit else margin / 2 for band in bands])
            aim[Aim.A_LOW], aim[Aim.A_HIGH] = (lows + insets).max(), (highs - insets).min()
    return aims


def drives_of(goal: Goal) -> Floats:
    drives = np.zeros((len(goal.outputs), Drive.O_FIELDS))
    for drive, one in zip(drives, goal.outputs, strict=True):
        span = one.high - one.low
        slew = 1.0 if one.slew_per_step is None else min(one.slew_per_step / span, 1.0)
        drive[:] = one.last, one.low, one.high, (one.rest - one.low) / span, slew, 0, 1, 1, one.use**2
    return drives


def shares_of(rows: Floats, strategy: LoopStrategy) -> Floats:
    """The last outputs in some observations, from 0 to 1."""
    sources, lows, highs = strategy.drives[:, [Drive.O_SOURCE, Drive.O_LOW, Drive.O_HIGH]].T
    return np.asarray((rows[:, sources.astype(int)] - lows) / (highs - lows))


def first_middles(drives: Floats) -> Floats:
    """For each output, the share about which it is probed from rest."""
    return np.asarray(drives[:, Drive.O_REST].clip(2 * PROBE_SHARE, 1 - 2 * PROBE_SHARE))


def probe_shares(goal: Goal, middles: Floats, reach: float) -> Floats:
    """For each output, the two that it alternates between. The one farther from rest is first."""
    pairs = []
    for at, (one, middle) in enumerate(zip(goal.outputs, middles.tolist(), strict=True)):
        low, high = max(middle - reach, 0.0), min(middle + reach, 1.0)
        if goal.levels:
            shares = [(level[at] - one.low) / (one.high - one.low) for level in goal.levels]
            low, high = max(x for x in shares if x <= low), min(x for x in shares if x >= high)
        pairs.append((high, low) if one.rest - one.low <= one.high - one.rest else (low, high))
    return np.array(pairs)
