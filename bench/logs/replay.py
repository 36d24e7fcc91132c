"""Replay of a pendulum log of random steps: its speed, the policy that it gives, and its worth as a prior.

python -m bench.logs.replay speed [--rows 10000000] [--series] [--dry-run] [--beside OTHER_RTPACE]
python -m bench.logs.replay policy [--seeds 5]
python -m bench.logs.replay prior [--seeds 10]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click
import numpy as np

import rtpace
from rtpace.measure.references.cache import ReferenceCache
from rtpace.measure.references.grid import GridReference
from rtpace.sim.pendulum import Pendulum

LOG_STEPS = 100_000
_EPISODES_AT_ONCE = 400


def write_log(path: Path, rows: int, seed: int, series: bool = False) -> None:
    """Random actions, in episodes of the usual length that start at rest at a random angle."""
    rng, plant, length = np.random.default_rng(seed), Pendulum(), Pendulum.episode_steps
    with path.open("w") as file:
        following = "" if series else "next_angle,next_angular_speed,"
        file.write(f"angle,angular_speed,action,reward,{following}truncated\n")
        for written in range(0, rows, _EPISODES_AT_ONCE * length):
            states = np.zeros((length + 1, _EPISODES_AT_ONCE, 2))
            states[0, :, 0] = rng.uniform(-np.pi, np.pi, _EPISODES_AT_ONCE)
            actions = rng.integers(3, size=(length, _EPISODES_AT_ONCE))
            for step, episode in np.ndindex(actions.shape):
                states[step + 1, episode] = plant.step(states[step, episode], actions[step, episode], rng)[0]
            rewards = np.abs(states[1:, :, 0]) < np.pi / 6
            ends = np.broadcast_to((np.arange(length) == length - 1)[:, None], actions.shape)
            table = np.dstack([states[:-1], actions, rewards, *([] if series else [states[1:]]), ends])
            line = f"%r,%r,%d,%d,{'' if series else '%r,%r,'}%d\n"
            steps = table.swapaxes(0, 1).reshape(-1, table.shape[2])[: rows - written]
            file.writelines(line % tuple(row) for row in steps.tolist())


def optimal_return(episodes: int = 100) -> float:
    """Of the policy that is solved on a fine grid, from the plant's own model."""
    plant, rng = Pendulum(), np.random.default_rng(0)
    reference = GridReference(plant.model(), 0.95, ReferenceCache())
    states, total = np.array([plant.reset(rng) for _ in range(episodes)]), 0.0
    for _ in range(plant.episode_steps):
        for episode, action in enumerate(reference.policy(states)):
            states[episode], reward = plant.step(states[episode], action, rng)[:2]
            total += reward
    return total / episodes


@click.group()
def main() -> None:
    pass


@main.command()
@click.option("--rows", default=10_000_000)
@click.option("--series", is_flag=True, help="One row for each tick, with no next state.")
@click.option("--dry-run", is_flag=True, help="Reading alone.")
@click.option("--beside", metavar="EXECUTABLE", help="Another rtpace, to compare with.")
def speed(rows: int, series: bool, dry_run: bool, beside: str | None) -> None:
    """The whole command, for a tenth of the rows and for all."""
    programs = {"this": [sys.executable, "-m", "rtpace"], **({"other": [beside]} if beside else {})}
    for count in (rows // 10, rows):
        with tempfile.TemporaryDirectory() as folder:
            log, costs = f"{folder}/log.csv", []
            # A child's peak memory starts from its parent's, so this process stays small.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(write_log, Path(log), count, 0, series).result()
            for name, program in programs.items():
                options = ["--dry-run"] if dry_run else ["--out", f"{folder}/{name}"]
                command, started_s = [*program, "replay", log, "--plant", "pendulum", *options], time.monotonic()
                _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=folder).pid, 0)
                if status:
                    sys.exit("the replay failed")
                cpu_s, peak_mb = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6
                disk_mb = sum(file.stat().st_size for file in Path(folder, name).rglob("*")) / 1e6
                costs.append((cpu_s, peak_mb))
                print(
                    f"{name}, {count:,} rows: {time.monotonic() - started_s:.1f} s, {cpu_s:.1f} s of CPU "
                    f"({count / cpu_s:,.0f} rows/s), peak {peak_mb:.0f} MB, disk {disk_mb:.0f} MB",
                    flush=True,
                )
            if beside:
                cpu_ratio, memory_ratio = np.divide(*costs)
                print(f"This one is {1 / cpu_ratio:.2f} times as fast, in {memory_ratio:.2f} times the memory")


@main.command()
@click.option("--seeds", default=5)
def policy(seeds: int) -> None:
    """The learned policy's mean return over 100 episodes, with no live learning."""
    optimal = optimal_return()
    print(f"Optimal: mean return {optimal:.1f}")
    for seed in range(seeds):
        with tempfile.TemporaryDirectory() as folder:
            write_log(Path(folder, "log.csv"), LOG_STEPS, seed)
            run = rtpace.replay(Path(folder, "log.csv"), "pendulum", out=Path(folder, "run"))
            mean = rtpace.evaluate(run.folder, seed=seed)["mean_return"]
            print(f"seed {seed}: mean return {mean:.1f}, {mean / optimal:.1%} of optimal")


@main.command()
@click.option("--seeds", default=10)
@click.option("--virtual", is_flag=True, help="With an update every 100 steps, in place of real time.")
def prior(seeds: int, virtual: bool) -> None:
    """The preset's run of 100 episodes, from nothing and from the log."""
    costs: dict[str, list[float]] = {"cold": [], "prior": []}
    for seed in range(seeds):
        with tempfile.TemporaryDirectory() as folder:
            write_log(Path(folder, "log.csv"), LOG_STEPS, seed)
            settings = {"run.seed": seed, **({"run.virtual": True, "run.update_every": 100} if virtual else {})}
            for name, logs in (("cold", []), ("prior", [Path(folder, "log.csv")])):
                run = rtpace.run_plant("pendulum", out=Path(folder, name), settings={**settings, "learner.prior": logs})
                costs[name].append(run.summary["tce"]["total"])
        print(f"seed {seed}: TCE {costs['cold'][-1]:,.0f} cold, {costs['prior'][-1]:,.0f} with the prior", flush=True)
    cold, warm = map(statistics.fmean, costs.values())
    print(f"Mean TCE {cold:,.0f} cold, {warm:,.0f} with the prior: {warm / cold:.2f} times as much")


if __name__ == "__main__":
    main()
