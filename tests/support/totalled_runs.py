"""Runs that have a bit of everything that the totals count."""

from dataclasses import replace
from pathlib import Path

import numpy as np

import rtpace
from rtpace.journal.scoring import Scorer
from rtpace.journal.store.journal import Journal
from support.journals import read_run
from support.loops import Lag, run_loop

FLEET = {
    "run.virtual": True,
    "run.steps": 700,
    "run.delay": 7,
    "run.learners": 2,
    "plants": [{"rate_hz": 1000}, {"rate_hz": 370, "steps": 290}, {"rate_hz": 2300, "start_s": 0.1}],
    "phases.explore_steps": 1200,
    "fallback.action": "left",
    "fallback.limits": {"state": {"high": 5, "margin": 0}},
    "tce.enabled": False,
}


def fleet_in(folder):
    """As if in real time, with a prior."""
    prior = rtpace.run_plant("chain", out=folder / "prior", settings={"run.virtual": True, "run.steps": 20}).folder
    record = read_run(
        rtpace.run_plant("chain", out=folder / "run", settings=FLEET | {"learner.prior": str(prior)}).folder
    )
    rng, steps = np.random.default_rng(0), record.steps
    steps["lateness_ns"], steps["decide_ns"] = rng.lognormal(9, 1, (2, len(steps)))
    steps["time_ns"] += steps["lateness_ns"]
    steps["missed"] = rng.random(len(steps)) < 0.01
    return replace(record, header=record.header.changed("run", {"virtual": False, "delay": None}))


def loop_in(folder):
    goal = {"track": {"level": {"schedule": {"0": 30, "200": 20, "400": 32}}}, "within": {"level": {"high": 33}}}
    return read_run(run_loop(Lag, 300, goal, folder, settings={"plant.episode_steps": 40}).folder)


def summary_of(folder):
    with Journal(Path(folder)) as journal:
        return Scorer(journal).write_without_tce()
