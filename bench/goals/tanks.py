"""examples/coupled_tanks with a goal, after 1,000 steps, beside a PID whose gains are optimised on the same return."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np

import rtpace
from bench.learners.beside_pid import EPISODES, EXAMPLES, Controller, mean_return, tuned_pid
from bench.speed.tables import add_row, begin_table
from rtpace.config.setup import prepare

FILE = EXAMPLES / "coupled_tanks.toml"
GOAL = {"track": {"second_cm": {"to": "set_point_cm"}}}
FREE_MOVES = {"costs": {"pump_cm3_per_s": {"move": 0}}}


def learned(goal: dict[str, Any], seed: int, most: float) -> Callable[[], Controller]:
    with tempfile.TemporaryDirectory() as folder:
        settings = {"goal": goal, "run": {"virtual": True, "steps": 1000, "seed": seed}, "tce.enabled": False}
        rtpace.run_plant(FILE, out=folder, settings=settings)
        policy = rtpace.freeze(folder, Path(folder, "policy.npz"))

    def for_an_episode() -> Controller:
        policy.forget()
        return lambda observation: policy.decide(observation)[0] / most

    return for_an_episode


@click.command(help=__doc__)
@click.option("--seeds", default=5)
@click.option("--first-seed", default=0)
def main(seeds: int, first_seed: int) -> None:
    plant, returns = prepare(FILE).stations[0].plant, []
    pid = tuned_pid(plant, "coupled_tanks")
    for seed in range(first_seed, first_seed + seeds):
        ours = [learned(goal, seed, plant.action_range[1][0]) for goal in (GOAL, GOAL | FREE_MOVES)]
        returns.append([mean_return(plant, each, seed, EPISODES) for each in (*ours, pid)])
    begin_table(f"Mean returns of {EPISODES} episodes, as medians of {seeds} seeds", "Ours", "With `move = 0`", "PID")
    add_row(*np.median(returns, axis=0))


if __name__ == "__main__":
    main()
