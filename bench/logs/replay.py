"""Replay of a pendulum log of random steps: the policy that it gives, and its worth as a prior.

python -m bench.logs.replay policy [--seeds 5]
python -m bench.logs.replay prior [--seeds 10]
"""

import statistics
import tempfile
from pathlib import Path

import click
import numpy as np

import rtpace
from rtpace.measure.references.cache import ReferenceCache
from rtpace.measure.references.grid import GridReference
from rtpace.sim.pendulum import Pendulum

LOG_STEPS = 100_000
_EPISODES_AT_ONCE = 400
_LINE = "%r,%r,%d,%d,%r,%r,%d\n"


def write_log(path: Path, rows: int, seed: int) -> None:
    """Random actions, in episodes of the usual length that start at rest at a random angle."""
    rng, plant, length = np.random.default_rng(seed), Pendulum(), Pendulum.episode_steps
    with path.open("w") as file:
        file.write("angle,angular_speed,action,reward,next_angle,next_angular_speed,truncated\n")
        for written in range(0, rows, _EPISODES_AT_ONCE * length):
            states = np.zeros((length + 1, _EPISODES_AT_ONCE, 2))
            states[0, :, 0] = rng.uniform(-np.pi, np.pi, _EPISODES_AT_ONCE)
            actions = rng.integers(3, size=(length, _EPISODES_AT_ONCE))
            for step, episode in np.ndindex(actions.shape):
                states[step + 1, episode] = plant.step(states[step, episode], actions[step, episode], rng)[0]
            rewards = np.abs(states[1:, :, 0]) < np.pi / 6
            ends = np.broadcast_to((np.arange(length) == length - 1)[:, None], actions.shape)
            table = np.dstack([states[:-1], actions, rewards, states[1:], ends])
            steps = table.swapaxes(0, 1).reshape(-1, table.shape[2])[: rows - written]
            file.writelines(_LINE % tuple(row) for row in steps.tolist())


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
