"""How close the learned policy comes to optimal on Gymnasium's finite environments, with no settings."""

import tempfile
from pathlib import Path

import click
import gymnasium
import numpy as np

import rtpace
from rtpace.journal.store.journal import read_run
from rtpace.measure.record import learned_policy
from rtpace.measure.references import ExactReference
from rtpace.measure.references.cache import ReferenceCache
from rtpace.sim.gym_plant import GymPlant

BUDGETS = {"FrozenLake-v1": 200_000, "FrozenLake8x8-v1": 200_000, "Taxi-v4": 50_000, "CliffWalking-v1": 50_000}
TARGET = 0.05


def trial(name: str, seed: int, steps: int) -> tuple[float, float, float]:
    """V* and V^π, each averaged over start states, and the run's TCE."""
    with tempfile.TemporaryDirectory() as folder:
        settings = {"run.virtual": True, "run.seed": seed, "run.steps": steps}
        summary = rtpace.run_plant(f"gym:{name}", out=folder, settings=settings).summary
        record = read_run(Path(folder))
    env = gymnasium.make(name)
    model, starts = GymPlant(env).model(), env.unwrapped.initial_state_distrib
    q = learned_policy(record).learner.policy.values(np.arange(model.states, dtype=float)[:, None])
    allowed = np.zeros(q.shape, bool)
    allowed[model.state, model.action] = True
    reference = ExactReference(model, summary["gamma"], ReferenceCache())
    values = reference.evaluate(np.where(allowed, q, -np.inf).argmax(axis=1))
    return starts @ reference.values, starts @ values, summary["tce"]["total"]


@click.command(help=__doc__)
@click.option("--seeds", default=5)
@click.option("--first-seed", default=0)
def main(seeds: int, first_seed: int) -> None:
    print("| Environment | Steps | V* | Median shortfall | Worst | Within 5% | Median TCE |\n" + "|---" * 7 + "|")
    for name, steps in BUDGETS.items():
        optimal, learned, tce = np.array([trial(name, first_seed + seed, steps) for seed in range(seeds)]).T
        shares = np.maximum(optimal - learned, 0) / np.abs(optimal)
        print(
            f"| `{name}` | {steps:,} | {optimal[0]:.3f} | {np.median(shares):.1%} | {shares.max():.1%} "
            f"| {(shares <= TARGET).sum()} of {seeds} | {np.median(tce):,.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
