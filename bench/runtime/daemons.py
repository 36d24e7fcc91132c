"""The daemons as real processes on mosquitto, through faults and under load. A check that fails ends it with an error.

Run: python -m bench.runtime.daemons soak|outage|join|load [--size N] [--seed N]

soak    kill -9 of the broker, the learner or the controller, N = 100 times. 5 minutes.
outage  The learner is frozen for N = 60 s, early in learning.
join    Two controllers catch up with a learner of N = 1,000,000 units, through a 128 KB packet limit.
load    64 plants at 100 Hz on one learner, for N = 600 s.
"""

import argparse
import json
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from support import commands as support
from support.deployment import Deployment, outage_steps, soak
from support.journals import read_run
from support.mosquitto import Mosquitto

from rtpace.config.setup import prepare
from rtpace.core.arrays import Records
from rtpace.core.samples import PRIOR_PLANT, Chooser
from rtpace.journal.store.journal import Journal
from rtpace.runtime.operator.orders import Operator
from rtpace.sim.pendulum import FORCES_N, Pendulum

Figures = dict[str, Any]
LOAD_PLANTS = 64
QUIET_S = 10


def memory_mb(daemons: Deployment, name: str) -> float:
    return round(psutil.Process(daemons.processes[name].pid).memory_info().rss / 1e6, 1)


def ticks(steps: Records) -> Figures:
    p99, most = np.percentile(steps["lateness_ns"], [99, 100]) / 1e6
    missed = int(steps["missed"].sum())
    return {"steps": len(steps), "missed": missed, "lateness_p99_ms": round(p99, 2), "lateness_max_ms": round(most, 2)}


def run_soak(daemons: Deployment, kills: int, seed: int) -> Figures:
    most_lost_s = soak(daemons, kills, seed)
    steps = daemons.check_learned_once().steps
    return {"kills": kills, "learned_once": len(steps), "most_lost_by_a_kill_s": most_lost_s}


def run_outage(daemons: Deployment, seconds: int, seed: int) -> Figures:
    learner = daemons.start("learner", "--seed", seed)
    daemons.start("controller", "--seed", seed)
    daemons.wait("controller", lambda: daemons.newest_snapshot("controller") > 0)
    learner.send_signal(signal.SIGSTOP)
    first, memory = daemons.steps("controller"), [memory_mb(daemons, "controller")]
    for _ in range(6):
        time.sleep(seconds / 6)
        memory.append(memory_mb(daemons, "controller"))
    last, kept = daemons.steps("controller"), daemons.newest_snapshot("controller")
    learner.send_signal(signal.SIGCONT)
    woken_s = time.monotonic()
    daemons.wait_for_delivery()
    daemons.wait("controller", lambda: daemons.newest_snapshot("controller") > kept)
    caught_up_s = time.monotonic() - woken_s
    daemons.stop("controller", "learner")
    record = daemons.check_learned_once()
    is_delay_step = outage_steps(record, (last - first) // 2)
    assert is_delay_step.all()
    return {
        "ticks": ticks(record.steps[first:last]),
        "controller_memory_mb": memory,
        "steps_from_first_update_to_adoption": len(is_delay_step),
        "delay_steps_among_them": int(is_delay_step.sum()),
        "caught_up_s": round(caught_up_s, 1),
    }


def write_prior(daemons: Deployment, settings: dict[str, Any], count: int, seed: int) -> None:
    """Steps of the pendulum from random states, as the learner's journal."""
    header, rng = prepare(daemons.plant, settings).header, np.random.default_rng(seed)
    steps = np.zeros(count, header.layout.dtype)
    steps["plant"], steps["sequence"], steps["chooser"] = PRIOR_PLANT, np.arange(count), Chooser.OTHER
    steps["obs"] = rng.uniform([-np.pi, -3 * np.pi], [np.pi, 3 * np.pi], (count, 2))
    steps["action"] = rng.integers(len(FORCES_N), size=count)
    for action in range(len(FORCES_N)):
        chosen = steps["action"] == action
        following = steps["obs"][chosen]
        Pendulum().dynamics.advance(following, action, 0.5, np.empty(len(following)))
        steps["next_obs"][chosen] = following
    steps["reward"] = np.abs(steps["next_obs"][:, 0]) < np.pi / 6
    (daemons.folder / "learner").mkdir()
    with Journal.create(daemons.folder / "learner", header) as journal:
        journal.set_fact("role", "learner")
        journal.add_steps(steps)


def run_join(daemons: Deployment, units: int, seed: int) -> Figures:
    """The first controller is already ticking when the learner appears. The second starts later."""
    # Each sample makes a unit, and the fallback acts until they have come.
    settings = {"run.plants": 2, "metric.radius": 1e-6, "fallback.action": "none"}
    options = [part for name, value in settings.items() for part in ("--set", f"{name}={value}")]
    write_prior(daemons, settings, units, seed)
    daemons.start("controller-0", *options, "--only", 0)
    daemons.wait_for_steps("controller-0")
    started_s = time.monotonic()
    daemons.start("learner", *options)
    daemons.wait_for_log("learner", " running")
    figures: Figures = {"learner_read_and_converged_s": round(time.monotonic() - started_s, 1)}
    marks, started_s = [daemons.steps("controller-0")], time.monotonic()
    daemons.wait("controller-0", lambda: daemons.newest_snapshot("controller-0") > 0)
    figures["running_controller_caught_up_s"] = round(time.monotonic() - started_s, 1)
    marks.append(daemons.steps("controller-0"))
    time.sleep(QUIET_S)
    marks.append(daemons.steps("controller-0"))
    started_s = time.monotonic()
    daemons.start("controller-1", *options, "--only", 1)
    daemons.wait("controller-1", lambda: daemons.newest_snapshot("controller-1") > 0)
    figures["newcomer_launch_to_first_step_s"] = round(time.monotonic() - started_s, 1)
    marks.append(daemons.steps("controller-0"))
    statuses = Operator(str(daemons.plant), {"run.broker": daemons.broker.url}).statuses()
    figures["units"] = [status.figures["units"] for status in statuses]
    assert min(figures["units"]) >= 0.999 * units
    figures["memory_mb"] = {name: memory_mb(daemons, name) for name in daemons.processes}
    daemons.stop(*daemons.processes)
    steps = read_run(daemons.folder / "controller-0").steps
    for index, stretch in enumerate(("its_own_download", "no_download", "the_newcomers_download")):
        figures[f"running_controller_during_{stretch}"] = ticks(steps[marks[index] : marks[index + 1]])
    return figures


def run_load(daemons: Deployment, seconds: int, seed: int) -> Figures:
    options = ("--plants", LOAD_PLANTS, "--rate", 100, "--seed", seed)
    daemons.start("learner", *options)
    daemons.wait_for_log("learner", " running")
    daemons.start("controller", *options)
    daemons.wait_for_steps("learner")
    operator, until_s = Operator(str(daemons.plant), {"run.broker": daemons.broker.url}), time.monotonic() + seconds
    lags, memory = [], []
    while time.monotonic() < until_s:
        lags.append(operator.statuses()[0].figures["spooled_steps"])
        memory.append([memory_mb(daemons, name) for name in ("controller", "learner")])
    daemons.stop("controller", "learner")
    sent, record = read_run(daemons.folder / "controller").steps, read_run(daemons.folder / "learner")
    assert len(sent) == daemons.steps_taken() and np.array_equal(sent, record.steps)
    assert np.array_equal(np.sort(record.schedules[0].order), np.arange(len(sent)))
    quarters = np.array(memory)[np.linspace(0, len(memory) - 1, 5).astype(int)]
    return {
        "learned_once": len(sent),
        "ticks_of_the_last_plant": ticks(sent[sent["plant"] == LOAD_PLANTS - 1]),
        "unacknowledged_steps": {"median": np.median(lags), "max": max(lags)},
        "controller_memory_mb": quarters[:, 0].tolist(),
        "learner_memory_mb": quarters[:, 1].tolist(),
        "journal_bytes_per_step": {
            name: round(sum(path.stat().st_size for path in daemons.folder.glob(f"{name}/journal/*")) / len(sent))
            for name in ("controller", "learner")
        },
    }


SCENARIOS = {"soak": (run_soak, 100), "outage": (run_outage, 60), "join": (run_join, 10**6), "load": (run_load, 600)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenario", choices=SCENARIOS)
    parser.add_argument("--size", type=int)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    scenario, size = SCENARIOS[arguments.scenario]
    support.PATIENCE_S = 900  # the learner has a million samples to converge on
    folder = Path(tempfile.mkdtemp(prefix="rtpace-daemons-"))
    print(f"Logs and journals are in {folder}, and stay there if a check fails.", file=sys.stderr)
    broker = Mosquitto(shutil.which("mosquitto") or "/usr/sbin/mosquitto", folder)
    broker.settings["max_packet_size"] = 128_000
    broker.start()
    try:
        with Deployment(folder, broker) as daemons:
            print(json.dumps(scenario(daemons, arguments.size or size, arguments.seed), indent=1))
    finally:
        broker.stop()
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
