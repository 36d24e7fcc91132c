"""The lab's policy after 450 steps, frozen to C and left alone with the heater: its error, size and speed."""

import ctypes
import subprocess
import tempfile
import time
from pathlib import Path

import click
import numpy as np
from support.journals import read_run

import rtpace
from bench.goals.lab import after, scene_of
from bench.goals.loops import SceneRig, Trace, with_rtpace
from bench.policy.frozen_policy import FLAGS
from bench.speed.tables import add_row, begin_table
from rtpace.core.arrays import Floats

LEARNING_STEPS = 450
REALS = {"double": np.float64, "float": np.float32}
CALLER = """#include "lab.c"
struct lab_memory rig;
#ifdef TIMED
/* Each row is an observation and the last output. */
void decide_all(const real *rows, int count, real *actions) {
    for (lab_forget(&rig); count--; rows += OBSERVATIONS) lab_decide(&rig, rows, actions++, rows + GIVEN);
}
#endif
"""


def sizes_kb(folder: Path, real: str) -> list[float]:
    """Code and tables, static memory with the rig's, and all stack frames together, which no call can exceed."""
    subprocess.run(["cc", "-Os", "-fstack-usage", f"-DLAB_REAL={real}", "-c", "caller.c"], cwd=folder, check=True)
    text, data, zeroed = map(int, subprocess.check_output(["size", folder / "caller.o"]).split()[6:9])
    stack = sum(int(line.split("\t")[1]) for line in (folder / "caller.su").read_text().splitlines())
    return [size / 1000 for size in (text, data + zeroed, stack, text + data + zeroed + stack)]


def learned_rig(seed: int, folder: Path) -> tuple[SceneRig, Floats]:
    """The rig as learning left it, and its newest observation with the last output."""
    rig = SceneRig(scene_of(1, after(LEARNING_STEPS).stop, seed))
    run = {"virtual": True, "steps": LEARNING_STEPS, "seed": seed}
    rtpace.run_plant(rig, out=folder, settings={"goal.track.y0.to": "w0", "run": run, "tce.enabled": False})
    return rig, read_run(folder).steps["next_obs"][-1].copy()


def left_alone(library: ctypes.CDLL, kind: type, rig: SceneRig, row: Floats) -> Floats:
    """Runs the rest of the scene, and returns what the policy saw."""
    memory, rows, action = ctypes.byref(ctypes.c_char.in_dll(library, "rig")), [], row[-1:].astype(kind)
    while len(rig.errors) < len(rig.scene.set_points):
        rows.append(row)
        if library.lab_decide(memory, row.astype(kind).ctypes, action.ctypes, action.ctypes):
            raise SystemExit("The policy handed over, and there is no fallback.")
        row = np.append(rig.step(row, action.astype(float), np.random.default_rng(0)), action)
    return np.array(rows)


def measured(seed: int, real: str, folder: Path, virtual_iae: float) -> list[float]:
    rig, row = learned_rig(seed, folder / "run")
    rtpace.freeze(folder / "run", folder / "lab.npz")
    rtpace.freeze(folder / "lab.npz", folder / "lab.c")
    (folder / "caller.c").write_text(CALLER)
    subprocess.run(["cc", *FLAGS, "-DTIMED", f"-DLAB_REAL={real}", "caller.c", "-o", "lab.so"], cwd=folder, check=True)
    library, kind, policy = ctypes.CDLL(str(folder / "lab.so")), REALS[real], rtpace.load_policy(folder / "lab.npz")
    rows = left_alone(library, kind, rig, row)
    iae = Trace(np.array(rig.errors), np.array(rig.outputs)).iae(after(LEARNING_STEPS))

    given, in_c, start_s = rows.astype(kind), np.empty(len(rows), kind), time.process_time()
    library.decide_all(given.ctypes, len(rows), in_c.ctypes)
    between_s = time.process_time()
    in_python = [policy.decide(row[:-1], outputs=row[-1:]) for row in rows]
    times_us = np.diff([start_s, between_s, time.process_time()]) / len(rows) * 1e6
    return [iae / virtual_iae, np.abs(in_c - np.ravel(in_python)).max(), *sizes_kb(folder, real), *times_us]


@click.command(help=__doc__)
@click.option("--seed", default=0)
def main(seed: int) -> None:
    steps = after(LEARNING_STEPS)
    virtual_iae = with_rtpace(scene_of(1, steps.stop, seed), seed)[0].iae(steps)
    sizes = "Code and tables, kB", "Static RAM, kB", "Stack, kB", "All, kB"
    columns = "IAE over the virtual run's", "Most from Python's output, %", *sizes, "C, µs", "Python, µs"
    begin_table("The one-heater policy alone, with its sizes at -Os", "Numbers", *columns)
    for real in REALS:
        with tempfile.TemporaryDirectory() as folder:
            add_row(real, *measured(seed, real, Path(folder), virtual_iae))


if __name__ == "__main__":
    main()
