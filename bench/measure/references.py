"""The cost of a plant's step, of solving its reference from an empty cache, and of scoring a long random run."""

import os
import tempfile
import time
import timeit
import tracemalloc

import numpy as np
from support.whole_runs import score

from rtpace.core.plant import Plant
from rtpace.core.samples import Layout
from rtpace.measure.references import GridReference, PlannerReference, reference_for
from rtpace.measure.references.cache import ReferenceCache
from rtpace.sim.chain import Chain
from rtpace.sim.hiv import Hiv
from rtpace.sim.pendulum import Pendulum


def random_run(plant: Plant, count: int, rng: np.random.Generator) -> np.ndarray:
    steps = np.zeros(count, Layout(len(plant.observations)).dtype)
    steps["sequence"] = np.arange(count)
    steps["episode"], steps["step"] = np.divmod(steps["sequence"], plant.episode_steps)
    steps["action"] = rng.integers(len(plant.actions), size=count)
    before, after, rewards = steps["obs"], steps["next_obs"], steps["reward"]
    for row, action in enumerate(steps["action"].tolist()):
        before[row] = after[row - 1] if row % plant.episode_steps else plant.reset(rng)
        after[row], rewards[row], _ = plant.step(before[row], action, rng)
    return steps


def measure(plant: Plant, gamma: float, count: int) -> None:
    rng = np.random.default_rng(0)
    steps, start = random_run(plant, count, rng), plant.reset(rng)
    step_us = min(timeit.repeat(lambda: plant.step(start, 1, rng), number=1000)) * 1000
    with tempfile.TemporaryDirectory() as os.environ["RTPACE_CACHE_DIR"]:
        tracemalloc.start()
        began = time.process_time()
        reference_for(plant.model(), gamma, ReferenceCache())
        cold = time.process_time()
        reference = reference_for(plant.model(), gamma, ReferenceCache())
        warm = time.process_time()
        cost = score(steps, rng.random(count) < 0.5, reference, gamma, 0.0, 0)
        scored = time.process_time()
        peak_mb = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
    if isinstance(reference, PlannerReference):
        value = reference.plan(start[None])[0][0]
    else:
        value = reference.values(start[None])[0] if isinstance(reference, GridReference) else reference.values[0]
    print(
        f"{type(plant).__name__}: step {step_us:.1f} µs; {type(reference).__name__} V(start) {value:.4g}; "
        f"solve {cold - began:.1f} s, cached {warm - cold:.1f} s; {count:,} steps scored in {scored - warm:.1f} s; "
        f"peak {peak_mb:.0f} MB; TCE {cost.total:.4g} ± {cost.standard_error:.2g}, grid error {cost.reference_error}"
    )


if __name__ == "__main__":
    measure(Chain(), 0.95, 1_000_000)
    measure(Pendulum(), 0.95, 1_000_000)
    measure(Hiv(), 0.98, 2_000)
    measure(Hiv(), 0.98, 80_000)
