"""PC-Gym's reactor and four tanks after 1,000 steps, beside a predictive controller that has the true equations.

The equations, numbers, periods and bounds are those that PC-Gym publishes (Bloor and others, 2024). The plants run on
with no reset. We read every state with 0.1% of noise, and the other reads it exactly. Neither sees a set point coming.
"""

from collections.abc import Callable
from typing import NamedTuple

import click
import numpy as np
from scipy.optimize import least_squares

from bench.goals.loops import Scene, Trace, with_rtpace
from bench.speed.tables import add_row, begin_table
from rtpace.core.arrays import Floats

LEARNING_STEPS, SCORED_STEPS, SEGMENT_STEPS = 1020, 300, 30
NOISE_SHARE = 0.001
HORIZON_STEPS = 10
MOVE_SHARE = 0.01
"""For the other controller, a move across an output's range costs like an error of so much of a set point's."""


def reactor_rates(state: Floats, outputs: Floats) -> Floats:
    """In mol/l, kelvins and minutes. The output is the coolant, from 295 to 302 K."""
    (concentration, temperature), coolant = state, 295 + 0.07 * outputs[0]
    reacting = 7.2e10 * np.exp(-8750 / temperature) * concentration
    heating = (5e4 * reacting + 500 * (coolant - temperature)) / 239
    return np.array([1 - concentration - reacting, 350 - temperature + heating])


def tank_rates(state: Floats, outputs: Floats) -> Floats:
    """In metres and seconds, with the upper tanks first. The outputs are the pumps, from 0.1 to 10 V."""
    third, fourth, first, second = np.sqrt(2 * 9.81 * state.clip(min=0)) * [[0.002], [0.0025], [0.0035], [0.003]]
    one, two = (0.1 + 0.099 * outputs) * [[0.00085], [0.00095]]
    return np.array([0.8 * two - third, 0.8 * one - fourth, third + 0.2 * one - first, fourth + 0.2 * two - second])


class Kind(NamedTuple):
    rates: Callable[[Floats, Floats], Floats]
    period: float
    substeps: int
    start: tuple[float, ...]
    set_points: tuple[tuple[float, float], ...]

    def advanced(self, state: Floats, outputs: Floats) -> Floats:
        step = self.period / self.substeps
        for _ in range(self.substeps):
            first = self.rates(state, outputs)
            second = self.rates(state + step / 2 * first, outputs)
            third = self.rates(state + step / 2 * second, outputs)
            state = state + step / 6 * (first + 2 * second + 2 * third + self.rates(state + step * third, outputs))
        return state


KINDS = {
    "reactor": Kind(reactor_rates, 26 / 60, 3, (0.8, 330.0), ((0.85, 0.9),)),
    "four tanks": Kind(tank_rates, 1000 / 60, 1, (0.072, 0.42, 0.141, 0.112), ((0.1, 0.5), (0.2, 0.3))),
}


class _Process:
    def __init__(self, kind: Kind, noise: Floats) -> None:
        self._kind, self._noise, self.state = kind, noise, np.array(kind.start)[:, None]

    def advance(self, outputs: Floats, step: int) -> tuple[Floats, Floats]:
        self.state = self._kind.advanced(self.state, outputs)
        return self.state[: len(outputs)], self.state * (1 + self._noise[step, :, None])


def scene_of(kind: Kind, seed: int) -> Scene:
    rng, steps, loops = np.random.default_rng(seed), LEARNING_STEPS + SCORED_STEPS, len(kind.set_points)
    set_points = rng.uniform(*np.transpose(kind.set_points), (steps // SEGMENT_STEPS, loops)).repeat(SEGMENT_STEPS, 0)
    noise = rng.normal(0, NOISE_SHARE, (steps, len(kind.start)))
    return Scene(lambda: _Process(kind, noise), np.array(kind.start), set_points, loops)


def with_true_model(kind: Kind, scene: Scene) -> Trace:
    """It starts two set points before the scored ones."""
    process, loops, spans = scene.make(), scene.outputs, np.ptp(kind.set_points, axis=1).max()
    state, plan, errors, outputs = scene.first_readings[:, None], np.full(HORIZON_STEPS * loops, 50.0), [], []

    def residuals(plans: Floats, start: Floats, wanted: Floats, last: Floats) -> Floats:
        moves, state, rows = plans.reshape(HORIZON_STEPS, loops, -1), start.repeat(plans.shape[1], axis=1), []
        for move in moves:
            state = kind.advanced(state, move)
            rows += [(state[:loops] - wanted) / spans, MOVE_SHARE * (move - last) / 100]
            last = move
        return np.vstack(rows)

    def slopes(plan: Floats, *given: Floats) -> Floats:
        each = residuals(plan[:, None] + 1e-4 * np.eye(len(plan), len(plan) + 1, 1), *given)
        return (each[:, 1:] - each[:, :1]) / 1e-4

    for step in range(LEARNING_STEPS - 2 * SEGMENT_STEPS, len(scene.set_points)):
        given = state, scene.set_points[step, :, None], plan[:loops, None]
        guess = np.concatenate([plan[loops:], plan[-loops:]])
        options = {"method": "dogbox", "x_scale": 100, "ftol": 1e-3, "args": given}
        plan = least_squares(
            lambda x, *given: residuals(x[:, None], *given)[:, 0], guess, slopes, (0, 100), **options
        ).x
        values, state = process.advance(plan[:loops, None], step)[0], process.state
        errors.append(values[:, 0] - scene.set_points[step])
        outputs.append(plan[:loops])
    return Trace(np.array(errors), np.array(outputs))


@click.command(help=__doc__)
@click.option("--seeds", default=5)
@click.option("--first-seed", default=0)
def main(seeds: int, first_seed: int) -> None:
    columns = "IAE", "Travel", "IAE with `move = 0`", "Travel with it"
    begin_table(f"Over the other's, as medians of {seeds} seeds", "Plant", *columns)
    for name, kind in KINDS.items():
        ratios, scored = [], slice(-SCORED_STEPS, None)
        free = {f"goal.costs.u{at}.move": 0 for at in range(len(kind.set_points))}
        for seed in range(first_seed, first_seed + seeds):
            theirs = with_true_model(kind, scene := scene_of(kind, seed))
            ours = [with_rtpace(scene, seed, settings)[0] for settings in ({}, free)]
            ratios.append(
                [(one.iae(scored) / theirs.iae(scored), one.travel(scored) / theirs.travel(scored)) for one in ours]
            )
        add_row(name, *np.median(ratios, axis=0).ravel())


if __name__ == "__main__":
    main()
