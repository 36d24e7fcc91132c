"""What the default learner's own next episodes return after a budget of steps, with one set of defaults."""

import signal
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import click
import gymnasium
import numpy as np
from support.journals import read_run

import rtpace
from bench.learners.automatic import Disguise, Disguised
from bench.speed.tables import add_row, begin_table
from rtpace.config.plant_kinds import as_plant
from rtpace.core.snapshot import Snapshot
from rtpace.learners.publisher import Publisher, learned_epoch
from rtpace.policy.file import write_policy
from rtpace.policy.freeze import description_of
from rtpace.policy.frozen import FrozenPolicy
from rtpace.runtime.plants.progress import Progress
from rtpace.sim.hiv import Hiv
from rtpace.sim.pendulum import Pendulum

EPISODES = 20
BUDGETS = {
    "Pendulum-v1": 1000,
    "CartPole-v1": 2000,
    "Acrobot-v1": 2000,
    "MountainCar-v0": 4000,
    "MountainCarContinuous-v0": 4000,
    "pendulum": 3000,
    "drifting": 3000,
    "hiv": 10_000,
    "InvertedPendulum-v5": 3000,
    "Reacher-v5": 10_000,
    "InvertedDoublePendulum-v5": 10_000,
    "LunarLander-v3": 30_000,
}
UNSEEN = {"coupled_tanks": 3000, "Swimmer-v5": 10_000, "Hopper-v5": 30_000}
"""These played no part in the tuning."""


class Outcome(NamedTuple):
    own: float
    evaluated: float
    settled_at: float
    cpu_s: float
    """For the whole run, the episodes after the budget included."""
    tce: float
    last_tenth: float
    """Its TCE over the first tenth's. These two are of the budget, and NaN for a plant with no reference."""


def plant_of(name: str) -> Any:
    if name == "drifting":
        return Disguised(as_plant(gymnasium.make("Pendulum-v1")), Disguise(False, 4, 0.95), 0)
    if name == "coupled_tanks":
        return Path(__file__).parents[2] / "examples/coupled_tanks.toml"
    return {"hiv": Hiv, "pendulum": Pendulum}.get(name) or f"gym:{name}"


def outcome(name: str, steps: int, seed: int, scores: bool) -> Outcome:
    ends: list[int] = []

    def stop_in_time(progress: Progress) -> None:
        if progress.steps >= steps and progress.state == "running":
            ends.append(progress.episodes + EPISODES + 1)
            if progress.episodes >= ends[0] > 0:
                ends[0] = 0
                signal.raise_signal(signal.SIGTERM)

    settings = {"run": {"virtual": True, "steps": 10**9, "seed": seed}, "tce.enabled": False}
    with tempfile.TemporaryDirectory() as scratch:
        folder, file, started_s = Path(scratch, "run"), Path(scratch, "policy.npz"), time.process_time()
        summary = rtpace.run_plant(plant_of(name), out=folder, settings=settings, progress=stop_in_time).summary
        cpu_s, record = time.process_time() - started_s, read_run(folder)
        begun = int(record.steps["episode"][steps - 1]) + 1
        lines = [line for line in record.schedules[0].publications if line.processed <= steps and line.stored]
        task = record.header.task
        then = Publisher(task, learned_epoch(task, record.header.epoch, steps), lines[-1].stored)
        whole = Snapshot(1, 1, True, {}, then.units, then.learner.policy.arrays(), then.epoch)
        write_policy(FrozenPolicy(description_of(record.header), whole), file)
        evaluated = rtpace.evaluate(file, seed=seed, plant=plant_of(name))["mean_return"]
        tenths = np.full(10, np.nan)
        if scores:
            budget = {**settings, "run": {**settings["run"], "steps": steps}, "tce.enabled": True}
            rtpace.run_plant(plant_of(name), out=Path(scratch, "scored"), settings=budget)
            tenths = rtpace.load_run(Path(scratch, "scored")).steps["tce"].reshape(10, -1).sum(axis=1)
    own, settled_at = (
        np.mean(summary["episode_returns"][begun : begun + EPISODES]),
        summary["outlook"]["settled_at_step"],
    )
    return Outcome(own, evaluated, settled_at or np.inf, cpu_s, tenths.sum(), tenths[-1] / tenths[0])


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice([*BUDGETS, *UNSEEN]))
@click.option("--seeds", default=5)
@click.option("--first-seed", default=0)
@click.option("--times", default=1, help="Multiply each budget.")
@click.option("--tce", is_flag=True, help="Also score the budget's steps.")
def main(names: tuple[str, ...], seeds: int, first_seed: int, times: int, tce: bool) -> None:
    columns = ("Steps", "Own return", "Worst seed", "Each", "`evaluate`", "Worst seed", "Settled at", "CPU s")
    begin_table(f"Medians of {seeds} seeds", "Plant", *columns, *(("TCE", "Last tenth over first") if tce else ()))
    for name in names or BUDGETS:
        steps = times * (BUDGETS | UNSEEN)[name]
        table = np.array([outcome(name, steps, first_seed + seed, tce) for seed in range(seeds)])
        median, worst, each = Outcome(*np.median(table, axis=0)), Outcome(*table.min(axis=0)), table[:, 0]
        own = median.own, worst.own, " ".join(f"{one:.4g}" for one in each)
        scored = (median.tce, f"{median.last_tenth:.1%}") if tce else ()
        add_row(name, steps, *own, median.evaluated, worst.evaluated, median.settled_at, median.cpu_s, *scored)


if __name__ == "__main__":
    main()
