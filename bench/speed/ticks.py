"""How late ticks are, and the highest rate, beside a bare C loop and a plain asyncio.sleep loop. Linux only."""

import asyncio
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from bench.speed.runs import run
from bench.speed.tables import add_row, begin_table
from rtpace.cython_ext.control import TickGrid

LATENESS_TICKS = 10_000
RATES_HZ = (2500, 5000, 10_000, 15_000, 20_000)
SECONDS_AT_EACH_RATE = 3
ROUNDS = 5

Figures = tuple[float, float, float]
"""The median and the 99th percentile of lateness in µs, and the percentage of slots missed."""


def figures(ticks: list[tuple[int, int]]) -> Figures:
    lateness_ns, missed = np.transpose(ticks)
    p50_us, p99_us = np.percentile(lateness_ns, [50, 99]) / 1000
    return float(p50_us), float(p99_us), float(100 * missed.sum() / (missed.sum() + len(missed)))


def compiled_loop(folder: str) -> Path:
    program = Path(folder, "bare_loop")
    subprocess.run(["cc", "-O2", Path(__file__).with_name("bare_loop.c"), "-o", program], check=True)
    return program


def bare(program: Path, rate_hz: int, ticks: int, slack_ns: int = 0) -> Figures:
    output = subprocess.check_output([program, str(rate_hz), str(ticks), str(slack_ns)], text=True)
    return figures(np.loadtxt(output.splitlines(), np.int64).tolist())


async def sleeping(rate_hz: int, count: int) -> Figures:
    grid, ticks = TickGrid(rate_hz, time.monotonic_ns()), []
    while len(ticks) < count:
        await asyncio.sleep((grid.due_ns - time.monotonic_ns()) / 1e9)
        if (now_ns := time.monotonic_ns()) >= grid.due_ns:
            ticks.append(grid.take(now_ns))
    return figures(ticks)


def ours(plant: str, rate_hz: int, ticks: int) -> Figures:
    """A whole run from its first step, when the learner is busiest, with the broker and the journal."""
    measured = run(plant, "--rate", rate_hz, "--steps", ticks, "--no-tce")
    lateness_us = measured.summary["ticks"]["lateness_us"]
    return lateness_us["p50"], lateness_us["p99"], 100 * measured.missed_share


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        program = compiled_loop(folder)
        begin_table("Lateness at 1 kHz", "Loop", "p50 µs", "p99 µs", "Missed %")
        add_row("C, default slack", *bare(program, 1000, LATENESS_TICKS))
        add_row("C, 1 ns slack", *bare(program, 1000, LATENESS_TICKS, slack_ns=1))
        add_row("`asyncio.sleep`", *asyncio.run(sleeping(1000, LATENESS_TICKS)))
        for plant in ("hiv", "pendulum"):
            add_row(f"`rtpace run {plant}`", *ours(plant, 1000, LATENESS_TICKS))
        columns = ("`rtpace run pendulum`", "Best", "Worst", "C, default slack", "C, 1 ns slack")
        begin_table(
            f"Percentage of ticks missed: the median of {ROUNDS} runs, and one of each C loop", "Rate Hz", *columns
        )
        for rate_hz in RATES_HZ:
            ticks = rate_hz * SECONDS_AT_EACH_RATE
            missed = [ours("pendulum", rate_hz, ticks)[2] for _ in range(ROUNDS)]
            in_c = [bare(program, rate_hz, ticks, slack_ns)[2] for slack_ns in (0, 1)]
            add_row(rate_hz, float(np.median(missed)), min(missed), max(missed), *in_c)
