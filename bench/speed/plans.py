"""The model learner on `pendulum`: ticks at 1 kHz while it plans, and its time and memory over a million samples."""

import resource
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from bench.speed.runs import run
from bench.speed.tables import add_row, begin_table
from bench.speed.ticks import bare, compiled_loop
from rtpace.config.setup import prepare
from rtpace.core.snapshot import HeldPolicy
from rtpace.runtime.learner_service import WORK_PER_SNAPSHOT
from rtpace.runtime.plants.simulation import Scoreboard, Simulation, Simulations

MODEL = {"learner.algorithm": "model", "tce.enabled": False}
SAMPLES, BATCH = 1_000_000, 100


def show_ticks() -> None:
    """The C loop runs at the same time, so it meets the same busy machine."""
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        in_c = pool.submit(bare, compiled_loop(folder), 1000, 30_000)
        measured = run("pendulum", "--algorithm", "model", "--no-tce")
        begin_table("30 s at 1 kHz", "Missed %", "In C", "Delay steps", "Settled at", "Last return", "Peak MB")
        summary, missed = measured.summary, (100 * measured.missed_share, in_c.result()[0])
    learning = summary["delay"]["steps"], summary["outlook"]["settled_at_step"], summary["episode_returns"][-1]
    add_row(*missed, *learning, measured.peak_bytes // 2**20)


def show_plans() -> None:
    setup = prepare("pendulum", MODEL | {"run.steps": SAMPLES})
    header, held = setup.header, HeldPolicy(setup.header.epoch)
    learner = header.epoch.recipe.learner(header.task)
    held.policy, totals = learner.policy, Scoreboard(setup)
    simulation = Simulations([Simulation(setup.stations[0], header, held, totals)])
    begin_table("Each plan", "Samples", "CPU s", "Longest slice, s", "Peak MB", "Last return")
    for count in range(BATCH, SAMPLES + 1, BATCH):
        held.decider.turn_to(learner.policy, count, 0)
        if learner.ingest(header.layout.records(simulation.take(BATCH))).any():
            slices_s, converged = [], False
            while not converged:
                started_s = time.process_time()
                converged = learner.work(WORK_PER_SNAPSHOT)[1]
                slices_s.append(time.process_time() - started_s)
            peak_mb, returns = (
                resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
                totals.returns,
            )
            add_row(count, sum(slices_s), max(slices_s), peak_mb, returns[-1] if returns else "")


def main() -> None:
    show_ticks()
    show_plans()
