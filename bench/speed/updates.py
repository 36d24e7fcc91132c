"""From one new sample to converged, and how that and the learner's memory grow with the units."""

import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import psutil

from bench.speed.scipy_learner import ScipyLearner
from bench.speed.streams import SIZES, UNIFORM, VISITED, Stream, stream
from bench.speed.tables import add_row, begin_table, times
from rtpace.core.arrays import Floats, Records
from rtpace.learners.pac.learner import Learner

SAMPLES = 2000
PEER_SAMPLES = 400
COMPARED_SIZE = 100_000
BATCH = 1000


def seconds_each(learn: Callable[[Records], object], records: Records) -> Floats:
    clock_s = [time.perf_counter()]
    for row in range(len(records)):
        learn(records[row : row + 1])
        clock_s.append(time.perf_counter())
    return np.diff(clock_s)


def grow(learner: Learner, records: Records) -> None:
    for start in range(0, len(records), BATCH):
        learner.ingest(records[start : start + BATCH])
    learner.publish()


def converging(learner: Learner) -> Callable[[Records], object]:
    """All that the learner does for a sample, up to the snapshot."""
    return lambda record: (learner.ingest(record), learner.publish())


def sweeping(learner: Learner) -> Callable[[Records], None]:
    def learn(record: Records) -> None:
        if learner.ingest(record).any():
            while learner.samples.solver.sweep():
                pass

    return learn


def compare(name: str, source: Stream) -> None:
    rule, old, new = source.rule, source.records[:COMPARED_SIZE], source.records[COMPARED_SIZE:][:PEER_SAMPLES]
    ours, swept, peer = Learner(rule, source.layout), Learner(rule, source.layout), ScipyLearner(rule)
    grow(ours, old)
    grow(swept, old)
    peer.learn(old)
    durations_s = [seconds_each(learn, new) for learn in (converging(ours), sweeping(swept), peer.learn)]
    for values in (swept.units.contents()[3], peer.values):
        np.testing.assert_allclose(values, ours.units.contents()[3], atol=2 * rule.tolerance / (1 - rule.gamma))
    ours_s, swept_s, peer_s = np.median(durations_s, axis=1).tolist()
    ratios = times(swept_s / ours_s), peer_s * 1e6, times(peer_s / ours_s)
    add_row(name, ours_s * 1e6, swept_s * 1e6, *ratios)


def scale(name: str, source: Stream) -> None:
    learner, process = Learner(source.rule, source.layout), psutil.Process()
    empty_bytes = process.memory_info().rss
    for size in SIZES[:-1] if name == "uniform-12" else SIZES:  # its last size takes over three minutes to learn
        grow(learner, source.records[learner.processed : size])
        unit_bytes = (process.memory_info().rss - empty_bytes) // learner.units.count
        durations_us = seconds_each(converging(learner), source.records[size : size + SAMPLES]) * 1e6
        quantiles_us = np.percentile(durations_us, [50, 99]).tolist()
        add_row(name, size, *quantiles_us, float(durations_us.mean()), unit_bytes if size == SIZES[-1] else "")


def main() -> None:
    sources = {name: stream(name, SIZES[-1] + SAMPLES, seed=0) for name in VISITED + UNIFORM}
    columns = ("Median µs", "Our full sweeps", "Ratio", "SciPy learner", "Ratio")
    begin_table(f"One sample to converged, after {COMPARED_SIZE:,}", "States", *columns)
    for name, source in sources.items():
        compare(name, source)
    begin_table("Growth", "States", "Samples", "Median µs", "p99", "Mean", "Bytes per unit")
    for name, source in sources.items():
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:  # so that no freed memory is used again
            fresh.submit(scale, name, source).result()
