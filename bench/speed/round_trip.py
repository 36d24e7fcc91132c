"""A C device's round trip through mosquitto, answered in turn by a C client, a Python client and `rtpace controller`.

Run: python -m bench.speed.round_trip [ROUNDS [SECONDS [RATE_HZ]]]

Each of rtpace's turns starts a new learner, which is then at its busiest. In the other turns, an endless loop
takes its place.
"""

import contextlib
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil
from support.mosquitto import Mosquitto

from bench.speed.tables import add_row, begin_table, times
from rtpace.config.documents import preset_text

PREFIX = "rtpace/rig"
FIRST_PLAN_STEPS = 150
PATIENCE_S = 60

Span = tuple[float, float]
"""From and to, in seconds of the monotonic clock."""


def compiled(name: str, folder: Path) -> Path:
    source, libraries = Path(__file__).with_name(f"{name}.c"), ("-lmosquitto", "-lcjson", "-lm")
    subprocess.run(["cc", "-O2", source, "-o", folder / name, *libraries], check=True)
    return folder / name


@contextlib.contextmanager
def running(log: Path, *command: object) -> Iterator[psutil.Popen]:
    with log.open("w") as output, psutil.Popen(list(map(str, command)), stdout=output, stderr=output) as process:
        try:
            yield process
            if process.poll() is not None:
                sys.exit(log.read_text())
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.terminate()


def watched(seconds: float, busy: psutil.Process) -> tuple[Span, float]:
    """Also the share of a core that the process used meanwhile."""
    start_s, used_s = time.monotonic(), sum(busy.cpu_times()[:2])
    time.sleep(seconds)
    return (start_s, time.monotonic()), (sum(busy.cpu_times()[:2]) - used_s) / seconds


def turn_of_echo(folder: Path, echo: list[object], broker: Mosquitto, seconds: float) -> tuple[Span, float]:
    with (
        running(folder / "loop.log", sys.executable, "-c", "while True: pass") as loop,
        running(folder / "echo.log", *echo, broker.port, PREFIX),
    ):
        time.sleep(1)
        return watched(seconds, loop)


def turn_of_rtpace(folder: Path, broker: Mosquitto, seconds: float, rate_hz: float) -> tuple[Span, float]:
    folder.mkdir()
    (folder / "rig.toml").write_text(preset_text("device").replace("episodes = 100", "# episodes = 100"))

    def daemon(role: str) -> contextlib.AbstractContextManager[psutil.Popen]:
        options = ("--broker", broker.url, "--rate", rate_hz, "--out", folder / role)
        return running(folder / f"{role}.log", sys.executable, "-m", "rtpace", role, folder / "rig.toml", *options)

    with daemon("learner") as learner, daemon("controller"):
        commands = ("mosquitto_sub", "-L", f"{broker.url}/{PREFIX}/samples/+", "-C", "1")
        subprocess.run(commands, stdout=subprocess.DEVNULL, check=True, timeout=PATIENCE_S)
        time.sleep(FIRST_PLAN_STEPS / rate_hz)
        return watched(seconds, learner)


def main(rounds: float = 5, seconds: float = 10, rate_hz: float = 100) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, turns = Path(name), []
        device = compiled("noting_device", folder)
        echoes = [[compiled("echo", folder)], [sys.executable, "-m", "bench.speed.paho_echo"]]
        broker = Mosquitto(shutil.which("mosquitto") or "/usr/sbin/mosquitto", folder)
        broker.start()
        try:
            with running(folder / "noted", device, "127.0.0.1", broker.port, PREFIX, rate_hz):
                for number in range(int(rounds)):
                    floors = [turn_of_echo(folder, one, broker, seconds) for one in echoes]
                    turns.append((*floors, turn_of_rtpace(folder / str(number), broker, seconds, rate_hz)))
        finally:
            broker.stop()
        at_us, trips_us = np.loadtxt(folder / "noted").T

    def figures(span: Span, busy: float) -> list[float]:
        own_us = trips_us[(span[0] * 1e6 <= at_us) & (at_us < span[1] * 1e6)]
        return [*np.percentile(own_us, [50, 99]), 100 * len(own_us) / (span[1] - span[0]) / rate_hz, 100 * busy]

    table = np.array([[figures(*turn) for turn in pair] for pair in turns])
    title = f"A device's round trip at {rate_hz:g} Hz: medians of {len(turns)} turns of {seconds:g} s"
    begin_table(title, "Answered by", "p50 µs", "p99 µs", "Answered in time %", "Learner's core %", "p50 against C")
    for side, who in enumerate(("A C client that only echoes", "The same with paho", "`rtpace controller`")):
        ratio = np.median(table[:, side, 0] / table[:, 0, 0])
        add_row(who, *np.median(table[:, side], axis=0).tolist(), times(float(ratio)))


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
