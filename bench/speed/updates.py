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
from rtpace.learners.publisher import Publisher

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


def grow(publisher: Publisher, records: Records) -> None:
    for start in range(0, len(records), BATCH):
        publisher.ingest(records[start : start + BATCH])
    publisher.publish()


def converging(publisher: Publisher) -> Callable[[Records], object]:
    """All that the learner does for a sample, up to the snapshot."""
    return lambda record: (publisher.ingest(record), publisher.publish())


def sweeping(publisher: Publisher) -> Callable[[Records], None]:
    def learn(record: Records) -> None:
        if publisher.ingest(record).any():
            while publisher.learner.samples.solver.sweep():
                pass

    return learn


def compare(name: str, source: Stream) -> None:
    recipe, old, new = source.recipe, source.records[:COMPARED_SIZE], source.records[COMPARED_SIZE:][:PEER_SAMPLES]
    ours, swept, peer = source.publisher(), source.publisher(), ScipyLearner(recipe)
    grow(ours, old)
    grow(swept, old)
    peer.learn(old)
    durations_s = [seconds_each(learn, new) for learn in (converging(ours), sweeping(swept), peer.learn)]
    our_values, swept_values = (one.learner.policy.arrays()["values"] for one in (ours, swept))
    for values in (swept_values, peer.values):
        np.testing.assert_allclose(values, our_values, atol=2 * recipe.tolerance / (1 - recipe.gamma))
    ours_s, swept_s, peer_s = np.median(durations_s, axis=1).tolist()
    ratios = times(swept_s / ours_s), peer_s * 1e6, times(peer_s / ours_s)
    add_row(name, ours_s * 1e6, swept_s * 1e6, *ratios)


def scale(name: str, source: Stream) -> None:
    publisher, process = source.publisher(), psutil.Process()
    empty_bytes = process.memory_info().rss
    for size in SIZES[:-1] if name == "uniform-12" else SIZES:  # its last size takes over three minutes to learn
        grow(publisher, source.records[publisher.processed : size])
        unit_bytes = (process.memory_info().rss - empty_bytes) // publisher.units
        durations_us = seconds_each(converging(publisher), source.records[size : size + SAMPLES]) * 1e6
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
