"""Does the exported C pick Python's actions, and how large is it? Usage: frozen_policy.py [PLANT STEPS]..."""

import ctypes
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import rtpace
from rtpace.core.arrays import Floats
from rtpace.journal.store.journal import read_run

STATES = 100_000
DEFAULT_RUNS = ["pendulum", "30000", "hiv", "20000"]
FLAGS = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Wshadow", "-Wconversion", "-Werror", "-O2", "-shared", "-fPIC"]


def states_around(visited: Floats, rng: np.random.Generator) -> Floats:
    """On the lines between visited states, from exactly on one to halfway to another."""
    starts, ends = (visited[rng.integers(len(visited), size=STATES)] for _ in range(2))
    return starts + (ends - starts) * rng.choice([0, 0.001, 0.03, 0.5], (STATES, 1))


def measure(plant: str, steps: int, folder: Path) -> int:
    settings = {"run": {"virtual": True, "update_every": 100, "steps": steps}, "tce.enabled": False}
    run = rtpace.run_plant(plant, out=folder / "run", settings=settings).folder
    policy = rtpace.freeze(run, folder / "policy.c")
    states = states_around(read_run(run).steps["obs"], np.random.default_rng(0))
    expected = [policy.decide(state) for state in states]
    cells, differences = [], {}
    for real, kind in (("double", np.float64), ("float", np.float32)):
        library = folder / f"{real}.so"
        subprocess.run(["cc", *FLAGS, f"-DPOLICY_REAL={real}", folder / "policy.c", "-o", library, "-lm"], check=True)
        decide = ctypes.CDLL(str(library)).policy_decide
        picked = [decide(state.tobytes(), None) for state in states.astype(kind)]
        differences[real] = sum(ours != theirs for ours, theirs in zip(picked, expected, strict=True))
        cells.append(f"{real}: {differences[real]:,} differ, {library.stat().st_size / 1000:,.0f} kB")
    print(
        f"{plant}, {steps:,} steps, {policy.held.policy.size:,} units. Of {STATES:,} states, in {'; in '.join(cells)}"
    )
    return differences["double"]


def main(words: list[str]) -> int:
    differences = 0
    for plant, steps in zip(words[::2], words[1::2], strict=True):
        with tempfile.TemporaryDirectory() as folder:
            differences += measure(plant, int(steps), Path(folder))
    return int(differences > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or DEFAULT_RUNS))
