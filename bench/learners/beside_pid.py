"""The learned policy on the plants in examples/, beside a PID whose gains are optimised on the same return."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
from scipy.optimize import minimize

import rtpace
from rtpace.config.setup import prepare
from rtpace.core.arrays import Floats

EXAMPLES = Path(__file__).parents[2] / "examples"
EPISODES = 100
TUNING_SEED, TUNING_EPISODES = 1000, 10
ERRORS: dict[str, Callable[[Floats], float]] = {
    "lagged_heater": lambda observation: 50 - observation[0],
    "coupled_tanks": lambda observation: observation[2] - observation[1],
}

Controller = Callable[[Floats], float]


class Pid:
    """Gains are per step, for an output from 0 to 1. The integral stands still while the output is saturated."""

    def __init__(self, gains: Floats, error_of: Callable[[Floats], float]) -> None:
        self._gains, self._error_of = gains.tolist(), error_of
        self._integral, self._last_error = 0.5, None

    def __call__(self, observation: Floats) -> float:
        proportional, integral, derivative = self._gains
        error = float(self._error_of(observation))
        change = 0.0 if self._last_error is None else error - self._last_error
        self._last_error = error
        output = proportional * error + self._integral + derivative * change
        if 0 < output < 1:
            self._integral += integral * error
        return min(1.0, max(0.0, output))


def mean_return(plant: rtpace.Plant, new_controller: Callable[[], Controller], seed: int, episodes: int) -> float:
    """A seed gives every controller the same starts and the same noise."""
    rng, total = np.random.default_rng([seed, 1]), 0.0
    (low,), (high,) = plant.action_range
    for _ in range(episodes):
        observation, controller = plant.reset(rng), new_controller()
        for _ in range(plant.episode_steps):
            command = np.array([low + (high - low) * controller(observation)])
            observation, reward, _ = plant.step(observation, command, rng)
            total += reward
    return total / episodes


def tuned_pid(plant: rtpace.Plant, name: str) -> Callable[[], Controller]:
    def with_gains(log_gains: Floats) -> Controller:
        return Pid(10.0**log_gains, ERRORS[name])

    def cost(log_gains: Floats) -> float:
        return -mean_return(plant, lambda: with_gains(log_gains), TUNING_SEED, TUNING_EPISODES)

    start = min((np.array([p, p - 2, p + d]) for p in (-1, -0.5, 0, 0.5) for d in (0, 0.5, 1)), key=cost)
    options = {"maxfev": 100, "initial_simplex": np.vstack([start, start + np.eye(3) / 2])}
    best = minimize(cost, start, method="Nelder-Mead", options=options).x
    return lambda: with_gains(best)


def learned(file: Path, plant: rtpace.Plant, seed: int, steps: int) -> Callable[[], Controller]:
    settings = {"run": {"virtual": True, "update_every": 100, "seed": seed, "steps": steps}, "tce.enabled": False}
    with tempfile.TemporaryDirectory() as folder:
        rtpace.run_plant(file, out=folder, settings=settings)
        policy = rtpace.freeze(folder, Path(folder, "policy.npz"))
    (low,), (high,) = plant.action_range
    return lambda: lambda observation: (policy.decide(observation)[0] - low) / (high - low)


@click.command(help=__doc__)
@click.option("--seeds", default=5)
@click.option("--first-seed", default=0)
@click.option("--steps", default=30_000)
def main(seeds: int, first_seed: int, steps: int) -> None:
    print("| Plant | Learned | Each seed | PID |\n" + "|---" * 4 + "|")
    for name in ERRORS:
        file = EXAMPLES / f"{name}.toml"
        plant = prepare(file).stations[0].plant
        pid = tuned_pid(plant, name)
        returns = np.array(
            [
                [mean_return(plant, each, seed, EPISODES) for each in (learned(file, plant, seed, steps), pid)]
                for seed in range(first_seed, first_seed + seeds)
            ]
        )
        ours, theirs = np.median(returns, axis=0)
        each = ", ".join(f"{value:.1f}" for value in returns[:, 0])
        print(f"| `{name}` | {ours:.1f} | {each} | {theirs:.1f} |", flush=True)


if __name__ == "__main__":
    main()
