"""examples/coupled_tanks with a goal, after 1,000 steps, beside a PID whose gains are optimised on the same return."""

import tempfile
from pathlib import Path

import click
import numpy as np

import rtpace
from bench.learners.beside_pid import EPISODES, EXAMPLES, Controller, mean_return, tuned_pid
from bench.speed.tables import add_row, begin_table
from rtpace.config.setup import prepare

FILE = EXAMPLES / "coupled_tanks.toml"
GOAL = {"track": {"second_cm": {"to": "set_point_cm"}}}


@click.command(help=__doc__)
@click.option("--seeds", default=5)
@click.option("--first-seed", default=0)
def main(seeds: int, first_seed: int) -> None:
    plant, returns = prepare(FILE).stations[0].plant, []
    pid = tuned_pid(plant, "coupled_tanks")
    for seed in range(first_seed, first_seed + seeds):
        with tempfile.TemporaryDirectory() as folder:
            settings = {"goal": GOAL, "run": {"virtual": True, "steps": 1000, "seed": seed}, "tce.enabled": False}
            rtpace.run_plant(FILE, out=folder, settings=settings)
            policy = rtpace.freeze(folder, Path(folder, "policy.npz"))

        def learned(policy: rtpace.FrozenPolicy = policy) -> Controller:
            policy.forget()
            return lambda observation: policy.decide(observation)[0] / plant.action_range[1][0]

        returns.append([mean_return(plant, each, seed, EPISODES) for each in (learned, pid)])
    begin_table(f"Mean returns of {EPISODES} episodes, as medians of {seeds} seeds", "Learned", "PID", "Worst ratio")
    add_row(*np.median(returns, axis=0), max(ours / theirs for ours, theirs in returns))


if __name__ == "__main__":
    main()
