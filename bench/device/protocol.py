"""The C firmware's pendulum through mosquitto: how well it is learned, and how soon it is safe.

Run: python -m bench.device.protocol steady|rough|expiry [--seed N] [--episodes N] [--round-trip-ms LOW HIGH]
     [--trials N]

steady  100 Hz on a clean link. 5 minutes.
rough   50 Hz, with a round trip of 5 to 15 ms, a 200 ms stall of the link or the device about every 5 s, and a device
        clock that wanders by 2%. 11 minutes.
expiry  Kills the controller, or cuts the network, 10 times each. 2 minutes.
"""

import argparse
import contextlib
import itertools
import json
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np
from support.device_rigs import Relay, build_firmware, running
from support.mosquitto import Mosquitto

import rtpace
from rtpace.config.documents import preset_text
from rtpace.core.arrays import Floats
from rtpace.core.plant import Outcome
from rtpace.journal.store.journal import Journal
from rtpace.sim.pendulum import Pendulum

OPTIMAL_RETURN = 279
RTPACE = (sys.executable, "-m", "rtpace")
EXPIRY_US = 30_000
DRIFTING_CLOCK = """
#include <math.h>
#include <time.h>
#undef clock_gettime
int clock_gettime(clockid_t, struct timespec *);
int drifting_clock(clockid_t clock, struct timespec *now) {
    clock_gettime(clock, now);
    double seconds = now->tv_sec + now->tv_nsec / 1e9;
    seconds += 0.01 * seconds + 0.2 * sin(seconds / 20);
    *now = (struct timespec){(time_t)seconds, (long)(fmod(seconds, 1) * 1e9)};
    return 0;
}
"""


class NextTickPendulum(Pendulum):
    """The built-in pendulum as a device with apply = "next" shows it: each action acts a step late."""

    observations = (*Pendulum.observations, "pending_action")

    def reset(self, rng: np.random.Generator) -> Floats:
        return np.append(super().reset(rng), self.actions.index("none"))

    def step(self, observation: Floats, action: int, rng: np.random.Generator) -> Outcome:
        following, reward, *_ = super().step(observation[:2], int(observation[2]), rng)
        return np.append(following, action), reward, False


@contextlib.contextmanager
def controlling(folder: Path, url: str, name: str, *options: Any) -> Iterator[subprocess.Popen[bytes]]:
    (folder / "rig.toml").write_text(preset_text("device"))
    command = ("run", folder / "rig.toml", "--broker", url, "--out", folder / name, "--no-tce", *options)
    with (folder / "log").open("w") as log, running(*RTPACE, *command, stdout=log, stderr=log) as process:
        yield process


def learn(folder: Path, broker: Mosquitto, arguments: argparse.Namespace) -> None:
    rough, rng = arguments.scenario == "rough", random.Random(arguments.seed)
    rate_hz = 50 if rough else 100
    (folder / "clock.c").write_text(DRIFTING_CLOCK)
    firmware = build_firmware("pendulum", folder, *["-Dclock_gettime=drifting_clock", folder / "clock.c"] * rough)
    options = ["--seed", arguments.seed, "--episodes", arguments.episodes, "--rate", rate_hz]
    options += ["--set", "device.apply=next"] * rough
    with (
        Relay(broker.port, lambda: rough * rng.uniform(*arguments.round_trip_ms) / 2e3) as relay,
        running(firmware, "127.0.0.1", relay.port, "rtpace/rig", rate_hz) as device,
        controlling(folder, broker.url, "run", *options) as controller,
    ):
        while controller.poll() is None:
            time.sleep(rng.uniform(2, 8))
            if rough and rng.random() < 0.5:
                relay.stalled_until_s = time.monotonic() + 0.2
            elif rough:
                device.send_signal(signal.SIGSTOP)
                time.sleep(0.2)
                device.send_signal(signal.SIGCONT)
    if controller.returncode:
        sys.exit((folder / "log").read_text())
    summary = json.loads((folder / "run" / "summary.json").read_text())
    returns = summary["episode_returns"]
    fifth = max(1, len(returns) // 5)
    print(f"return on the device: {returns[0]:.0f} at first, {of_optimal(fmean(returns[-fifth:]))} in the last {fifth}")
    print(f"link: {json.dumps(summary['device']['0'])}")
    print(f"transitions that the device's own messages contradict: {false_transitions(folder, relay, rate_hz, rough)}")
    (folder / "model.toml").write_text(f'[plant]\nclass = "__main__:{"NextTick" * rough}Pendulum"\n')
    learned = rtpace.evaluate(folder / "run", plant=folder / "model.toml")["mean_return"]
    print(f"learned policy on the built-in pendulum: {of_optimal(learned)}")


def of_optimal(mean_return: float) -> str:
    return f"{mean_return:.1f} ({mean_return / OPTIMAL_RETURN:.1%} of optimal)"


def false_transitions(folder: Path, relay: Relay, rate_hz: int, at_next_tick: bool) -> str:
    period_us = 1e6 / rate_hz
    sound = {
        (*before["obs"], after["a"], after["r"], *after["obs"])
        for before, after in itertools.pairwise(relay.observations())
        if (after["n"], after["ep"]) == (before["n"] + 1, before["ep"])
        and abs(after["dt"] - period_us) <= 0.1 * period_us
        and after.get("lag", 0) <= (0 if at_next_tick else period_us / 4)
    }
    with Journal(folder / "run") as journal:
        steps = journal.header.layout.joined(journal.steps_after({}))
    false = sum((*one["obs"][:2], one["action"], one["reward"], *one["next_obs"][:2]) not in sound for one in steps)
    return f"{false} of {len(steps):,}"


def expire(folder: Path, broker: Mosquitto, trials: int) -> None:
    firmware = build_firmware("pendulum", folder)
    for fault in ("controller killed", "network cut"):
        ages_us: list[int] = []
        for attempt in itertools.count():
            topic = f"rtpace/{fault[0]}{attempt}"
            with (
                Relay(broker.port) as relay,
                running(firmware, "127.0.0.1", relay.port, topic, 100),
                controlling(folder, broker.url, topic[7:], "--set", f"mqtt.topic={topic}") as controller,
            ):
                while sum("cmd" in observation for observation in relay.observations()) < 50:
                    if controller.poll() is not None:
                        sys.exit((folder / "log").read_text())
                    time.sleep(0.1)
                if fault == "network cut":
                    relay.is_cut = True
                else:
                    controller.kill()
                time.sleep(0.5)
                heard = relay.observations()
            last = max(index for index, observation in enumerate(heard) if "cmd" in observation)
            if "lag" in heard[last + 1]:  # otherwise the last command was the safe action anyway
                since = [one["dt"] for one in heard[: last + 1] if one["n"] > heard[last]["cmd"]]
                ages_us.append(sum(since) + heard[last + 1]["lag"])
            if len(ages_us) == trials:
                break
        ages = f"{median(ages_us):.0f} µs (median), {max(ages_us)} at most"
        print(f"{fault}: safe {ages}, after the last answered tick. Commands expire after {EXPIRY_US}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenario", choices=["steady", "rough", "expiry"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--round-trip-ms", type=float, nargs=2, default=(5, 15))
    parser.add_argument("--trials", type=int, default=10)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        broker = Mosquitto(shutil.which("mosquitto") or "/usr/sbin/mosquitto", Path(name))
        broker.start()
        try:
            if arguments.scenario == "expiry":
                expire(Path(name), broker, arguments.trials)
            else:
                learn(Path(name), broker, arguments)
        finally:
            broker.stop()


if __name__ == "__main__":
    main()
