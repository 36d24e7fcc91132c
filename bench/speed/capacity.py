"""How much of a core each process uses, for many plants."""

import numpy as np

from bench.speed.runs import LOOK_EVERY_S, run
from bench.speed.tables import add_row, begin_table

ROLES = ("controller", "learner", "broker")
CASES = ((4, 2000), (16, 1000), (256, 100), (512, 100), (1024, 100))
"""Numbers of pendulums, and their rate in Hz."""
SECONDS = 8


def loads(plants: int, rate_hz: int) -> tuple[list[float], float, int]:
    """The share of a core that each role uses, the share of ticks missed, and the median delay."""
    measured = run("pendulum", "--plants", plants, "--rate", rate_hz, "--steps", SECONDS * rate_hz, "--no-tce")
    shares = [float(np.median(np.diff(measured.cpu_s[role][-SECONDS:]))) / LOOK_EVERY_S for role in ROLES]
    return shares, measured.missed_share, measured.summary["delay"]["per_sample"]["p50"]


def main() -> None:
    begin_table("Percent of a core", "Plants", "Rate Hz", *ROLES, "Missed %", "Median delay")
    for case in CASES:
        shares, missed_share, delay = loads(*case)
        add_row(*case, *(round(100 * share) for share in shares), 100 * missed_share, delay)
