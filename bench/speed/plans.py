"""The model learner on `pendulum`: ticks at 1 kHz while it plans, and its time and memory over a million samples."""

import resource
import tempfile
import time

import rtpace
from bench.speed.tables import add_row, begin_table
from rtpace.config.setup import prepare
from rtpace.core.snapshot import HeldPolicy
from rtpace.runtime.learner_service import WORK_PER_SNAPSHOT
from rtpace.runtime.plants.simulation import Scoreboard, Simulation

MODEL = {"learner.algorithm": "model", "tce.enabled": False}
SAMPLES, BATCH = 1_000_000, 100


def show_ticks() -> None:
    with tempfile.TemporaryDirectory() as folder:
        summary = rtpace.run_plant("pendulum", out=folder, settings=MODEL).summary
    begin_table("30 s at 1 kHz", "Ticks missed", "Delay steps", "Settled at", "Last return")
    missed, outlook = summary["timing"]["missed_ticks"], summary["outlook"]
    add_row(missed, summary["delay"]["steps"], outlook["settled_at_step"], summary["episode_returns"][-1])


def show_plans() -> None:
    setup = prepare("pendulum", MODEL | {"run.steps": SAMPLES})
    header, held = setup.header, HeldPolicy(setup.header.epoch)
    learner = header.epoch.recipe.learner(header.task)
    held.policy, simulation = learner.policy, Simulation(setup.stations[0], header, held, Scoreboard(setup))
    begin_table("Each plan", "Samples", "CPU s", "Longest slice, s", "Peak MB", "Last return")
    for count in range(BATCH, SAMPLES + 1, BATCH):
        if learner.ingest(header.layout.records(b"".join(simulation.tick() for _ in range(BATCH)))).any():
            slices_s, converged = [], False
            while not converged:
                started_s = time.process_time()
                converged = learner.work(WORK_PER_SNAPSHOT)[1]
                slices_s.append(time.process_time() - started_s)
            held.snapshot += 1
            peak_mb, returns = (
                resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
                simulation.controller.totals.returns,
            )
            add_row(count, sum(slices_s), max(slices_s), peak_mb, returns[-1] if returns else "")


def main() -> None:
    show_ticks()
    show_plans()
