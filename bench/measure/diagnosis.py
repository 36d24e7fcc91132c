"""How often does the diagnosis cry wolf, and how often does it name a real fault? Usage: diagnosis.py [SEEDS]"""

import sys
import tempfile
from collections import Counter
from typing import Any

import rtpace

SHORTEST = {"run.steps": 5000}
"""A young run has the most symptoms, so this is the hardest length that gets a diagnosis."""
RUNS: list[tuple[str, dict[str, Any]]] = [
    ("chain", {}),
    ("pendulum", {}),
    ("pendulum", {"metric": None}),
    ("pendulum", {"learner.algorithm": "cpace"}),
    ("pendulums", {"run.steps": 625}),
    ("hiv", {}),
    ("hiv", {"run.update_every": 1000}),
    ("hiv", {"run.plants": 8, "run.steps": 625}),
    ("hiv", {"learner.algorithm": "cpace"}),
    ("pendulum", {"metric.radius": 0.001}),
    ("hiv", {"metric.log10": False}),
    ("pendulum", {"metric.radius": 2}),
    ("pendulum", {"learner.q_max": 1}),
    ("chain", {"learner.exploration_bonus": 100}),
    ("pendulum", {"metric.weights": [1, 0]}),
    ("pendulum", {"metric.weights": [0, 0.25]}),
]


def causes(plant: str, changes: dict[str, Any], seed: int) -> str:
    settings = {"run.virtual": True, "run.update_every": 100, "run.seed": seed, "tce.enabled": False}
    with tempfile.TemporaryDirectory() as folder:
        summary = rtpace.run_plant(plant, out=folder, settings=settings | SHORTEST | changes).summary
    return " and ".join(finding["cause"] for finding in summary["diagnosis"]) or "nothing"


def main(seeds: int) -> None:
    for plant, changes in RUNS:
        counts = Counter(causes(plant, changes, seed) for seed in range(seeds))
        print(f"{plant} {changes}: {', '.join(f'{cause} in {count}' for cause, count in counts.items())}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 5)
