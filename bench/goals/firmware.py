"""The `tclab` package's two heaters behind two_heaters.c and mosquitto, beside a virtual run of the same scene.

The board sends the set points as readings, so both runs get the same ones. It needs an idle machine.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import click
import numpy as np
from support.device_rigs import build_firmware, in_front_of
from support.mosquitto import Mosquitto

from bench.goals.lab import PERIOD_S, SEGMENT_STEPS, after, scene_of
from bench.goals.loops import Scene, SceneRig, Trace, with_rtpace
from bench.speed.tables import add_row, begin_table

LEARNING_STEPS = 450
TOPIC = "rtpace/lab"
CONFIGURATION = f"""
mqtt.topic = "{TOPIC}"
goal.track = {{ y0.to = "w0", y1.to = "w1" }}

[device]
observations = ["y0", "y1", "w0", "w1"]
outputs.u0 = {{ range = [0, 100], safe = 0 }}
outputs.u1 = {{ range = [0, 100], safe = 0 }}
no_limits = true
period_tolerance = 0.5
max_lag = 0.5
"""


def behind_firmware(scene: Scene, seed: int, rate_hz: float, folder: Path) -> tuple[Trace, dict[str, Any]]:
    """The scene's time runs from the first command, and goes on through any tick that the controller misses."""
    rig, rng, steps = SceneRig(scene), np.random.default_rng(seed), len(scene.set_points)
    readings = rig.reset(rng)

    def board(heaters: list[float]) -> Any:
        nonlocal readings
        if (rig.errors or any(heaters)) and len(rig.errors) < steps:
            readings = rig.step(readings, np.array(heaters), rng)
        return readings

    (folder / "lab.toml").write_text(CONFIGURATION)
    firmware = build_firmware("two_heaters", folder, "-DREADINGS=4")
    broker = Mosquitto(shutil.which("mosquitto") or "/usr/sbin/mosquitto", folder)
    options = {"broker": broker.url, "rate": rate_hz, "steps": steps, "seed": seed, "out": folder / "run"}
    command = [sys.executable, "-m", "rtpace", "run", str(folder / "lab.toml"), "--no-tce", "--json"]
    command += [f"--{name}={value}" for name, value in options.items()]
    broker.start()
    try:
        with in_front_of(board, firmware, "127.0.0.1", broker.port, TOPIC, rate_hz):
            summary = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    finally:
        broker.stop()
    return Trace(np.array(rig.errors), np.array(rig.outputs)), summary


@click.command(help=__doc__)
@click.option("--seeds", default=1)
@click.option("--set-points", default=12, help=f"That are scored, after the first {LEARNING_STEPS} steps.")
@click.option("--rate", default=25.0, help="Ticks a second.")
def main(seeds: int, set_points: int, rate: float) -> None:
    steps = after(LEARNING_STEPS, set_points)
    columns = "Virtual IAE, K·s", "Behind the firmware", "Ratio", "Ratio of travel", "Missed ticks"
    begin_table(f"For each set point of {SEGMENT_STEPS} steps, at {rate:g} Hz", "Seed", *columns)
    for seed in range(seeds):
        scene = scene_of(2, steps.stop, seed)
        with tempfile.TemporaryDirectory() as folder:
            real, summary = behind_firmware(scene, seed, rate, Path(folder))
        virtual = with_rtpace(scene, seed)[0]
        errors = [PERIOD_S * trace.iae(steps) / set_points for trace in (virtual, real)]
        travel = real.travel(steps) / virtual.travel(steps)
        add_row(str(seed), *errors, errors[1] / errors[0], travel, summary["ticks"]["missed"])


if __name__ == "__main__":
    main()
