"""Real-time runs of `pendulum` beside virtual runs at the delay that they measured. It needs an idle machine."""

import tempfile
from typing import Any

import click
import numpy as np

from rtpace.study.driver import run_study
from rtpace.study.table import Row, interval

MEASURES = {"mean_delay": "Mean D", "delay_steps": "Delay steps", "mean_return": "Mean return", "tce": "TCE"}


def runs(settings: dict[str, Any], seeds: int) -> list[Row]:
    with tempfile.TemporaryDirectory() as out:
        return run_study("pendulum", settings=settings, seeds=seeds, out=out).table["runs"]


def estimate(samples: np.ndarray) -> str:
    mean, half = interval(samples)
    digits = 1 if max(abs(mean), half) < 1000 else 0
    return f"{mean:,.{digits}f} ± {half:,.{digits}f}"


def print_row(label: str, own: list[Row], real: list[Row] | None = None) -> None:
    cells = [estimate(np.array([run[name] for run in own])) for name in MEASURES]
    errors = real and estimate(np.array([run["tce"] - other["tce"] for run, other in zip(own, real, strict=True)]))
    print(f"| {label} | {' | '.join(cells)} | {errors or ''} |", flush=True)


@click.command(help=__doc__)
@click.option("--rate", "rates_hz", multiple=True, default=(1000, 10_000), show_default=True, help="Repeatable.")
@click.option("--seeds", type=click.IntRange(2), default=8, show_default=True)
@click.option("--episodes", default=20, show_default=True)
def main(rates_hz: tuple[int, ...], seeds: int, episodes: int) -> None:
    budget = {"run.episodes": episodes}
    print(f"| Run | {' | '.join(MEASURES.values())} | TCE minus the real run's |\n{'|---' * 6}|")
    print_row("`--delay 0`", runs(budget, seeds))
    for rate_hz in rates_hz:
        real = runs(budget | {"run.rate_hz": rate_hz}, seeds)
        missed = sum(run["missed_ticks"] for run in real) / sum(run["missed_ticks"] + run["steps"] for run in real)
        print_row(f"Real time, {rate_hz:,} Hz ({missed:.1%} of ticks missed)", real)
        # A latency of N gives D = N + 1, and batches of N give a mean D of (N + 1) / 2.
        mean_delay = float(np.mean([run["mean_delay"] for run in real]))
        delay, batch = round(mean_delay - 1), round(2 * mean_delay - 1)
        print_row(f"`--delay {delay}`", runs(budget | {"run.delay": delay}, seeds), real)
        print_row(f"`--update-every {batch}`", runs(budget | {"run.update_every": batch}, seeds), real)


if __name__ == "__main__":
    main()
