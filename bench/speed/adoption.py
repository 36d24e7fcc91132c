"""Ticks at 1 kHz while a controller fetches and adopts whole snapshots of a million units, as daemons on mosquitto.

Each order to exploit or explore makes the learner publish one.
"""

import shutil
import tempfile
import time
from pathlib import Path

from support import commands as support
from support.deployment import Deployment
from support.journals import read_run
from support.mosquitto import Mosquitto

from bench.runtime.daemons import write_prior
from bench.speed.tables import add_row, begin_table
from bench.speed.ticks import bare, compiled_loop
from rtpace.runtime.operator.orders import Operator

UNITS = 10**6
RATE_HZ = 1000
ORDERS = ("exploit", "explore", "exploit", "explore", "exploit")
PLANT = f"""
plant = {{ class = "rtpace.sim.pendulum:Pendulum", name = "rig" }}
run.rate_hz = {RATE_HZ}
learner = {{ gamma = 0.5, samples_per_unit = 1, tolerance = 0.01, max_units = {2 * UNITS} }}
metric = {{ weights = [1, 0.25], radius = 1e-6, lipschitz = 1 }}  # each sample makes a unit
"""


def measure(daemons: Deployment, program: Path) -> None:
    daemons.plant.write_text(PLANT)
    write_prior(daemons, {}, UNITS, seed=0)
    daemons.start("learner")
    daemons.wait_for_log("learner", " running")
    daemons.start("controller")
    daemons.wait_for_steps("controller")
    operator, stretches = Operator(str(daemons.plant), {"run.broker": daemons.broker.url}), []

    def phase_of(role: str) -> str:
        return next(status.phase for status in operator.statuses() if status.role == role)

    for order in ORDERS:
        first = daemons.steps("controller")
        operator.order(order)
        daemons.wait("controller", lambda order=order: phase_of("controller") == f"{order.rstrip('e')}ing")
        time.sleep(1)  # the old copy is freed after the swap, and a spare is made
        stretches.append(slice(first, daemons.steps("controller")))
    assert min(status.figures["units"] for status in operator.statuses()) >= 0.999 * UNITS
    daemons.stop("controller", "learner")
    steps = read_run(daemons.folder / "controller").steps
    begin_table("From the order until after the swap", "Order", "Ticks", "Missed", "Latest µs", "Missed by the C loop")
    for order, stretch in zip(ORDERS, stretches, strict=True):
        own = steps[stretch]
        in_c = round(bare(program, RATE_HZ, len(own))[0] / 100 * len(own))
        add_row(order, len(own), int(own["missed"].sum()), own["lateness_ns"].max() / 1000, in_c)


def main() -> None:
    support.PATIENCE_S = 900
    with tempfile.TemporaryDirectory() as folder:
        broker = Mosquitto(shutil.which("mosquitto") or "/usr/sbin/mosquitto", Path(folder))
        broker.start()
        try:
            with Deployment(folder, broker) as daemons:
                measure(daemons, compiled_loop(folder))
        finally:
            broker.stop()
