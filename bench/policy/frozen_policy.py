"""Does the exported C pick Python's actions, and how large and quick is it?

Usage: frozen_policy.py [PLANT ALGORITHM STEPS]...
"""

import ctypes
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from support.journals import read_run

import rtpace
from rtpace.core.arrays import Floats

STATES = 100_000
DEFAULT_RUNS = "pendulum concurrent 30000 hiv concurrent 20000 pendulum model 1000 gym:Pendulum-v1 model 1000"
FLAGS = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Wshadow", "-Wconversion", "-Werror", "-O2", "-shared", "-fPIC"]
LOOP = """#include "policy.c"
/* The choice of each state, or its values, without the cost of a call from Python. */
void decide_all(const real *states, int count, real *actions) {
    for (; count--; states += OBSERVATIONS) {
#if IS_BOX
        policy_decide(states, actions);
        actions += ACTIONS;
#else
        *actions++ = (real)policy_decide(states, 0);
#endif
    }
}
"""


def states_around(visited: Floats, rng: np.random.Generator) -> Floats:
    """On the lines between visited states, from exactly on one to halfway to another."""
    starts, ends = (visited[rng.integers(len(visited), size=STATES)] for _ in range(2))
    return starts + (ends - starts) * rng.choice([0, 0.001, 0.03, 0.5], (STATES, 1))


def measure(plant: str, algorithm: str, steps: int, folder: Path) -> int:
    virtual = {"virtual": True, "update_every": 100, "steps": steps}
    settings = {"run": virtual, "learner.algorithm": algorithm, "tce.enabled": False}
    run = rtpace.run_plant(plant, out=folder / "run", settings=settings).folder
    policy = rtpace.freeze(run, folder / "policy.c")
    states = states_around(read_run(run).steps["obs"], np.random.default_rng(0))
    expected = np.array([policy.decide(state) for state in states]).reshape(STATES, -1)
    (folder / "loop.c").write_text(LOOP)
    cells, differences = [], {}
    for real, kind in (("double", np.float64), ("float", np.float32)):
        library = folder / f"{real}.so"
        subprocess.run(["cc", *FLAGS, f"-DPOLICY_REAL={real}", folder / "loop.c", "-o", library, "-lm"], check=True)
        decide_all, given = ctypes.CDLL(str(library)).decide_all, states.astype(kind, order="C")
        picked, start_s = np.empty(expected.shape, kind), time.process_time()
        decide_all(given.ctypes, STATES, picked.ctypes)
        each_us = (time.process_time() - start_s) / STATES * 1e6
        differences[real] = int((picked != expected).any(axis=1).sum())
        cell = f"{real}: {differences[real]:,} differ"
        if (box := policy.description.spec.box) and differences[real]:
            cell += f" by up to {(np.abs(picked - expected) / np.subtract(box.high, box.low)).max():.1g} of the range"
        cells.append(f"{cell}, {library.stat().st_size / 1000:,.0f} kB, {each_us:.1f} µs")
    units = "" if policy.held.policy.outlook else f", {policy.held.policy.size:,} units"
    print(f"{plant}, {algorithm}, {steps:,} steps{units}. Of {STATES:,} states, in {'; in '.join(cells)}")
    return differences["double"]


def main(words: list[str]) -> int:
    differences = 0
    for plant, algorithm, steps in zip(words[::3], words[1::3], words[2::3], strict=True):
        with tempfile.TemporaryDirectory() as folder:
            differences += measure(plant, algorithm, int(steps), Path(folder))
    return int(differences > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or DEFAULT_RUNS.split()))
