"""The default learner with a goal, after 600 steps on each test process, beside a PI that is optimised on it."""

import click
import numpy as np

from bench.goals.loops import optimised, with_pid, with_rtpace
from bench.goals.processes import KINDS, scene_of
from bench.speed.tables import add_row, begin_table

LEARNING_STEPS, SCORED_STEPS = 600, 720
SCORED = slice(LEARNING_STEPS, None)


def ratios(name: str, seed: int) -> tuple[float, float]:
    """Of IAE and of travel. The PI is tuned on the same plant, with other set points, loads and noise."""
    gains = optimised(scene_of(name, SCORED_STEPS, seed, draw=1), KINDS[name].signs, False, slice(None))
    scene = scene_of(name, LEARNING_STEPS + SCORED_STEPS, seed)
    ours, theirs = with_rtpace(scene, seed)[0], with_pid(scene, gains)
    return ours.iae(SCORED) / theirs.iae(SCORED).item(), ours.travel(SCORED) / theirs.travel(SCORED).item()


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(KINDS)))
@click.option("--seeds", default=5)
@click.option("--first-seed", default=0)
def main(names: tuple[str, ...], seeds: int, first_seed: int) -> None:
    begin_table(f"Over the PI's, as medians of {seeds} seeds", "Process", "IAE", "Worst seed", "Travel")
    rows = []
    for name in names or KINDS:
        table = np.array([ratios(name, first_seed + seed) for seed in range(seeds)])
        rows.append((np.median(table[:, 0]), table[:, 0].max(), np.median(table[:, 1])))
        add_row(name, *rows[-1])
    add_row("Median", *np.median(rows, axis=0))
    add_row("Worst", *np.max(rows, axis=0))


if __name__ == "__main__":
    main()
