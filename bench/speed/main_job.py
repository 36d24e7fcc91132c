"""The presets in real time at 1 kHz, through the broker: what they learn, and what that takes."""

import numpy as np

from bench.speed.runs import run
from bench.speed.tables import add_row, begin_table

SEEDS = range(3)
JOBS = (("hiv", 400, 50), ("pendulum", 100, 20))
"""The plant, its episodes, and how many of the last ones are averaged."""


def main() -> None:
    for plant, episodes, last in JOBS:
        columns = (f"Last {last} returns", "Lost", "Missed %", "Median delay", "Mean", "TCE", "Peak MB", "Scoring s")
        begin_table(f"`rtpace run {plant} --episodes {episodes} --rate 1000`", "Seed", *columns)
        rows = []
        for seed in SEEDS:
            measured = run(plant, "--episodes", episodes, "--rate", 1000, "--seed", seed)
            summary, delay = measured.summary, measured.summary["delay"]["per_sample"]
            learning = (float(np.mean(summary["episode_returns"][-last:])), summary["samples"]["lost"])
            timing = (100 * measured.missed_share, delay["p50"], delay["mean"], summary["tce"]["total"])
            rows.append((*learning, *timing, measured.peak_bytes / 1e6, measured.after_learner_s))
            add_row(seed, *rows[-1])
        add_row("Median", *np.median(rows, axis=0).tolist())
