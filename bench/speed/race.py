"""Wall time to a given pendulum return, beside rlberry's kernel and adaptive learners.

rlberry needs an old Gymnasium, so the first run makes it an environment of its own inside this one.
"""

import json
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import rtpace
from bench.speed.tables import add_row, begin_table

RETURNS = (100, 200)
WINDOW_EPISODES = 10
PEER_LIMIT_S = 30
SEEDS = range(3)
PEERS = {  # the best of the settings that were tried, on seed 1000
    "RSKernelUCBVIAgent": {"gamma": 0.95, "horizon": 30, "bandwidth": 0.025, "min_dist": 0.05, "bonus_scale_factor": 0},
    "AdaptiveQLAgent": {"gamma": 0.95, "horizon": 20, "bonus_scale_factor": 0.1},
}


def rlberry_python() -> Path:
    folder = Path(sys.prefix, "rlberry")
    if not folder.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        install = [folder / "bin/pip", "install", "-q"]
        subprocess.run([*install, "rlberry==0.6.0", "gymnasium==0.29.1", "numba"], check=True)
        subprocess.run([*install, "--no-deps", Path(__file__).parents[2]], check=True)
    return folder / "bin/python"


def episodes_to(target: float, returns: list[float]) -> int | None:
    ends = range(WINDOW_EPISODES, len(returns) + 1)
    return next((end for end in ends if np.mean(returns[end - WINDOW_EPISODES : end]) >= target), None)


def our_seconds(seed: int) -> list[float]:
    """Of a whole run that ends with the episode that reaches the return, journal and summary included."""

    def timed(episodes: int) -> tuple[float, list[float]]:
        settings = {"run": {"seed": seed, "episodes": episodes, "virtual": True}, "tce.enabled": False}
        with tempfile.TemporaryDirectory() as folder:
            started_s = time.perf_counter()
            returns = rtpace.run_plant("pendulum", out=folder, settings=settings).summary["episode_returns"]
            return time.perf_counter() - started_s, returns

    _, returns = timed(100)
    return [timed(end)[0] if (end := episodes_to(target, returns)) else math.inf for target in RETURNS]


def peer_seconds(name: str, seed: int) -> list[float]:
    script = Path(__file__).with_name("rlberry_agents.py")
    clock_s, returns = [], []
    command = [rlberry_python(), script, name, str(seed), json.dumps(PEERS[name])]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as peer:
        for line in peer.stdout:
            elapsed_s, episode_return = map(float, line.split())
            if elapsed_s > PEER_LIMIT_S:
                peer.kill()
                break
            clock_s.append(elapsed_s)
            returns.append(episode_return)
        else:
            raise subprocess.SubprocessError(f"{name} ended early")
    return [clock_s[end - 1] if (end := episodes_to(target, returns)) else math.inf for target in RETURNS]


def main() -> None:
    title = f"Median seconds until {WINDOW_EPISODES} episodes average a return, and the ratio to ours"
    begin_table(title, "Learner", *map(str, RETURNS))
    ours_s = np.median([our_seconds(seed) for seed in SEEDS], axis=0).tolist()
    add_row("rtpace", *ours_s)
    for name in PEERS:
        theirs_s = np.median([peer_seconds(name, seed) for seed in SEEDS], axis=0).tolist()
        add_row(name, *map(_beside, theirs_s, ours_s))


def _beside(theirs_s: float, ours_s: float) -> str:
    if theirs_s > PEER_LIMIT_S:
        return f"over {PEER_LIMIT_S}, over {PEER_LIMIT_S / ours_s:.0f}×"
    return f"{theirs_s:.3g}, {theirs_s / ours_s:.0f}×"
