"""Ticks missed and lateness in whole runs, each beside a bare C loop at the same rate. Linux only.

Run: python -m bench.speed.ticks [--rounds N] [--seconds S] [CASE ...]
"""

import argparse
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bench.speed.runs import run
from bench.speed.tables import add_row, begin_table
from rtpace.core.arrays import Floats
from rtpace.core.plant import Outcome
from rtpace.sim.pendulum import Pendulum

IN_PYTHON = ("pendulum", "--set", "plant.class=bench.speed.ticks:PendulumInPython")
CASES = {
    "hiv": (1000, "hiv"),
    "model": (1000, "pendulum", "--algorithm", "model"),
    **{f"{rate_hz / 1000:g}k": (rate_hz, "pendulum") for rate_hz in (2500, 10_000, 20_000, 50_000)},
    "1024-plants": (100, "pendulum", "--plants", 1024),
    "python": (1000, *IN_PYTHON),
    "python-10k": (10_000, *IN_PYTHON),
}

Figures = tuple[float, float, float]
"""The percentage of slots missed, and the median and the 99th percentile of lateness in µs."""


class PendulumInPython(Pendulum):
    def step(self, observation: Floats, action: int, rng: np.random.Generator) -> Outcome:
        return super().step(observation, action, rng)


def compiled_loop(folder: str) -> Path:
    program = Path(folder, "bare_loop")
    subprocess.run(["cc", "-O2", Path(__file__).with_name("bare_loop.c"), "-o", program], check=True)
    return program


def bare(program: Path, rate_hz: int, ticks: int) -> Figures:
    output = subprocess.check_output([program, str(rate_hz), str(ticks)], text=True)
    lateness_ns, missed = np.loadtxt(output.splitlines(), np.int64).T
    p50_us, p99_us = np.percentile(lateness_ns, [50, 99]) / 1000
    return float(100 * missed.sum() / (missed.sum() + len(missed))), float(p50_us), float(p99_us)


def ours(arguments: Sequence[object], rate_hz: int, ticks: int, seed: int) -> tuple[float, ...]:
    """From the first step, when the learner is busiest, with the broker and the journal. The last is the median D."""
    measured = run(*arguments, "--rate", rate_hz, "--steps", ticks, "--seed", seed, "--no-tce")
    lateness_us, delay = measured.summary["ticks"]["lateness_us"], measured.summary["delay"]["per_sample"]
    assert measured.summary["samples"]["lost"] == 0
    return 100 * measured.missed_share, lateness_us["p50"], lateness_us["p99"], delay["p50"]


def main(argv: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=4)
    options = parser.parse_args(argv)
    columns = ("Missed %", "p50 µs", "p99 µs", "Median D", "C: missed %", "p50 µs", "p99 µs", "Our worst missed %")
    begin_table(f"Medians of {options.rounds} runs of {options.seconds} s", "Case", "Hz", *columns)
    with tempfile.TemporaryDirectory() as folder:
        program = compiled_loop(folder)
        for name in options.cases or CASES:
            rate_hz, *arguments = CASES[name]
            ticks = rate_hz * options.seconds
            rows = [
                (*ours(arguments, rate_hz, ticks, n), *bare(program, rate_hz, ticks)) for n in range(options.rounds)
            ]
            add_row(name, rate_hz, *np.median(rows, axis=0).tolist(), max(row[0] for row in rows))


if __name__ == "__main__":
    main(None)
