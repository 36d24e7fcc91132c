"""Two real daemons on a real mosquitto: what they write, kills at their worst moments, and a week at 100 Hz.

python -m bench.journal.endurance wear [--size SECONDS] [--rate HZ]
python -m bench.journal.endurance kills [--size KILLS]
python -m bench.journal.endurance week [--size STEPS]
"""

import argparse
import json
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import psutil
from support.commands import wait_until
from support.deployment import HASTE, Deployment
from support.journals import to_format_1
from support.mosquitto import Mosquitto

import rtpace
from rtpace.journal.store.journal import Journal

WARM_UP_S = 20
NAMES = ("controller", "learner")
ROOT = str(Path(__file__).parents[2])


def with_hook(daemons: Deployment, call: str) -> None:
    """Both daemons load the plant's file as they start."""
    with (daemons.folder / "plant.py").open("a") as plant:
        plant.write(f"import sys\nsys.path.append({ROOT!r})\nfrom bench.journal import hooks\n{call}\n")


def wear(daemons: Deployment, options: argparse.Namespace) -> dict[str, Any]:
    """By the kernel's count of what each process made it write. They are new, so the learner publishes a lot."""
    daemons.plant.write_text(daemons.plant.read_text().replace('"plant.py:Tallying"', '"rtpace.sim.pendulum:Pendulum"'))
    processes = [psutil.Process(daemons.start(name, "--rate", options.rate).pid) for name in NAMES]
    time.sleep(WARM_UP_S)
    seconds, before, steps = (
        options.size or 120,
        [one.io_counters().write_bytes for one in processes],
        daemons.steps("learner"),
    )
    time.sleep(seconds)
    written = [one.io_counters().write_bytes - start for one, start in zip(processes, before, strict=True)]
    raw_bytes = (daemons.steps("learner") - steps) * Journal(daemons.folder / "learner").header.layout.dtype.itemsize
    daemons.stop(*NAMES)
    return {
        name: {
            "times_the_raw_steps": round(count / raw_bytes, 2),
            "megabytes_a_day": round(count / seconds * 86_400 / 1e6, 1),
            "stored_bytes_a_step": round(bytes_in(daemons.folder / name / "journal") / daemons.steps(name), 1),
        }
        for name, count in zip(NAMES, written, strict=True)
    }


def bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.iterdir())


def kills(daemons: Deployment, options: argparse.Namespace) -> dict[str, Any]:
    """A daemon kills itself at a random one of the calls that put a file in place, sync it or delete it."""
    rng, places = random.Random(options.seed), Counter[str]()
    with_hook(daemons, "hooks.die_when_told()")
    daemons.timeouts = HASTE
    for name in NAMES:
        daemons.start(name, "--rate", 2000)
    daemons.wait_for_steps("learner")
    for _ in range(options.size or 100):
        name, aim = rng.choice(NAMES), rng.choice(["compaction", "migration"])
        name, aim = ("learner", "checkpoint") if rng.random() < 1 / 3 else (name, aim)
        daemons.kill(name)
        if aim == "migration":
            to_format_1(daemons.folder / name)
        daemons.start(
            name, "--rate", 2000, environment={"DIE_AT": f"{aim} {rng.randrange(7 if aim == 'migration' else 14)}"}
        )
        wait_until(lambda name=name: daemons.processes[name].poll() is not None)
        assert daemons.processes[name].poll() == -9, daemons.log(name)[-2000:]
        places[aim] += 1
        daemons.start(name, "--rate", 2000)
        daemons.wait_for_steps(name, 1)
    daemons.wait_for_delivery()
    daemons.stop(*NAMES)
    record, verified = daemons.check_learned_once(), rtpace.verify(daemons.folder / "learner")
    assert not any("damaged" in daemons.log(name) for name in NAMES)
    return {"kills": places, "learned_once": len(record.steps), "verified": vars(verified)}


def week(daemons: Deployment, options: argparse.Namespace) -> dict[str, Any]:
    """The controller's timer is replaced by one that ticks as fast as the learner keeps up, and counts 10 ms each."""
    steps, course = options.size or 60_000_000, []
    with_hook(daemons, "hooks.tick_in_simulated_time()\nTallying = hooks.CountingPendulum")
    limits = ["--set", f"journal.max_megabytes={steps / 60_000}", "--set", f"journal.keep_days={steps / 10**7}"]
    learner = daemons.start("learner", "--rate", 100, *limits)
    controller = daemons.start("controller", "--rate", 100, "--steps", steps, *limits)
    daemons.wait_for_steps("learner", 1)
    processes = [psutil.Process(one.pid) for one in (controller, learner)]
    while controller.poll() is None:
        if (learned := daemons.steps("learner")) >= (len(course) + 1) * steps / 10.01:
            sizes = [round(bytes_in(daemons.folder / name / "journal") / 1e6) for name in NAMES]
            memory = [round(one.memory_info().rss / 1e6) for one in processes]
            snapshot = Journal(daemons.folder / "learner").position(0).snapshots
            course.append({"learned": learned, "snapshot": snapshot, "memory_mb": memory, "journal_mb": sizes})
            print(course[-1], file=sys.stderr, flush=True)
        assert learner.poll() is None, daemons.log("learner")
        time.sleep(1)
    assert controller.poll() == 0, daemons.log("controller")
    daemons.stop("learner")
    summary = rtpace.load_run(daemons.folder / "learner", since="-1s").summary
    own = json.loads((daemons.folder / "counts.json").read_text())
    totals = {
        "steps": summary["samples"]["processed"],
        "episodes": summary["episodes"],
        "return": summary["total_return"],
    }
    return {"by_the_plant": own, "by_the_summary": totals, "samples": summary["samples"], "course": course}


def main() -> None:
    scenarios = {one.__name__: one for one in (wear, kills, week)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenario", choices=scenarios)
    parser.add_argument("--size", type=int)
    parser.add_argument("--rate", type=float, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="rtpace-endurance-"))
    print(f"Logs and journals are in {folder}, and stay there if a check fails.", file=sys.stderr)
    broker = Mosquitto(shutil.which("mosquitto") or "/usr/sbin/mosquitto", folder)
    broker.start()
    try:
        with Deployment(folder, broker, forks=options.scenario == "kills") as daemons:
            print(json.dumps(scenarios[options.scenario](daemons, options), indent=1))
    finally:
        broker.stop()
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
