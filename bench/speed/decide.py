"""A decision through `load_policy`, beside the kernel's own and beside cKDTree's search alone."""

import math
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.spatial import cKDTree

import rtpace
from bench.speed.tables import add_row, begin_table, times
from rtpace.core.arrays import Floats

RUNS = {
    "hiv": {"run.episodes": 300},
    "pendulum": {"run.episodes": 100},
    "gym:CartPole-v1": {"run.steps": 500},
    "gym:Pendulum-v1": {"run.steps": 500},
}
STATES = 2000
ROUNDS = 5
APART = 1e6
"""As a coordinate, the action keeps each search among its own units."""


def calls_of(policy: rtpace.FrozenPolicy, states: Floats) -> list[Callable[[], object]]:
    rows, inner = list(states), policy.held.policy
    calls: list[Callable[[], object]] = [lambda: [policy.decide(row) for row in rows]]
    kernel, arguments = inner.kernel.decide, [(row, b"", math.inf, 0, 0) for row in rows]
    calls.append(lambda: [kernel(*own) for own in arguments])
    assert calls[0]() == calls[1]()
    if not inner.outlook:
        units, actions = inner.arrays(), np.arange(len(policy.action_names)) * APART
        data = np.column_stack([units["points"], units["actions"] * APART])
        trees = [cKDTree(data, leaf, balanced_tree=is_balanced) for leaf in (16, 48) for is_balanced in (False, True)]
        queries = [np.array([[*point, action] for action in actions]) for point in inner.units.space.points(states)]
        norm = 2 if inner.reading.metric.euclidean else np.inf
        calls += [lambda tree=tree: [tree.query(query, p=norm) for query in queries] for tree in trees]
    return calls


def main() -> None:
    columns = ("`load_policy().decide`", "The kernel", "Ratio", "cKDTree", "Times as fast")
    begin_table(f"µs for a decision: medians of {ROUNDS}", "Plant", "Policy", *columns)
    for plant, budget in RUNS.items():
        with tempfile.TemporaryDirectory() as folder:
            run, file = Path(folder, "run"), Path(folder, "policy.npz")
            settings = budget | {"run.virtual": True, "run.update_every": 100, "tce.enabled": False}
            rtpace.run_plant(plant, out=run, settings=settings)
            rtpace.freeze(run, file)
            policy, stored = rtpace.load_policy(file), rtpace.load_run(run)
        seen = np.column_stack([stored.steps[f"obs_{at}"] for at in range(len(stored.observations))])
        calls = calls_of(policy, np.random.default_rng(0).choice(seen, STATES))
        seconds = np.median([[timeit.timeit(call, number=3) for call in calls] for _ in range(ROUNDS)], axis=0)
        ours, kernel, *trees = (seconds / 3 / STATES * 1e6).tolist()
        peer = sorted(trees)[:1]
        kind = f"{policy.held.policy.size:,} units" if peer else "network"
        add_row(
            plant, kind, ours, kernel, times(ours / kernel), *((*peer, times(peer[0] / ours)) if peer else ("", ""))
        )
