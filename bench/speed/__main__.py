"""Run from the checkout, on an idle machine: python -m bench.speed [PART ...]

`features` is the one part that takes options: see python -m bench.speed features --help
"""

import os
import subprocess
import sys
from importlib import import_module

PARTS = (
    "features",
    "search",
    "decide",
    "updates",
    "episodes",
    "race",
    "ticks",
    "adoption",
    "main_job",
    "saving",
    "capacity",
    "sac",
    "plans",
    "round_trip",
)
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def main(parts: list[str]) -> None:
    os.environ.update(ONE_THREAD)
    if parts[:1] == ["features"]:
        return import_module("bench.speed.features").main(*parts[1:])
    if unknown := set(parts) - set(PARTS):
        sys.exit(f"no such part: {', '.join(unknown)}. The parts are {', '.join(PARTS)}")
    if len(parts) == 1:
        import_module(f"bench.speed.{parts[0]}").main()
    else:  # each in a process of its own, so that none inherits another's memory
        for part in parts or PARTS:
            subprocess.run([sys.executable, "-m", "bench.speed", part], check=True)


main(sys.argv[1:])
