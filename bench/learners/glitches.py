"""The learned policy's return when the sensors glitch during the run, beside that of a clean run."""

import tempfile
from collections.abc import Callable
from typing import NamedTuple

import click
import numpy as np
from support.glitchy import KINDS, Glitchy, LaggedHeater

import rtpace
from rtpace.sim.hiv import Hiv
from rtpace.sim.pendulum import Pendulum

EPISODES = 100
UPDATE_EVERY = 100
SHARE = 0.001
EARLY_STEPS = 200


class Task(NamedTuple):
    plant: Callable[[], rtpace.Plant]
    steps: int
    gamma: float
    wild_reward: float


TASKS = {
    "hiv": Task(Hiv, 80_000, 0.98, 1e12),
    "pendulum": Task(Pendulum, 30_000, 0.95, 1e6),
    "lagged_heater": Task(LaggedHeater, 30_000, 0.95, 1e6),
}


def schedule(amount: str, kind: str, steps: int, seed: int) -> dict[int, str]:
    """`mixed` goes through the kinds in turn, and each seed starts with another."""
    rng = np.random.default_rng([seed, 1])
    count = {"none": 0, "one": 1, "early": 1, "many": round(SHARE * steps)}[amount]
    places = rng.choice(EARLY_STEPS if amount == "early" else steps, count, replace=False).tolist()
    first = 2 * seed + (amount == "early")
    return {step: KINDS[(first + turn) % len(KINDS)] if kind == "mixed" else kind for turn, step in enumerate(places)}


def trial(task: Task, glitches: dict[int, str], seed: int, algorithm: str) -> float:
    settings = {
        "run": {"virtual": True, "update_every": UPDATE_EVERY, "steps": task.steps, "seed": seed},
        "learner": {"algorithm": algorithm, "gamma": task.gamma},
        "tce.enabled": False,
    }
    with tempfile.TemporaryDirectory() as folder:
        rtpace.run_plant(Glitchy(task.plant(), glitches, task.wild_reward, seed), out=folder, settings=settings)
        clean = Glitchy(task.plant(), {})
        return float(rtpace.evaluate(folder, episodes=EPISODES, seed=seed, plant=clean)["mean_return"])


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(TASKS)))
@click.option("--seeds", default=5)
@click.option("--first-seed", default=0)
@click.option("--kind", "kinds", multiple=True, default=["mixed"], type=click.Choice(["mixed", *KINDS]))
@click.option("--each-kind", is_flag=True, help="A row for each kind of glitch.")
@click.option(
    "--amount",
    "amounts",
    multiple=True,
    default=["many", "one", "early"],
    type=click.Choice(["many", "one", "early"]),
    help=f"{SHARE:.1%} of the steps, one step, or one of the first {EARLY_STEPS}.",
)
@click.option("--algorithm", default="model")
@click.option("--steps", type=int, help="In place of each plant's own.")
def main(
    names: tuple[str, ...],
    seeds: int,
    first_seed: int,
    kinds: tuple[str, ...],
    each_kind: bool,
    amounts: tuple[str, ...],
    algorithm: str,
    steps: int | None,
) -> None:
    print("| Plant | Glitches | Median | Against clean | Mean against clean | Each seed |\n" + "|---" * 6 + "|")
    rows = [("none", "clean")] + [(amount, kind) for amount in amounts for kind in (KINDS if each_kind else kinds)]
    for name in names or TASKS:
        task, clean = TASKS[name]._replace(steps=steps or TASKS[name].steps), []
        for amount, kind in rows:
            returns = [
                trial(task, schedule(amount, kind, task.steps, seed), seed, algorithm)
                for seed in range(first_seed, first_seed + seeds)
            ]
            clean = clean or returns
            median, mean = ((of(returns) - of(clean)) / abs(of(clean)) for of in (np.median, np.mean))
            each = ", ".join(f"{value:.4g}" for value in returns)
            print(
                f"| `{name}` | {amount}, {kind} | {np.median(returns):.4g} | {median:+.1%} | {mean:+.1%} | {each} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
