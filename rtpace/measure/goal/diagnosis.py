"""Likely reasons why a goal is not met. They show within a few hundred steps. docs/tuning.md lists them."""

from collections.abc import Iterator

import numpy as np

from rtpace.core.arrays import Floats, Ints, Records
from rtpace.core.goal.definition import Goal, Output, Track
from rtpace.core.samples import PRIOR_PLANT, Chooser
from rtpace.cython_ext.kernels import runs
from rtpace.measure.finding import Finding
from rtpace.measure.goal.changes import noise_band
from rtpace.measure.goal.performance import Performance
from rtpace.measure.plants import ByPlant

STUCK_STEPS = 60
END_SHARE = 0.01
"""Of its range, within which an output is at an end of it."""
OFF_SHARE = 0.02
"""Of all that a reading and its set point have spanned. A smaller error is no finding."""
MAX_STRETCHES = 100
"""Of each output at each end. The newest are looked at."""
JUDGED_STEPS = 200
UNTRUSTED_SHARE = 0.5


def goal_findings(goal: Goal, performance: Performance, counts: Ints, newest: Records) -> Iterator[Finding]:
    """`counts` are of all the steps of each plant. Each finding is named for the first plant that shows it."""
    found: dict[tuple[str, str], Finding] = {}
    by_plant = ByPlant(newest["plant"])
    parts = np.split(np.arange(len(newest))[by_plant.order], by_plant.firsts[1:])
    for plant, rows in zip(by_plant.present.tolist(), parts, strict=False):
        if plant == PRIOR_PLANT:
            continue
        steps, where = newest.take(rows), f"On plant {plant}, " if np.count_nonzero(counts) > 1 else ""
        extremes, own = performance.extremes(plant), list[tuple[str, Finding | None]]()
        for track in goal.tracks:
            flat = _flat_reading(goal, track, steps, extremes[track.name])
            own.append((track.name, flat or _out_of_reach(goal, track, steps, extremes[track.name], counts[plant])))
        for name, finding in [*own, ("", _untrusted(steps))]:
            if finding:
                found.setdefault((finding.cause, name), finding._replace(finding=where + finding.finding))
    yield from found.values()


def _flat_reading(goal: Goal, track: Track, steps: Records, reached: list[float]) -> Finding | None:
    outputs = steps["next_obs"][:, [one.last for one in goal.outputs]]
    if len(steps) < JUDGED_STEPS or np.ptp(reached) or not np.ptp(outputs, axis=0).any():
        return None
    return Finding(
        "flat_observation",
        f"{track.name} was {reached[0]:g} in every step, whatever the outputs did.",
        "Check its sensor, and that the outputs reach the plant.",
    )


def _out_of_reach(goal: Goal, track: Track, steps: Records, extremes: list[float], count: int) -> Finding | None:
    """The policy holds an output at an end of its range, and the reading has stopped short of the set point."""
    wanted, reached = steps["obs"][:, track.set_point], steps["next_obs"][:, track.reading]
    least, before = OFF_SHARE * np.ptp(np.append(wanted, extremes)), count - len(steps)
    cuts = np.append(True, (np.diff(wanted) != 0) | (np.diff(steps["boot"]) != 0))
    stuck: list[tuple[int, int, Output, float]] = []
    for output in goal.outputs:
        for end in (output.low, output.high):
            is_there = np.abs(steps["next_obs"][:, output.last] - end) <= END_SHARE * (output.high - output.low)
            firsts, lasts = runs(is_there & (steps["chooser"] == Chooser.POLICY), cuts)
            long = np.flatnonzero(lasts - firsts + 1 >= STUCK_STEPS)[-MAX_STRETCHES:]
            for first, last in zip(firsts[long].tolist(), lasts[long].tolist(), strict=True):
                if _stops_short(reached[first : last + 1] - wanted[first], least):
                    stuck.append((last, first, output, end))
    if not stuck:
        return None
    last, first = max(one[:2] for one in stuck)
    ends = [
        f"{output.name} stayed at its {'lowest' if end == output.low else 'highest'}, {end:g},"
        for until, since, output, end in stuck
        if since <= first <= last == until
    ]
    return Finding(
        "out_of_reach",
        f"{track.name} stopped at {reached[last]:.4g} with its set point at {wanted[last]:g}, while "
        f"{' and '.join(ends)} from step {before + first:,} to {before + last:,}.",
        "Choose set points that the plant can reach together, or give the output more range or power.",
    )


def _stops_short(errors: Floats, least: float) -> bool:
    """A lag that gains under a quarter in the last third of what it did in the first has less than that left to go."""
    distances = errors * np.sign(errors[-1])
    marks = [part.mean() for part in np.array_split(distances, 10)[::3]]
    first_gain, _, last_gain = -np.diff(marks)
    is_off = distances[len(distances) // 2 :].min() > max(least, noise_band(errors))
    return bool(is_off and last_gain <= max(first_gain / 4, marks[-1] / 1000) and marks[-1] > 2 * last_gain)


def _untrusted(steps: Records) -> Finding | None:
    share = float(np.mean(steps["chooser"][-JUDGED_STEPS:] == Chooser.NO_DATA))
    if len(steps) < JUDGED_STEPS or share < UNTRUSTED_SHARE:
        return None
    return Finding(
        "untrusted_model",
        f"{share:.0%} of the last {JUDGED_STEPS} steps went to the fallback, because the policy could not predict "
        "the plant there.",
        "Check the sensors, and measure what disturbs the plant. If the plant has just changed, run for longer.",
    )
