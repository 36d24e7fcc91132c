"""The time and memory of each command on a long pendulum run, with a process's data capped at 1 GB.

python -m bench.journal.long_runs 100000 1000000 10000000 [--only score,report] [--keep FOLDER]
"""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

CAP_BYTES = 10**9
RESTART = """
import pathlib, sys
from rtpace.config.setup import prepare
from rtpace.journal.learner import JournalledLearner
from rtpace.journal.resuming import resumed_journal
with resumed_journal(prepare("pendulum", {"run.virtual": True}), pathlib.Path("run"), "learner") as journal:
    JournalledLearner(journal, 0).resume()
"""
COMMANDS = {
    "run": "run pendulum --virtual --update-every 100 --no-tce --steps {steps} --out run",
    "score": "score run",
    "score again": "score run",
    "export": "export run steps.csv",
    "report": "report run",
    "report again": "report run",
    "verify": "replay run --verify",
    "salvage": "salvage run --out saved",
    "prior": "run pendulum --virtual --no-tce --steps 100 --prior run --out primed",
    "freeze": "freeze run policy.npz",
    "evaluate": "evaluate run",
    "restart": None,
    "restart after a kill": None,
}


def measured(arguments: list[str], folder: Path) -> str:
    """Processor seconds, and the peak of resident memory."""
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=folder,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            stdout=log,
            stderr=log,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES)),
        )
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit((folder / "log").read_text())
    return f"{usage.ru_utime + usage.ru_stime:7.1f} s {usage.ru_maxrss * 1024 / 1e6:5.0f} MB"


def bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.glob("*"))


def measure(folder: Path, steps: int, names: list[str]) -> None:
    for name in names:
        if name == "restart after a kill":  # which leaves no checkpoint at the end
            max(folder.glob("run/checkpoints/learner0-*")).rename(folder / "last")
        command = COMMANDS[name]
        arguments = ["-m", "rtpace", *command.format(steps=steps).split()] if command else ["-c", RESTART]
        print(f"{steps:>11,} {name:22}{measured(arguments, folder)}", flush=True)
        (folder / "steps.csv").unlink(missing_ok=True)
        for made in ("saved", "primed"):
            shutil.rmtree(folder / made, ignore_errors=True)
    sizes = (
        f"{inner} {bytes_in(folder / 'run' / inner) / steps:.1f}" for inner in ("journal", "checkpoints", "scores")
    )
    print(f"{steps:>11,} bytes a step: {', '.join(sizes)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("steps", type=int, nargs="+")
    parser.add_argument("--only", type=lambda text: text.split(","), default=list(COMMANDS))
    parser.add_argument("--keep", type=Path, help="where the runs stay, for a later --only")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for steps in options.steps:
            (folder := Path(options.keep or scratch, str(steps))).mkdir(parents=True, exist_ok=True)
            measure(folder, steps, options.only)


if __name__ == "__main__":
    main()
