"""The journal under damage and pauses. docs/results.md has the figures."""

import argparse
import json
import random
import tempfile
from collections import Counter
from pathlib import Path

from support.damage import Victim, cut, overwritten
from support.journals import to_format_1
from support.pausing import run_with_pause

import rtpace


def damage(folder: Path, options: argparse.Namespace) -> dict[str, object]:
    settings = {"run.steps": 5000, "run.plants": 2, "run.rate_hz": 2000, "tce.reference": "learned"}
    run = rtpace.run_plant("pendulum", out=folder / "run", settings=settings).folder
    if options.format == 1:
        to_format_1(run)
    victim, figures = Victim(run, folder / "scratch"), {}
    for harm in (cut, overwritten):
        counts = Counter[str]()
        for seed in range(options.trials or 100):
            counts.update(victim.trial(victim.harmed(harm, random.Random(seed))))
        figures[harm.__name__] = dict(counts)
    return {"steps": len(victim.steps), "bytes": sum(map(len, victim.files.values())), **figures}


def pauses(folder: Path, options: argparse.Namespace) -> dict[str, object]:
    """A fifth of them come as the learner starts, and a fifth among the last steps."""
    steps, counts = 1000, Counter[str]()
    for seed in range(options.trials or 50):
        rng = random.Random(seed)
        moment = [rng.uniform(0, 1.5), steps - rng.randrange(5), *(rng.randint(1, steps) for _ in range(3))][seed % 5]
        summary, state = run_with_pause(folder / str(seed), moment, options.pause, steps)
        assert rtpace.verify(folder / str(seed)).actions == summary["steps"]
        lost = steps - summary["samples"]["processed"]
        counts.update({"runs": 1, summary["status"]: 1, "lost_steps": lost, f"paused while {state}": 1})
    return dict(counts)


def main() -> None:
    trials = {trial.__name__: trial for trial in (damage, pauses)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=trials)
    parser.add_argument("--trials", type=int)
    parser.add_argument("--pause", type=float, default=3.0, help="seconds. The time-outs shrink with it from 60")
    parser.add_argument("--format", type=int, choices=(1, 4), default=4)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(trials[options.trial](Path(folder), options), indent=1))


if __name__ == "__main__":
    main()
