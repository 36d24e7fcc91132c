"""The `tclab` package's own model of its two heaters, sampled every 10 s, beside PI and PID control."""

import contextlib
import io
import random
from collections.abc import Callable

import click
import numpy as np
from scipy.optimize import curve_fit
from tclab import TCLabModel

from bench.goals.loops import Scene, Trace, optimised, with_pid, with_rtpace
from bench.speed.tables import add_row, begin_table
from rtpace.core.arrays import Floats

PERIOD_S, SEGMENT_STEPS, SCORED_SEGMENTS = 10.0, 90, 24
AMBIENT_C, LIMIT_C = 21.0, 65.0
TUNING_SEED = 1000
CHANGES = {"The ambient falls by 8 K": ("Ta", AMBIENT_C - 8), "The heater loses 30%": ("_P1", 140.0)}


class Lab:
    """The package's model has only sums and products, so its states can be arrays. `change` is a step and a change."""

    def __init__(self, loops: int, seed: int, change: tuple[int, str] | None = None) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            self.model = TCLabModel(synced=False)
        self.model.maxstep, self.model.tlast = 1.0, 0.0
        self._loops, self._change, self.hottest = loops, change, 0.0
        random.seed(seed)  # which is where the package takes its noise from

    def advance(self, outputs: Floats, step: int) -> tuple[Floats, Floats]:
        model, copies = self.model, outputs.shape[1]
        if self._change and step == self._change[0]:
            setattr(model, *CHANGES[self._change[1]])
        model._Q1, model._Q2 = (*(outputs if copies > 1 else outputs[:, 0].tolist()), 0.0)[:2]
        model.update(PERIOD_S * (step + 1))
        values = np.reshape([model._T1, model._T2], (2, -1))
        readings = np.array([[model.measurement(value) for value in row] for row in values.tolist()])
        self.hottest = max(self.hottest, readings.max())
        return values[: self._loops], readings


def scene_of(loops: int, steps: int, seed: int, change: tuple[int, str] | None = None) -> Scene:
    rng, segments = np.random.default_rng(seed), -(-steps // SEGMENT_STEPS)
    first = rng.uniform(35, 55, segments)
    set_points = np.column_stack([first, 0.5 * first + 17 + rng.uniform(-4, 4, segments)])[:, :loops]
    return Scene(
        lambda: Lab(loops, seed, change), np.full(2, 20.9495), set_points.repeat(SEGMENT_STEPS, 0)[:steps], loops
    )


def imc_gains(loops: int) -> Floats:
    """For each loop, from a lag and a dead time that are fitted to one step test, with twice that dead time as aim."""
    gains, times_s = [], PERIOD_S * np.arange(1, SEGMENT_STEPS + 1)
    for loop in range(loops):
        lab = Lab(2, TUNING_SEED)
        readings = [lab.advance(50 * np.eye(2)[:, [loop]], step)[1][loop, 0] for step in range(SEGMENT_STEPS)]

        def lagged(time_s: Floats, gain: float, lag_s: float, dead_s: float, start: float) -> Floats:
            return start - 50 * gain * np.expm1(-np.maximum(time_s - dead_s, 0) / lag_s)

        gain, lag_s, dead_s, _ = curve_fit(lagged, times_s, readings, [0.5, 150, 15, AMBIENT_C])[0]
        gains.append((lag_s / (gain * 3 * (dead_s + PERIOD_S / 2)), lag_s / PERIOD_S))
    return np.array(gains).T[:, :, None]


def overshoot(trace: Trace, steps: slice) -> float:
    errors = trace.errors[steps].reshape(-1, SEGMENT_STEPS, trace.errors[0].size)
    return float((-np.sign(errors[:, :1]) * errors).max(axis=1).clip(min=0).mean())


def compared(scene: Scene, seed: int, steps: slice, *gains: Floats) -> list[float]:
    """Our IAE, overshoot and travel for each set point, and then our IAE and travel over each other controller's."""
    ours, segments = with_rtpace(scene, seed)[0], len(scene.set_points[steps]) / SEGMENT_STEPS
    figures = [PERIOD_S * ours.iae(steps) / segments, overshoot(ours, steps), ours.travel(steps) / segments]
    for theirs in (with_pid(scene, own) for own in gains):
        figures += [ours.iae(steps) / theirs.iae(steps).item(), ours.travel(steps) / theirs.travel(steps).item()]
    return figures


def after(start: int, segments: int = SCORED_SEGMENTS) -> slice:
    return slice(start, start + segments * SEGMENT_STEPS)


def from_cold(seed: int, gains: Floats) -> tuple[float, float]:
    """IAE over the PI's, and the hottest reading. The fallback would act at the limit, and no sooner."""
    labs, scene = [], scene_of(1, 450, seed)
    watched = Scene(lambda: labs.append(scene.make()) or labs[-1], scene.first_readings, scene.set_points, 1)
    ours = with_rtpace(watched, seed, {"fallback": {"action": 0, "limits": {"y0": {"high": LIMIT_C, "margin": 0}}}})[0]
    return ours.iae() / with_pid(scene, gains).iae().item(), labs[0].hottest


def with_wait(seed: int, wait_steps: int) -> list[float]:
    """The same set points before and after it. Our IAE and travel after, over those before."""
    learning, scored = np.split(scene_of(1, 450 + 8 * SEGMENT_STEPS, seed).set_points, [450])
    still = learning[-1:].repeat(wait_steps, axis=0)
    set_points = np.vstack([learning, scored, still, scored])
    ours = with_rtpace(Scene(lambda: Lab(1, seed), np.full(2, 20.9495), set_points, 1), seed)[0]
    before, later = after(450, 8), after(len(set_points) - len(scored), 8)
    return [ours.iae(later) / ours.iae(before), ours.travel(later) / ours.travel(before)]


@click.command(help=__doc__)
@click.option("--seeds", default=5)
@click.option("--first-seed", default=0)
@click.option("--cold-seeds", default=20)
@click.option("--wait-steps", default=50_000)
def main(seeds: int, first_seed: int, cold_seeds: int, wait_steps: int) -> None:
    def medians(trial: Callable[[int], list[float]]) -> Floats:
        return np.median([trial(first_seed + seed) for seed in range(seeds)], axis=0)

    one, two = imc_gains(1), imc_gains(2)
    pid = optimised(scene_of(1, 8 * SEGMENT_STEPS, TUNING_SEED), [1], True, after(SEGMENT_STEPS))
    columns = (
        "IAE, K·s",
        "Overshoot, K",
        "Travel, %",
        "IAE over the PI's",
        "Travel over it",
        "IAE over the PID's",
        "Travel over it",
    )
    begin_table(f"For each set point, as medians of {seeds} seeds", "Trial", *columns)
    steps = after(450)
    add_row("After 450 steps", *medians(lambda seed: compared(scene_of(1, steps.stop, seed), seed, steps, one, pid)))
    both = after(630)  # the first new set point after 600 steps
    add_row(
        "Both heaters, after 630",
        *medians(lambda seed: compared(scene_of(2, both.stop, seed), seed, both, two)),
        "",
        "",
    )
    changed = after(1080, 8)  # the first new set point at most 200 steps after the change
    for change in CHANGES:
        trials = medians(
            lambda seed, at=(900, change): compared(scene_of(1, changed.stop, seed, at), seed, changed, one)
        )
        add_row(f"{change}, 180 steps on", *trials, "", "")
    ratios, hottest = np.array([from_cold(first_seed + seed, one) for seed in range(cold_seeds)]).T
    print(f"\nThe first 450 steps: IAE is {np.median(ratios):.2f} of the PI's, at worst {ratios.max():.2f}.")
    print(
        f"In {cold_seeds} seeds, {(hottest > LIMIT_C).sum()} passed {LIMIT_C:g} °C, with at most {hottest.max():.1f}."
    )
    iae, travel = medians(lambda seed: with_wait(seed, wait_steps))
    print(f"After {wait_steps:,} still steps, IAE is {iae:.3f} of that before, and travel {travel:.3f}.")


if __name__ == "__main__":
    main()
