"""Does a speed limit hold while the pendulum learns, and what does it cost? Usage: safe_pendulum.py [SEEDS]"""

import math
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from support.journals import read_run

import rtpace
from rtpace.core.arrays import Floats

LIMIT = 8.0
MARGIN = 1.0


def brake(observation: Floats, context: Floats) -> float:
    """The force that slows the swing, judged at the middle of the coming step."""
    angle, speed = observation
    return math.copysign(50, speed * math.cos(angle + 0.05 * speed))


def too_fast(observation: Floats, context: Floats) -> bool:
    """No force holds a falling pendulum, so its height counts as the speed that it will turn into."""
    angle, speed = observation
    return speed**2 + 20 * (1 + math.cos(angle - 0.05 * speed)) > 46


GUARD = {
    "fallback.controller": brake,
    "fallback.when": too_fast,
    "fallback.limits": {"angular_speed": {"low": -LIMIT, "high": LIMIT, "margin": MARGIN}},
}


def measure(seed: int, guard: dict[str, Any]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        settings = {"run.virtual": True, "run.update_every": 100, "run.seed": seed, **guard}
        summary = rtpace.run_plant("pendulum", out=folder, settings=settings).summary
        speeds = np.abs(read_run(Path(folder)).steps["next_obs"][:, 1])
        learned = rtpace.evaluate(folder, episodes=20, seed=seed, settings=guard)
    fallback = summary["fallback"] or {"interventions": 0, "steps": 0}
    return {
        "steps past the limit": (speeds > LIMIT).sum(),
        "top speed": speeds.max(),
        "return, last 20 episodes": np.mean(summary["episode_returns"][-20:]),
        "return, learned policy": learned["mean_return"],
        "interventions": fallback["interventions"],
        "fallback steps": fallback["steps"],
        "TCE": summary["tce"]["total"],
        "TCE caused by the fallback": summary["tce"]["caused_by_fallback"],
    }


def main(seeds: int) -> int:
    runs = [[measure(seed, guard) for seed in range(seeds)] for guard in (GUARD, {})]
    print(f"{f'{seeds} seeds: median (range)':<28}{'with the fallback':>30}{'without':>30}")
    for name in runs[0][0]:
        cells = [np.percentile([run[name] for run in side], [50, 0, 100]) for side in runs]
        print(f"{name:<28}" + "".join(f"{'{:.5g} ({:.5g} to {:.5g})'.format(*cell):>30}" for cell in cells))
    return int(any(run["steps past the limit"] for run in runs[0]))


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if len(sys.argv) > 1 else 20))
