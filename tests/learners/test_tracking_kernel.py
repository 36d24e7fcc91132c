"""The kernel that holds set points, against SciPy on linear models, and on tables that are damaged."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import lsq_linear
from scipy.signal import lfilter

from rtpace.core.goal.definition import Goal, Output, Timetable, Track
from rtpace.core.goal.recall import RECALL_STEPS
from rtpace.cython_ext.tracking import BLOCKS, Aim, Drive, Path, Reading, filtered, prediction_errors
from rtpace.learners.model.tracking.policy import TrackingPolicy
from rtpace.learners.model.tracking.strategy import LoopFigures, LoopStrategy, arrays_of, paths_of

NAMES = ("y0", "y1", "load", "w0", "w1", "next_w1", "steps_to_w1", "u0", "u1")
READINGS, SET_POINTS, OUTPUTS, LOAD = [0, 1], [3, 4], [7, 8], 2
LOWS, SPANS = np.array([0.0, -1.0]), np.array([100.0, 3.0])
GOAL = Goal(
    (Track("y0", 0, 3, None, 0, (None, None)), Track("y1", 1, 4, None, 0, (None, None), Timetable((0,), (0,), False))),
    (),
    (Output("u0", 7, 0.0, 100.0, 0.0), Output("u1", 8, -1.0, 2.0, 0.0)),
    readings=(0, 1, 2),
    given=3,
    period_s=1.0,
)
USUAL = np.array([40, -3, 5, 40, -3, -3, 1e9, 50, 0.5])
STARTS = np.array([0, 1, 2, 4, 6, 9, 13, 18, 40], np.int32)


def drawn_strategy(rng):
    """Linear, with dead times that are not whole, lags, inverse responses, and now and then an integrator."""
    blank = LoopStrategy.blank(GOAL, len(NAMES))
    models, aims, drives = blank.models, blank.aims, blank.drives
    paths = paths_of(models)
    models[:, Reading.R_CENTRE], models[:, Reading.R_SCALE] = USUAL[READINGS], (8, 0.5)
    models[:, Reading.R_LEAK], models[:, Reading.R_MOMENTUM] = rng.choice([0, 0.05, 0.2], 2), rng.uniform(0, 0.5, 2)
    models[:, [Reading.R_POLE_1, Reading.R_POLE_2, Reading.R_POLE_3]] = rng.uniform(0, 0.7, (2, 3))
    paths[..., Path.P_CENTRE], paths[..., Path.P_SCALE] = USUAL[[*OUTPUTS, LOAD]], (30, 1, 2)
    for field, ends in {
        Path.P_GAIN: (-0.1, 0.1),
        Path.P_DELAY: (0, 6),
        Path.P_LAG: (0, 0.8),
        Path.P_KICK: (-0.1, 0.1),
    }.items():
        paths[..., field] = rng.uniform(*ends, (2, 3))
    aims[:, Aim.A_WEIGHT] = rng.uniform(0.5, 2, 2) / models[:, Reading.R_SCALE]
    aims[:, Aim.A_QUIET] = 1e-9  # no error is taken for noise
    drives[:, Drive.O_FLOOR], drives[:, Drive.O_CEILING], drives[:, Drive.O_SLEW] = (0, 0.1), (1, 0.8), (1, 0.15)
    drives[:, Drive.O_MOVE], drives[:, Drive.O_USE] = rng.uniform(0.1, 3, 2), rng.uniform(0, 0.02, 2)
    return replace(blank, starts=STARTS, figures=LoopFigures(is_exploring=0.0, memory_steps=RECALL_STEPS))


def new_policy():
    return TrackingPolicy(GOAL, NAMES, 0, explores=False)


def drawn_rows(rng, count):
    """At rest for 40 steps, and then with the outputs and the load moving."""
    rows = np.tile(USUAL, (count, 1))
    rows[40:, [*OUTPUTS, LOAD]] += rng.uniform(-1, 1, (count - 40, 3)) * (40, 0.8, 1)
    return rows


def own_dynamics(model):
    momentum = model[Reading.R_MOMENTUM]
    return [1, model[Reading.R_LEAK] - 1 - momentum, momentum]


def simulated(model, rows):
    """The reading in each row. An output acts in the step before the row that shows it, and a load in the one after."""
    drive = 0
    for path in paths_of(model):
        whole, late = divmod(path[Path.P_DELAY], 1)
        delayed = [0] * (int(whole) + (path[Path.P_SOURCE] == LOAD)) + [1 - late, late]
        kick, lag = path[Path.P_KICK], path[Path.P_LAG]
        scaled = (rows[:, int(path[Path.P_SOURCE])] - path[Path.P_CENTRE]) / path[Path.P_SCALE]
        drive += lfilter((1 - lag) * np.convolve(delayed, [path[Path.P_GAIN] + kick, -kick]), [1, -lag], scaled)
    return model[Reading.R_CENTRE] + model[Reading.R_SCALE] * lfilter([1], own_dynamics(model), drive)


@pytest.mark.parametrize("above, below", [([1, -1], np.poly([0.9] * 3)), (np.poly([0.8, 0.6, 0]), [1, -1]), ([2], [1])])
@pytest.mark.parametrize("shape", [(200, 7), (1, 1), (0, 3)])
def test_a_filter_is_scipys(above, below, shape):
    rows = np.random.default_rng(0).normal(size=shape)
    expected = lfilter(above, below, rows, axis=0) if len(rows) else rows
    np.testing.assert_allclose(filtered(above, below, rows), expected, atol=1e-9, strict=True)


def test_errors_of_prediction_are_those_of_a_linear_filter():
    rng = np.random.default_rng(0)
    for _ in range(10):
        models, rows, noise = drawn_strategy(rng).models, drawn_rows(rng, 300), rng.normal(0, 0.1, (2, 300))
        noise[:, :40] = 0  # until the observer's poles have grown
        rows[:, READINGS] = np.transpose(
            [simulated(model, rows) + model[Reading.R_SCALE] * own for model, own in zip(models, noise, strict=True)]
        )
        errors = prediction_errors(models, 2, rows, np.array([[0, 300, 0]], np.int32))[0]
        for model, own, found in zip(models, noise, errors, strict=True):
            poles = model[[Reading.R_POLE_1, Reading.R_POLE_2, Reading.R_POLE_3]]
            expected = lfilter(np.convolve([1, -1], own_dynamics(model)), np.poly(poles), own)
            np.testing.assert_allclose(found, expected, atol=1e-10)


def step_weights(soonest):
    """Nothing counts before an output can act. Farther on, one step stands for those since the last that counted."""
    weights, step = np.zeros(STARTS[-1]), soonest
    weights[step] = 1
    while step < len(weights) - 1:
        following = min(step + 1 + (step - soonest) // 8, len(weights) - 1)
        weights[following], step = following - step, following
    return weights


def least_squares_plan(strategy, past):
    """The shares of each output's first block, and whether each is at a bound."""
    drives, lengths, now = strategy.drives, np.diff(STARTS), (past[-1, OUTPUTS] - LOWS) / SPANS

    def residuals(shares):
        shares, ahead = shares.reshape(2, BLOCKS), np.tile(past[-1], (STARTS[-1], 1))
        ahead[:, OUTPUTS] = LOWS + SPANS * shares.repeat(lengths, axis=1).T
        parts = []
        for model, aim, wanted in zip(strategy.models, strategy.aims, past[-1, SET_POINTS], strict=True):
            errors = simulated(model, np.vstack([past, ahead]))[len(past) :] - wanted
            soonest = int(paths_of(model)[:2, Path.P_DELAY].min())
            parts.append(aim[Aim.A_WEIGHT] * np.sqrt(step_weights(soonest)) * errors)
        moves = np.sqrt(drives[:, [Drive.O_MOVE]]) * np.diff(shares, prepend=now[:, None])
        uses = np.sqrt(drives[:, [Drive.O_USE]] * lengths) * (shares - drives[:, [Drive.O_REST]])
        return np.concatenate([*parts, moves.ravel(), uses.ravel()])

    offset, reach = residuals(np.zeros(2 * BLOCKS)), drives[:, [Drive.O_SLEW]] * (STARTS[:-1] + 1)
    matrix = np.transpose([residuals(unit) - offset for unit in np.eye(2 * BLOCKS)])
    lows = np.maximum(drives[:, [Drive.O_FLOOR]], now[:, None] - reach).ravel()
    highs = np.minimum(drives[:, [Drive.O_CEILING]], now[:, None] + reach).ravel()
    found = lsq_linear(matrix, -offset, (lows, highs), "bvls", tol=1e-14)
    return found.x[::BLOCKS], found.active_mask[::BLOCKS] != 0


def test_a_decision_is_the_first_block_of_the_bounded_least_squares_plan():
    rng, at_bounds = np.random.default_rng(1), []
    for _ in range(20):
        strategy, past, policy = drawn_strategy(rng), drawn_rows(rng, RECALL_STEPS), new_policy()
        past[:, READINGS] = np.transpose([simulated(model, past) for model in strategy.models])
        past[-1, SET_POINTS] = past[-1, READINGS] + rng.normal(0, 0.3, 2) * strategy.models[:, Reading.R_SCALE]
        past[-1, NAMES.index("next_w1")] = past[-1, SET_POINTS[1]]
        policy.apply(arrays_of({(): strategy}))
        expected, is_at_bound = least_squares_plan(strategy, past)
        values = policy.decide(past.ravel(), b"", math.inf, 0, 0)
        np.testing.assert_allclose((values - LOWS) / SPANS, expected, atol=1e-7)
        at_bounds += is_at_bound.tolist()
    assert 5 <= sum(at_bounds) <= 35


@pytest.mark.parametrize(
    ("name", "place", "value"),
    [
        ("aims", (1, Aim.A_SET_POINT), math.nextafter(7, 0)),  # two places on, it rounds to one beyond the row
        ("models", (0, Reading.R_SOURCE), 8.99999999),  # and this does in single precision
        ("starts", slice(1, 4), (2**31 - 1, 9 - 2**31, -5)),  # their differences wrap, and seem to rise
        ("figures", LoopFigures._fields.index("memory_steps"), 2.0**40),
    ],
)
def test_tables_that_only_just_point_astray_are_refused(name, place, value):
    arrays = {key: array.copy() for key, array in arrays_of({(): drawn_strategy(np.random.default_rng(0))}).items()}
    arrays[f"0.{name}"][place] = value
    with pytest.raises(ValueError, match="snapshot"):
        new_policy().apply(arrays)


@pytest.mark.slow
@pytest.mark.parametrize("levels", [(), ((0, -1), (100, -1), (30, 2))], ids=["box", "named"])
def test_damaged_tables_are_refused_or_give_outputs_within_their_ranges(levels):
    """.ci/kernels runs this under sanitizers."""
    rng, refused = np.random.default_rng(2), 0
    odd = [
        0,
        -1,
        1,
        -0.5,
        0.999999,
        7,
        9,
        127,
        129,
        9999.5,
        1e4,
        2**31,
        1e30,
        1e308,
        -1e308,
        5e-324,
        math.nan,
        math.inf,
    ]
    sound, past = arrays_of({(): drawn_strategy(rng)}), drawn_rows(rng, RECALL_STEPS)
    for _ in range(600):
        arrays, window = {name: array.copy() for name, array in sound.items()}, past.copy()
        for name in rng.choice(["models"] * 4 + ["aims", "drives", "starts", "probes", "nudges", "figures"], 2):
            array = arrays[f"0.{name}"]
            with np.errstate(all="ignore"):
                array.flat[rng.integers(array.size)] = np.array(rng.choice(odd)).astype(array.dtype)
        window[: rng.integers(RECALL_STEPS)] = math.nan
        window[-1, rng.integers(len(NAMES))] *= rng.choice([1, 1, 1e299])
        policy = TrackingPolicy(replace(GOAL, levels=levels), NAMES, 0, explores=True)
        try:
            policy.apply(arrays)
        except ValueError:
            refused += 1
            continue
        with np.errstate(all="ignore"):
            action = policy.decide(window.ravel(), b"", math.inf, 0, 0)
        assert action in range(3) if levels else ((action >= LOWS) & (action <= LOWS + SPANS)).all()
    assert 100 < refused < 500
