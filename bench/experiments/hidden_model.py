"""Does the `learned` reference rank delays as `exact` does? The same runs on `chain` are scored by both."""

import itertools
from pathlib import Path

import click
import numpy as np

from rtpace.study.driver import run_study
from rtpace.study.table import interval

DELAYS = (0, 1, 10, 100, 1000, 10_000)
SEEDS = 20


def costs(out: Path, settings: dict[str, str], jobs: int | None) -> np.ndarray:
    """TCE, with a row for each delay and a column for each seed."""
    settings = {"run.episodes": 300, **settings}
    study = run_study("chain", vary={"run.delay": DELAYS}, settings=settings, seeds=SEEDS, out=out, jobs=jobs)
    return np.reshape([run["tce"] for run in study.table["runs"]], (len(DELAYS), SEEDS))


def verdict(differences: np.ndarray) -> int:
    """The sign of a paired difference, or 0 if its interval holds 0."""
    mean, half = interval(differences)
    return int(np.sign(mean)) if abs(mean) > half else 0


@click.command(help=__doc__)
@click.option("--out", type=Path, default="studies", show_default=True)
@click.option("--jobs", type=int)
def main(out: Path, jobs: int | None) -> None:
    both = costs(out / "delay-chain", {}, jobs), costs(out / "delay-hidden", {"tce.reference": "learned"}, jobs)
    print("| Delay | TCE, `exact` | TCE, `learned` | Causal cost, `exact` | Causal cost, `learned` |")
    print("|---" * 5 + "|")
    for row, delay in enumerate(DELAYS):
        samples = [tce[row] for tce in both] + [tce[row] - tce[0] for tce in both]
        print(f"| {delay:,} | {' | '.join('{:,.0f} ± {:,.0f}'.format(*interval(values)) for values in samples)} |")
    print("\nPaired differences between delays: + or - where the 95% interval leaves out 0, else ?")
    for shorter, longer in itertools.combinations(range(len(DELAYS)), 2):
        exact, learned = (tce[longer] - tce[shorter] for tce in both)
        print(
            f"{DELAYS[longer]:>6,} against {DELAYS[shorter]:>5,}: exact {'?+-'[verdict(exact)]} ({exact.mean():,.0f}), "
            f"learned {'?+-'[verdict(learned)]} ({learned.mean():,.0f})"
        )


if __name__ == "__main__":
    main()
