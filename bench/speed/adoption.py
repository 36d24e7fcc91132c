"""Ticks at 1 kHz while a controller fetches and adopts whole snapshots of a million units, as daemons on mosquitto.

The controller is killed each time, so it starts on a saved policy that is out of date, and must fetch the whole.

Run: python -m bench.speed.adoption [PRIORITY]
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from support import commands as support
from support.deployment import Deployment
from support.journals import read_run
from support.mosquitto import Mosquitto

from bench.runtime.daemons import write_prior
from bench.speed.tables import add_row, begin_table
from bench.speed.ticks import bare, compiled_loop
from rtpace.journal.run_folder import SAVED_POLICY_NAME
from rtpace.runtime.operator.orders import Operator

UNITS = 10**6
RATE_HZ = 1000
ROUNDS = 5
AFTER_SWAP_TICKS = 2000
"""The old copy is freed meanwhile, and a spare is made."""
PLANT = f"""
plant = {{ class = "rtpace.sim.pendulum:Pendulum", name = "rig" }}
run.rate_hz = {RATE_HZ}
learner = {{ gamma = 0.5, samples_per_unit = 1, tolerance = 0.01, max_units = {2 * UNITS} }}
metric = {{ weights = [1, 0.25], radius = 1e-6, lipschitz = 1 }}  # each sample makes a unit
"""


def missed_in_c(program: Path, ticks: int, priority: int) -> int:
    """With the other processors as busy as the daemons keep them, so that it cannot move to an idle one either."""
    with contextlib.ExitStack() as stack:
        for processor in sorted(os.sched_getaffinity(0))[:-1]:
            busy = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(busy.kill)
            os.sched_setaffinity(busy.pid, {processor})
        if priority:
            os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(priority))
            stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        return round(bare(program, RATE_HZ, ticks)[0] / 100 * ticks)


def measure(daemons: Deployment, program: Path, priority: int) -> None:
    daemons.plant.write_text(PLANT + (f"realtime.priority = {priority}" if priority else ""))
    write_prior(daemons, {}, UNITS, seed=0)
    learner = daemons.start("learner")
    daemons.wait_for_log("learner", " running")
    daemons.start("controller")
    daemons.wait("controller", (daemons.folder / "controller" / SAVED_POLICY_NAME).exists)
    daemons.wait_for_steps("controller", AFTER_SWAP_TICKS)
    everywhere, starts = os.sched_getaffinity(0), []
    for _ in range(ROUNDS):
        daemons.kill("controller")
        learner.send_signal(signal.SIGSTOP)
        daemons.start("controller")
        os.sched_setaffinity(0, {min(everywhere)})  # what watches must not disturb
        daemons.wait_for_steps("controller", 500)
        starts.append(daemons.steps("controller"))
        saved = daemons.newest_snapshot("controller")
        learner.send_signal(signal.SIGCONT)
        daemons.wait("controller", lambda saved=saved: daemons.newest_snapshot("controller") > saved)
        daemons.wait_for_steps("controller", AFTER_SWAP_TICKS + 500)
        os.sched_setaffinity(0, everywhere)
    statuses = Operator(str(daemons.plant), {"run.broker": daemons.broker.url}).statuses()
    assert min(status.figures["units"] for status in statuses) >= 0.999 * UNITS
    daemons.kill("controller")
    daemons.kill("learner")
    steps = read_run(daemons.folder / "controller").steps
    columns = ("Snapshots skipped", "Seconds to the swap", "Ticks", "Missed", "Latest µs", "Missed by the C loop")
    begin_table("From the learner's return until after the swap", *columns)
    for start in starts:
        numbers = steps["snapshot"][start:]
        swap = int((numbers > numbers[0]).argmax())
        own = steps[start : start + swap + AFTER_SWAP_TICKS]
        in_c = missed_in_c(program, len(own), priority)
        missed, latest_us = int(own["missed"].sum()), own["lateness_ns"].max() / 1000
        add_row(int(numbers[swap] - numbers[0]), swap / RATE_HZ, len(own), missed, latest_us, in_c)


def main(priority: int = 0) -> None:
    support.PATIENCE_S = 900
    with tempfile.TemporaryDirectory() as folder:
        broker = Mosquitto(shutil.which("mosquitto") or "/usr/sbin/mosquitto", Path(folder))
        broker.start()
        os.sched_setaffinity(broker.process.pid, {min(os.sched_getaffinity(0))})  # as docs/deployment.md advises
        try:
            with Deployment(folder, broker, timeouts={"save_policy_every_s": 1000}) as daemons:
                measure(daemons, compiled_loop(folder), priority)
        finally:
            broker.stop()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
