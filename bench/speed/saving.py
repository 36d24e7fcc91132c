"""What the faster learner saves on HIV at 1 kHz: each learner's delay, and the TCE of virtual runs at that delay."""

import math
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from support.journals import read_run

import rtpace
from bench.speed.scipy_learner import ScipyLearner
from bench.speed.streams import PEER_HIV
from bench.speed.tables import add_row, begin_table
from bench.speed.updates import converging
from rtpace.core.arrays import Flags, Records
from rtpace.learners.publisher import Publisher

RATE_HZ = 1000
TRANSPORT_STEPS = 1
"""There and back through the broker, as in real-time runs."""
SEEDS = 5


def mean_delay_steps(learn: Callable[[Records], object], steps: Records, updating: Flags) -> float:
    """Samples arrive on a simulated clock. Whenever the learner is free, it takes all that have come."""
    ready_s, taken, clock_s = np.empty(len(steps)), 0, 0.0
    while taken < len(steps):
        clock_s = max(clock_s, taken / RATE_HZ)
        arrived = max(taken + 1, math.floor(clock_s * RATE_HZ) + 1)
        if updating[taken:arrived].any():
            started_s = time.perf_counter()
            learn(steps[taken:arrived])
            clock_s += time.perf_counter() - started_s
        ready_s[taken:arrived], taken = clock_s, arrived
    return float(np.ceil(ready_s * RATE_HZ - np.arange(len(steps)))[updating].mean()) + TRANSPORT_STEPS


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        settings = PEER_HIV | {"run.virtual": True, "tce.enabled": False}
        record = read_run(rtpace.run_plant("hiv", out=Path(folder, "run"), settings=settings).folder)
        task, epoch = record.header.task, record.header.epoch
        learners = {"rtpace": converging(Publisher(task, epoch)), "SciPy": ScipyLearner(epoch.recipe).learn}
        delays = [mean_delay_steps(learn, record.steps, record.schedules[0].updating) for learn in learners.values()]
        vary = {"run.delay": [round(delay) - 1 for delay in delays]}  # D is one more than the latency
        arms = rtpace.run_study("hiv", settings=PEER_HIV, vary=vary, seeds=SEEDS, out=Path(folder, "study")).table[
            "arms"
        ]
    begin_table("HIV at 1 kHz", "Learner", "Mean delay D", "TCE", "Added TCE", "95% interval from", "to")
    for name, delay, arm in zip(learners, delays, arms, strict=True):
        add_row(name, delay, arm["tce"], arm["tce_increase"], arm["tce_increase_low"], arm["tce_increase_high"])
