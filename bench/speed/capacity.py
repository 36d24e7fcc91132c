"""A model of each process's load, fitted on light runs, and checked on heavy ones.

A process uses (cost of a message × messages) + (cost of a step × steps) of one core. Plants share messages.
"""

import numpy as np
from scipy.optimize import nnls

from bench.speed.runs import LOOK_EVERY_S, run
from bench.speed.tables import add_row, begin_table
from rtpace.transport.uplink import SEND_GAP_NS

ROLES = ("controller", "learner", "broker")
FITTED = ((1, 100), (1, 500), (1, 2000), (16, 100), (16, 500), (64, 100))
CHECKED = ((4, 2000), (16, 1000), (256, 100), (512, 100), (1024, 100))
"""Numbers of pendulums, and their rate in Hz."""
SECONDS = 8


def demands(plants: int, rate_hz: int) -> tuple[float, float]:
    """Messages and steps in each second."""
    ticks_per_message = np.ceil(SEND_GAP_NS * rate_hz / 1e9)
    return rate_hz / ticks_per_message, plants * rate_hz


def loads(plants: int, rate_hz: int) -> tuple[list[float], float, int]:
    """The share of a core that each role uses, the share of ticks missed, and the median delay."""
    measured = run("pendulum", "--plants", plants, "--rate", rate_hz, "--steps", SECONDS * rate_hz, "--no-tce")
    shares = [float(np.median(np.diff(measured.cpu_s[role][-SECONDS:]))) / LOOK_EVERY_S for role in ROLES]
    return shares, measured.missed_share, measured.summary["delay"]["per_sample"]["p50"]


def main() -> None:
    matrix = np.array([demands(*case) for case in FITTED])
    shares = np.array([loads(*case)[0] for case in FITTED])
    costs_s = np.array([nnls(matrix, column)[0] for column in shares.T])
    begin_table("Processor time in µs", "Process", "A message", "A step")
    for role, own_s in zip(ROLES, costs_s, strict=True):
        add_row(role, *(own_s * 1e6).round(1).tolist())
    begin_table("Percent of a core: predicted, measured", "Plants", "Rate Hz", *ROLES, "Missed %", "Median delay")
    for case in CHECKED:
        measured, missed_share, delay = loads(*case)
        pairs = zip(costs_s @ demands(*case), measured, strict=True)
        add_row(*case, *(f"{100 * model:.0f}, {100 * real:.0f}" for model, real in pairs), 100 * missed_share, delay)
