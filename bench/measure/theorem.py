"""Theorem 8.5 with its own k and bonus, on a finite MDP that is large enough for its precondition."""

import tempfile
from pathlib import Path

import click
import numpy as np
from support.journals import read_run

import rtpace
from rtpace.learners.publisher import Publisher
from rtpace.measure.theorems import bounds

STATES, ACTIONS, GAMMA = 12, 3, 0.5
EPSILON, DELTA = 0.1, 0.1

_draw = np.random.default_rng(1000)
MOVES = _draw.dirichlet(np.full(STATES, 0.5), (STATES, ACTIONS))
PAYS = _draw.random((STATES, ACTIONS))
"""The chance of a reward of 1."""
_CUMULATIVE = MOVES.cumsum(axis=2)[..., :-1]


class RandomMdp(rtpace.Plant):
    """One endless path, as in the theorem."""

    observations = ("state",)
    actions = tuple(map(str, range(ACTIONS)))
    reward_range = (0.0, 1.0)
    states = STATES
    can_terminate = False

    def reset(self, rng: np.random.Generator) -> list[int]:
        return [0]

    def step(self, observation: np.ndarray, action: int, rng: np.random.Generator) -> tuple[list[int], float, bool]:
        pair = int(observation[0]), action
        return [_CUMULATIVE[pair].searchsorted(rng.random())], float(rng.random() < PAYS[pair]), False


def optimal_q() -> np.ndarray:
    q = np.zeros((STATES, ACTIONS))
    for _ in range(100):
        q = PAYS + GAMMA * MOVES @ q.max(axis=1)
    return q


def shortfall(q: np.ndarray) -> float:
    """The largest V* − V^π over states, where π is greedy on `q` and breaks ties at random."""
    best = q == q.max(axis=1, keepdims=True)
    chances = best / best.sum(axis=1, keepdims=True)
    moves, pays = np.einsum("sa,san->sn", chances, MOVES), (chances * PAYS).sum(axis=1)
    return float((optimal_q().max(axis=1) - np.linalg.solve(np.eye(STATES) - GAMMA * moves, pays)).max())


def trial(settings: dict[str, object], seed: int, steps: int) -> tuple[float, float, int]:
    """The least Q_U − Q* in any converged snapshot, the last snapshot's shortfall, and how many units filled."""
    with tempfile.TemporaryDirectory() as folder:
        run = {"run.virtual": True, "run.seed": seed, "run.steps": steps, "tce.enabled": False}
        rtpace.run_plant(RandomMdp, out=folder, settings=settings | run)
        record = read_run(Path(folder))
    publisher, schedule = Publisher(record.header.task, record.header.epoch), record.schedules[0]
    optimal, margin = optimal_q(), np.inf
    for logged in schedule.publications:
        publisher.ingest(record.steps[schedule.order[publisher.processed : logged.processed]])
        assert publisher.publish(logged.work)[1] == logged, "this is not the snapshot that the run published"
        q = publisher.learner.policy.values(np.arange(STATES, dtype=float)[:, None])
        if logged.converged:
            margin = min(margin, float((q - optimal).min()))
    visits = np.bincount(record.steps["obs"][:, 0].astype(int) * ACTIONS + record.steps["action"])
    return margin, shortfall(q), int((visits >= record.header.epoch.recipe.reading.samples_per_unit).sum())


@click.command(help=__doc__)
@click.option("--seeds", default=100)
@click.option("--control-seeds", default=20, help="Seeds with the same k and no bonus.")
@click.option("--long-seeds", default=5, help="Seeds with ten times the steps, so that units fill.")
@click.option("--steps", default=50_000)
def main(seeds: int, control_seeds: int, long_seeds: int, steps: int) -> None:
    settings: dict[str, object] = {"learner.gamma": GAMMA}
    required = bounds(RandomMdp, epsilon=EPSILON, delta=DELTA, settings=settings)["concurrent"]
    settings |= {f"learner.{name}": required[name] for name in ("samples_per_unit", "exploration_bonus")}
    result = bounds(RandomMdp, epsilon=EPSILON, delta=DELTA, settings=settings)
    assert result["concurrent"]["applies"]
    slack, accuracy = result["tolerance"] / (1 - GAMMA), required["accuracy"]
    print(f"k {required['samples_per_unit']:,}, bonus {required['exploration_bonus']:.4f}", end=", ")
    print(f"precondition {required['precondition']:.3f}, Q_U − Q* ≥ {-slack:g}, V* − V^π ≤ {accuracy:g}")
    print(f"Random actions fall short by {shortfall(np.zeros((STATES, ACTIONS))):.3f}.\n")
    print("| Bonus | Steps | Full units | Optimistic | Accurate | Least Q_U − Q* | Largest V* − V^π |")
    print("|---" * 7 + "|")
    for name, change, count, length in (
        ("The theorem's", {}, seeds, steps),
        ("The theorem's", {}, long_seeds, 10 * steps),
        ("0", {"learner.exploration_bonus": 0}, control_seeds, steps),
    ):
        margins, shortfalls, full = np.array([trial(settings | change, seed, length) for seed in range(count)]).T
        counts = " | ".join(f"{held.sum()} of {count}" for held in (margins >= -slack, shortfalls <= accuracy))
        print(
            f"| {name} | {length:,} | {full.min():g} to {full.max():g} | {counts} "
            f"| {margins.min():.3f} | {shortfalls.max():.3f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
