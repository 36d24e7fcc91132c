"""Whether the papers' learner settles on every seed: the `hiv` preset, and finite plants with no settings."""

import tempfile
from pathlib import Path
from typing import Any

import click
import numpy as np
from support.journals import read_run
from support.noisy_tables import NoisyMdp, Verdict, verdict_on

import rtpace
from bench.speed.tables import add_row, begin_table
from rtpace.config.setup import prepare

EPISODES, LAST = 400, 50
TABLES: dict[str, tuple[Any, dict[str, Any], int]] = {
    "`FrozenLake-v1`": ("gym:FrozenLake-v1", {}, 200_000),
    "`FrozenLake8x8-v1`": ("gym:FrozenLake8x8-v1", {}, 200_000),
    "`CliffWalkingSlippery-v1`": ("gym:CliffWalkingSlippery-v1", {}, 200_000),
    "`Taxi-v4`, rainy": ("gym:Taxi-v4", {"is_rainy": True}, 200_000),
    "Random MDPs of 30 states": (NoisyMdp, {}, 200_000),
    "`Taxi-v4`": ("gym:Taxi-v4", {}, 50_000),
    "`CliffWalking-v1`": ("gym:CliffWalking-v1", {}, 50_000),
}
"""The plant, its parameters and the steps."""


def virtual(seed: int, update_every: int) -> dict[str, Any]:
    return {"run.virtual": True, "run.seed": seed, "run.update_every": update_every, "tce.enabled": False}


def hiv_returns(settings: dict[str, Any]) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        result = rtpace.run_plant("hiv", out=folder, settings=settings | {"run.episodes": EPISODES})
        return list(result.summary["episode_returns"])


def table_verdict(plant: Any, settings: dict[str, Any]) -> Verdict:
    with tempfile.TemporaryDirectory() as folder:
        rtpace.run_plant(plant, out=folder, settings=settings)
        return verdict_on(read_run(Path(folder)), prepare(plant, settings).stations[0].plant.model())


def show_hiv(seeds: range, update_every: int) -> None:
    returns = np.array([hiv_returns(virtual(seed, update_every)) for seed in seeds])
    begin_table(f"`hiv`, {len(seeds)} seeds", "Episodes", "Median return", "Worst", "Best", "Each, in 1e10")
    for stop in (300, EPISODES):  # the preset's own length, too
        means = returns[:, stop - LAST : stop].mean(axis=1)
        each = " ".join(f"{mean / 1e10:.2f}" for mean in means)
        add_row(f"{stop - LAST + 1} to {stop}", np.median(means), means.min(), means.max(), each)


def show_tables(seeds: range, update_every: int) -> None:
    columns = ("Steps", "Median TCE", "Last tenth over first", "Worst", "Learned policy's shortfall", "Worst")
    begin_table(f"Finite plants, {len(seeds)} seeds", "Plant", *columns)
    for name, (plant, parameters, steps) in TABLES.items():
        verdicts = []
        for seed in seeds:
            own = {"draw": seed} if plant is NoisyMdp else parameters
            settings = virtual(seed, update_every) | {"run.steps": steps, "plant.parameters": own}
            verdicts.append(table_verdict(plant, settings))
        tce, *shares = np.array(verdicts).T
        add_row(name, steps, np.median(tce), *(f"{of(share):.1%}" for share in shares for of in (np.median, np.max)))


@click.command(help=__doc__)
@click.option("--hiv-seeds", default=20)
@click.option("--finite-seeds", default=5)
@click.option("--first-seed", default=0)
@click.option("--update-every", default=100)
def main(hiv_seeds: int, finite_seeds: int, first_seed: int, update_every: int) -> None:
    if hiv_seeds:
        show_hiv(range(first_seed, first_seed + hiv_seeds), update_every)
    if finite_seeds:
        show_tables(range(first_seed, first_seed + finite_seeds), update_every)


if __name__ == "__main__":
    main()
