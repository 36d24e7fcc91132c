"""What the benchmarks of goals share: one scene for every controller, a PID, its tuning, and the scores."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.optimize import differential_evolution

import rtpace
from rtpace.core.arrays import Floats


class Process(Protocol):
    """Its arrays have a last axis, along which several copies run at once. Outputs are from 0 to 100."""

    def advance(self, outputs: Floats, step: int) -> tuple[Floats, Floats]:
        """The true tracked values, and all readings with the tracked ones first."""


@dataclass(frozen=True)
class Scene:
    make: Callable[[], Process]
    """Each call gives the same plant with the same noise."""
    first_readings: Floats
    set_points: Floats
    """A row for each step."""
    outputs: int
    first_outputs: float = 0.0


class Trace(NamedTuple):
    errors: Floats
    outputs: Floats

    def iae(self, steps: slice = slice(None)) -> Any:
        return np.abs(self.errors[steps]).sum(axis=(0, 1))

    def travel(self, steps: slice = slice(None)) -> Any:
        return np.abs(np.diff(self.outputs[steps], axis=0)).sum(axis=(0, 1))


class SceneRig(rtpace.Plant):
    can_terminate = False

    def __init__(self, scene: Scene) -> None:
        tracked = scene.set_points.shape[1]
        self.observations = [
            *(f"y{at}" for at in range(len(scene.first_readings))),
            *(f"w{at}" for at in range(tracked)),
        ]
        self.actions = [f"u{at}" for at in range(scene.outputs)]
        self.action_range = [0.0] * scene.outputs, [100.0] * scene.outputs
        self.scene, self.process, self.errors, self.outputs = scene, scene.make(), [], []

    def reset(self, rng: np.random.Generator) -> Floats:
        return np.concatenate([self.scene.first_readings, self.scene.set_points[0]])

    def step(self, observation: Floats, action: Floats, rng: np.random.Generator) -> Any:
        step, set_points = len(self.errors), self.scene.set_points
        values, readings = self.process.advance(action[:, None], step)
        self.errors.append(values[:, 0] - set_points[step])
        self.outputs.append(action)
        return np.concatenate([readings[:, 0], set_points[min(step + 1, len(set_points) - 1)]])


def with_rtpace(scene: Scene, seed: int, settings: dict[str, Any] | None = None) -> tuple[Trace, dict[str, Any]]:
    """From no knowledge, with nothing but the goal. It also returns the run's summary."""
    rig = SceneRig(scene)
    goal = {"track": {f"y{at}": {"to": f"w{at}"} for at in range(scene.set_points.shape[1])}}
    run = {"virtual": True, "steps": len(scene.set_points), "seed": seed}
    with tempfile.TemporaryDirectory() as folder:
        given = {"goal": goal, "run": run, "tce.enabled": False, **(settings or {})}
        summary = rtpace.run_plant(rig, out=folder, settings=given).summary
    return Trace(np.array(rig.errors), np.array(rig.outputs)), summary


def with_pid(scene: Scene, gains: Floats) -> Trace:
    """For each loop and each copy: the gain, the integral time and maybe the derivative time, in steps.

    The integral follows the output that was really applied, so it does not wind up.
    """
    gain, integral_steps, derivative_steps = (*gains, 0.0)[:3]
    process, loops = scene.make(), scene.set_points.shape[1]
    readings = np.broadcast_to(scene.first_readings[:loops, None], gain.shape)
    integral, slope, errors, outputs = np.full(gain.shape, scene.first_outputs), 0.0, [], []
    for step, wanted in enumerate(scene.set_points[:, :, None]):
        output = (gain * (wanted - readings - derivative_steps * slope) + integral).clip(0, 100)
        integral = integral + (output - integral) / integral_steps
        values, following = process.advance(output, step)
        slope, readings = (slope + following[:loops] - readings) / 2, following[:loops]
        errors.append(values - wanted)
        outputs.append(output)
    return Trace(np.array(errors), np.array(outputs))


def optimised(scene: Scene, signs: Sequence[float], has_derivative: bool, steps: slice) -> Floats:
    """The gains with the least IAE over these steps. Readings are assumed to span about as much as the outputs."""
    loops = len(signs)

    def gains_of(logarithms: Floats) -> Floats:
        gains = 10 ** logarithms.reshape(2 + has_derivative, loops, -1)
        gains[0] *= np.array(signs)[:, None]
        return gains

    bounds = np.repeat([(-2.0, 2.0), (0.0, 3.0), (-1.0, 1.5)][: 2 + has_derivative], loops, axis=0)
    found = differential_evolution(
        lambda logarithms: np.nan_to_num(with_pid(scene, gains_of(logarithms)).iae(steps), nan=np.inf),
        bounds,
        popsize=40,
        maxiter=12 * loops + 6 * has_derivative,
        rng=0,
        polish=False,
        vectorized=True,
        updating="deferred",
    )
    return gains_of(found.x)
