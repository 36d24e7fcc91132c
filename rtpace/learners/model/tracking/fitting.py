"""Fitting one reading's model to its errors of prediction, with only the parts that the data calls for."""

import math
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from rtpace.core.arrays import Floats
from rtpace.core.goal.definition import Goal
from rtpace.cython_ext.tracking import Path, Reading, prediction_errors
from rtpace.learners.model.tracking.guesses import MAX_DEAD_STEPS, first_guess
from rtpace.learners.model.tracking.history import Data
from rtpace.learners.model.tracking.responses import step_responses
from rtpace.learners.model.tracking.strategy import blank_model, paths_of

POLES = [Reading.R_POLE_1, Reading.R_POLE_2, Reading.R_POLE_3]
FIRST_POLES = (0.8, 0.6, 0.3)
MAX_POLE = 0.95
LEAST_ERROR = 1e-3
"""In scaled units. A perfect simulator would otherwise make every detail significant."""
WILD_ERROR = 4
"""Twice the span of the rows that count. Those that do not may hold anything, and the observer passes them too."""
RICH_ROWS = 40
"""With fewer, a model is linear and its observer is not fitted."""
START_ROWS = 150
"""With fewer for each restart, it matters what the outputs were before it."""
QUICK_POLE, SLOW_POLE, SLOW_ROWS = 0.7, 0.9, 100
"""For smoothing the data of a first guess. A weak effect under much noise needs the slow one, and that needs rows."""
EVALUATIONS = 12
MAX_ADDITIONS = 3
CURVE_SPREAD = 0.5
"""Of a tilt or a bow, before any data."""

_OWN_BOUNDS: dict[int, tuple[float, float]] = {
    Reading.R_LEAK: (0, 1.5),
    Reading.R_MOMENTUM: (-0.2, 0.985),
    **dict.fromkeys(POLES, (0, MAX_POLE)),
    **dict.fromkeys(range(Reading.R_LEAK_TILT, Reading.R_PACE_BOW + 1), (-1.2, 1.2)),
}
_PATH_BOUNDS = {Path.P_DELAY: (0, MAX_DEAD_STEPS), Path.P_LAG: (0, 0.95), Path.P_TILT: (-1, 1), Path.P_BOW: (-0.8, 1.2)}
_OWN_CURVES = ((Reading.R_LEAK_TILT,), (Reading.R_LEAK_BOW,), (Reading.R_PACE_TILT,), (Reading.R_PACE_BOW,))

Part = tuple[int, ...]
"""Places in a model that are fitted together, or else are 0."""


def _place(path: int, *parts: Path) -> Part:
    return tuple(Reading.R_FIELDS + path * Path.P_FIELDS + part for part in parts)


@dataclass(frozen=True)
class Fit:
    model: Floats
    data: Data
    outputs: int

    @cached_property
    def paths(self) -> list[int]:
        return np.flatnonzero(paths_of(self.model)[:, Path.P_GAIN]).tolist()

    @cached_property
    def curves(self) -> list[Part]:
        bends = [_place(path, part) for path in self.paths for part in (Path.P_TILT, Path.P_BOW)]
        return [*_OWN_CURVES, *bends] if self.data.size >= RICH_ROWS else []

    @cached_property
    def options(self) -> list[Part]:
        parts = [_place(path, part) for path in self.paths for part in (Path.P_KICK, Path.P_LAG)]
        starts = [_place(path, Path.P_BEFORE) for path in self.paths if path < self.outputs and self.data.restarts]
        return [*parts, *starts, *self.curves]

    @cached_property
    def free(self) -> list[int]:
        own = [Reading.R_LEAK, Reading.R_MOMENTUM, *[Reading.R_BIAS] * bool(self.data.restarts)]
        paths = [at for path in self.paths for at in _place(path, Path.P_GAIN, Path.P_DELAY)]
        options = [at for part in self.options for at in part if self.model[at]]
        return [*own, *POLES * (self.data.size >= RICH_ROWS), *paths, *options]

    def errors_of(self, models: Floats) -> Floats:
        errors = prediction_errors(models, self.outputs, self.data.rows, self.data.stretches)[0][:, self.data.counts]
        return np.maximum(np.fmin(errors, 1e3), -1e3)  # NaN too becomes the most

    @cached_property
    def errors(self) -> Floats:
        return np.asarray(self.errors_of(self.model[None])[0])

    @cached_property
    def noise(self) -> float:
        """A standard deviation that a few large errors, such as those of a sudden load, do not rule."""
        changes = np.diff(self.data.rows[:, int(self.model[Reading.R_SOURCE])], prepend=0.0)[self.data.counts]
        if np.count_nonzero(changes) < len(changes) / 5:  # on a staircase, the few jumps are all that there is to see
            return math.hypot(math.sqrt(np.mean(self.errors**2)), LEAST_ERROR)
        return math.hypot(1.25 * float(np.abs(self.errors).mean()), LEAST_ERROR)

    @cached_property
    def price(self) -> float:
        """Of one more number, in the score. It is high, since errors are seldom as independent as assumed."""
        size = self.data.size
        return (2 * math.log(size) + 2) * size / max(size - len(self.free), 1)

    @cached_property
    def score(self) -> float:
        """Twice the negative log-likelihood, and the price of its numbers."""
        return 2 * self.data.size * math.log(self.noise) + len(self.free) * self.price

    def varied(self, places: list[int], model: Floats | None = None) -> tuple[Floats, Floats]:
        """The model, and then one with each of these places a little larger. Also by how much."""
        model = self.model if model is None else model
        models, steps = np.tile(model, (1 + len(places), 1)), 1e-6 * np.maximum(np.abs(model[places]), 1e-2)
        models[1 + np.arange(len(places)), places] += steps
        return models, steps

    def slopes(self, places: list[int], model: Floats | None = None) -> Floats:
        models, steps = self.varied(places, model)
        errors = self.errors_of(models)
        return np.asarray((errors[1:] - errors[0]).T / steps)

    def priors(self, places: list[int]) -> Floats:
        """For each, one over its spread before any data."""
        return np.array([1 / CURVE_SPREAD if (at,) in self.curves else 0.0 for at in places])

    def covariance(self, places: list[int]) -> tuple[Floats, Floats]:
        """Of these numbers, and the slope in each of half the score."""
        weights = (1 + (self.errors / (2 * self.noise)) ** 2) ** -0.25 / self.noise
        slopes, (low, high) = self.slopes(places) * weights[:, None], np.array([_bounds(at) for at in places]).T
        information = slopes.T @ slopes + np.diag(self.priors(places) ** 2 + 4 / (high - low) ** 2 + 1e-6)
        sizes = np.sqrt(information.diagonal())
        inverse = np.linalg.inv(information / np.outer(sizes, sizes) + 1e-10 * np.eye(len(places)))
        spare = max(self.data.size - len(self.free), 1) / self.data.size
        return inverse / np.outer(sizes, sizes) / spare, slopes.T @ (self.errors * weights)

    @cached_property
    def free_covariance(self) -> Floats:
        return self.covariance(self.free)[0]

    def responses(self, usual: Floats, output: int, steps: int) -> tuple[Floats, Floats]:
        """To a step of one unit, and its variance."""
        models, sizes = self.varied(self.free)
        each = step_responses(models, self.outputs, usual, output, steps)
        slopes = (each[1:] - each[0]).T / sizes
        return each[0], ((slopes @ self.free_covariance) * slopes).sum(axis=1)

    def having(self, part: Part, value: float) -> "Fit":
        model = self.model.copy()
        model[list(part)] = value
        return Fit(model, self.data, self.outputs)

    def improved(self) -> "Fit":
        free, model = self.free, self.model.copy()
        low, high = np.array([_bounds(at) for at in free]).T
        priors = self.priors(free) * self.noise

        def residuals(numbers: Floats) -> Floats:
            model[free] = numbers
            return np.concatenate([self.errors_of(model[None])[0], priors * numbers])

        def jacobian(numbers: Floats) -> Floats:
            model[free] = numbers
            return np.vstack([self.slopes(free, model), np.diag(priors)])

        model[free] = scipy.optimize.least_squares(
            residuals,
            model[free].clip(low, high),
            jacobian,
            (low, high),
            ftol=1e-3,
            x_scale="jac",
            loss="soft_l1",
            f_scale=2 * self.noise,
            max_nfev=EVALUATIONS,
        ).x
        return Fit(model, self.data, self.outputs)


def _bounds(place: int) -> tuple[float, float]:
    in_path = place - Reading.R_FIELDS
    found = _OWN_BOUNDS.get(place) if in_path < 0 else _PATH_BOUNDS.get(Path(in_path % Path.P_FIELDS))
    return found or (-1e3, 1e3)


def fitted(
    goal: Goal, reading: int, data: Data, candidates: list[int], earlier: Floats | None
) -> Generator[None, None, Fit]:
    """From an earlier model and from scratch. `candidates` are the paths that it may have."""
    blank, outputs = _scaled(blank_model(goal, reading), goal, data), len(goal.outputs)
    candidates = [at for at in candidates if np.ptp(data.rows[:, int(paths_of(blank)[at, Path.P_SOURCE])])]
    starts = [] if earlier is None else [_carried_over(earlier, blank, candidates)]
    ways = [(False, SLOW_POLE if data.size >= SLOW_ROWS else QUICK_POLE), (True, QUICK_POLE)]
    guesses = [first_guess(blank, data, outputs, candidates, *way) for way in ways]
    if data.restarts * START_ROWS > data.size:
        guesses.append(first_guess(_begun_midway(blank, data, outputs), data, outputs, candidates, False, QUICK_POLE))
    starts += [_balanced(guess, data) for guess in guesses]
    fits = []
    for start in starts:
        fits.append(Fit(start, data, outputs).improved())
        yield
    best = min(fits, key=lambda fit: fit.score)
    best = yield from _climbed(best, _additions, MAX_ADDITIONS)
    return (yield from _climbed(best, _removals, len(candidates) + MAX_ADDITIONS))


def _climbed(best: Fit, changes: Callable[[Fit], Iterator[Fit]], rounds: int) -> Generator[None, None, Fit]:
    """Takes the first change that lowers the score, until none does."""
    for _ in range(rounds):
        for trial in changes(best):
            improved = trial.improved()
            yield
            if improved.score < best.score:
                best = improved
                break
        else:
            break
    return best


def _additions(fit: Fit) -> Iterator[Fit]:
    """The two that promise most, by the score's slope and curvature."""
    absent = [at for (at,) in fit.options if not fit.model[at]]
    if not (absent and fit.paths) or fit.data.size < RICH_ROWS // 2:
        return
    free, gains = fit.free, {}
    covariance, slopes = fit.covariance(free + absent)
    information = np.linalg.inv(covariance)
    for place, at in enumerate(absent, len(free)):
        among = [*range(len(free)), place]
        own = np.linalg.inv(information[np.ix_(among, among)])
        gains[at] = (own[-1] @ slopes[among]) ** 2 / own[-1, -1]
    for at in sorted(gains, key=gains.__getitem__, reverse=True)[:2]:
        if gains[at] > fit.price:
            is_lag = at >= Reading.R_FIELDS and (at - Reading.R_FIELDS) % Path.P_FIELDS == Path.P_LAG
            yield fit.having((at,), 0.2 if is_lag else 1e-9)


def _removals(fit: Fit) -> Iterator[Fit]:
    """Those that seem not to earn their price."""
    free, worth = fit.free, {}
    covariance = fit.free_covariance
    for part in (*(_place(path, Path.P_GAIN, Path.P_KICK) for path in fit.paths), *fit.options):
        if among := [free.index(at) for at in part if at in free]:
            numbers = fit.model[free][among]
            worth[part] = numbers @ np.linalg.solve(covariance[np.ix_(among, among)], numbers) / len(part)
    for part in sorted(worth, key=worth.__getitem__)[:2]:
        if worth[part] < 2 * fit.price:
            is_path = len(part) > 1
            yield fit.having(tuple(range(part[0], part[0] + Path.P_FIELDS - Path.P_GAIN)) if is_path else part, 0.0)


def _scaled(model: Floats, goal: Goal, data: Data) -> Floats:
    rows = data.rows[data.counts | np.roll(data.counts, -1)]
    centres, scales = (rows.max(axis=0) + rows.min(axis=0)) / 2, np.ptp(rows, axis=0) / 2
    for output in goal.outputs:
        scales[output.last] = max(scales[output.last], (output.high - output.low) / 20)
    scales = np.where(scales > 0, scales, np.maximum(np.abs(centres), 1e-30))
    paths, source = paths_of(model), int(model[Reading.R_SOURCE])
    sources = paths[:, Path.P_SOURCE].astype(int)
    model[[Reading.R_CENTRE, Reading.R_SCALE, *POLES]] = centres[source], scales[source], *FIRST_POLES
    model[Reading.R_WILD] = WILD_ERROR
    paths[:, Path.P_CENTRE], paths[:, Path.P_SCALE] = centres[sources], scales[sources]
    return model


def _begun_midway(blank: Floats, data: Data, outputs: int) -> Floats:
    """A simulated plant need not start from rest, though nothing else is recorded of its outputs."""
    model = blank.copy()
    paths = paths_of(model)[:outputs]
    values = data.rows[:, paths[:, Path.P_SOURCE].astype(int)]
    paths[:, Path.P_BEFORE] = (values.mean(axis=0) - values[data.stretches[:, 0]].mean(axis=0)) / paths[:, Path.P_SCALE]
    return model


def _carried_over(earlier: Floats, blank: Floats, candidates: list[int]) -> Floats:
    """The earlier model in the blank's scales. It is the same if it is linear, and otherwise a start."""
    model = earlier.copy()
    paths, new_paths, shrink = paths_of(model), paths_of(blank), earlier[Reading.R_SCALE] / blank[Reading.R_SCALE]
    offsets = (new_paths[:, Path.P_CENTRE] - paths[:, Path.P_CENTRE]) / paths[:, Path.P_SCALE]
    offset = (blank[Reading.R_CENTRE] - model[Reading.R_CENTRE]) / model[Reading.R_SCALE]
    model[Reading.R_BIAS] = shrink * (
        model[Reading.R_BIAS] + paths[:, Path.P_GAIN] @ offsets - model[Reading.R_LEAK] * offset
    )
    paths[:, [Path.P_GAIN, Path.P_KICK]] *= shrink * (new_paths[:, Path.P_SCALE] / paths[:, Path.P_SCALE])[:, None]
    paths[:, Path.P_BEFORE] *= paths[:, Path.P_SCALE] / new_paths[:, Path.P_SCALE]
    paths[:, : Path.P_GAIN] = new_paths[:, : Path.P_GAIN]
    paths[[at not in candidates for at in range(len(paths))], Path.P_GAIN :] = 0
    for own in (Reading.R_CENTRE, Reading.R_SCALE, Reading.R_WILD, Reading.R_POOR):
        model[own] = blank[own]
    return model


def _balanced(model: Floats, data: Data) -> Floats:
    """With the bias that a linear model needs on average."""
    paths, means = paths_of(model), data.rows[data.counts].mean(axis=0)
    inputs = (means[paths[:, Path.P_SOURCE].astype(int)] - paths[:, Path.P_CENTRE]) / paths[:, Path.P_SCALE]
    series = (data.rows[:, int(model[Reading.R_SOURCE])] - model[Reading.R_CENTRE]) / model[Reading.R_SCALE]
    drift = (1 - model[Reading.R_MOMENTUM]) * np.diff(series, prepend=0.0)[data.counts].mean()
    model[Reading.R_BIAS] = drift + model[Reading.R_LEAK] * series[data.counts].mean() - paths[:, Path.P_GAIN] @ inputs
    return model
