"""Two hours of a PI's log on TCLab as the prior, with nothing but the columns' names, against that PI."""

import tempfile
import tomllib
from pathlib import Path

import click
import numpy as np

import rtpace
from bench.goals.lab import PERIOD_S, SEGMENT_STEPS, Lab, imc_gains, scene_of
from bench.goals.loops import Scene, with_rtpace
from bench.speed.tables import add_row, begin_table
from rtpace.core.arrays import Floats

SEGMENT_S = round(SEGMENT_STEPS * PERIOD_S)
LOG_S, LOG_SET_POINTS, SCORED_S = 7200, 4, 7200
JITTER_S = 0.15


class TimedLab:
    """One heater, whose true temperature is noted about once a second, however often its output changes."""

    def __init__(self, seed: int, period_s: float = 1.0, start: dict[str, float] | None = None) -> None:
        self.model, self.period_s, self.truths = Lab(1, seed).model, period_s, []
        vars(self.model).update(start or {})

    @property
    def state(self) -> dict[str, float]:
        return {name: getattr(self.model, name) for name in ("_H1", "_H2", "_T1", "_T2")}

    def read(self) -> float:
        return self.model.measurement(self.model._T1)

    def heat(self, output: float, until_s: float) -> None:
        self.model._Q1 = output
        for time_s in np.linspace(self.model.tlast, until_s, round(self.period_s) + 1)[1:].tolist():
            self.model.update(time_s)
            self.truths.append(self.model._T1)

    def advance(self, outputs: Floats, step: int) -> tuple[Floats, Floats]:
        self.heat(outputs.item(), self.period_s * (step + 1))
        return np.array([[self.model._T1]]), np.array([[self.read()]])


def under_pi(lab: TimedLab, set_points: Floats, times_s: Floats, integral: float = 0.0) -> tuple[Floats, float]:
    """The rows of its log, and its integral at the end. It is the PI of bench.goals.lab, but acts at every row."""
    gain, integral_steps = GAINS
    rows = []
    for wanted, time_s, next_s in zip(set_points.tolist(), times_s.tolist(), times_s[1:].tolist(), strict=False):
        output = min(max(gain * (wanted - (reading := lab.read())) + integral, 0), 100)
        integral += (output - integral) * (next_s - time_s) / (integral_steps * PERIOD_S)
        rows.append((time_s, reading, wanted, output))
        lab.heat(output, next_s)
    return np.array(rows), integral


def trial(seed: int, folder: Path) -> list[object]:
    rng, logged = np.random.default_rng([seed, 1]), TimedLab(seed + 10_000)
    wanted = rng.uniform(35, 55, LOG_SET_POINTS).round().repeat(LOG_S // LOG_SET_POINTS)
    rows, integral = under_pi(logged, wanted, np.append(0, np.arange(1, LOG_S + 1) + rng.uniform(0, JITTER_S, LOG_S)))
    np.savetxt(log := folder / "pi.csv", rows, "%.2f", ",", header="Time (s),T1,SP1,Q1", comments="")
    replayed = rtpace.replay(log, reading="T1", output="Q1", out=folder / "replay")
    period_s = 1 / tomllib.loads((replayed.folder / "pi.toml").read_text())["run"]["rate_hz"]
    readiness = replayed.summary["replay"]["readiness"]
    (check,) = readiness["held_out"]["readings"]
    figures: list[object] = [period_s, check["error"] / check["naive_error"], "yes" if readiness["enough"] else "no"]

    set_points = scene_of(1, round(SCORED_S / PERIOD_S), seed).set_points[::SEGMENT_STEPS].repeat(SEGMENT_S)
    settings = {"learner.prior": log, "log.columns": {"y0": "T1", "u0": "Q1", "w0": "SP1"}, "run.rate_hz": 1 / period_s}
    for start, held in ((None, 0.0), (logged.state, integral)):
        ours = TimedLab(seed, period_s, start)
        scene = Scene(lambda lab=ours: lab, np.array([ours.read()]), set_points[:: round(period_s), None], 1)
        with_rtpace(scene, seed, settings)
        theirs = TimedLab(seed, start=start)
        under_pi(theirs, set_points, np.arange(SCORED_S + 1.0), held)
        our_errors, their_errors = (np.abs(lab.truths - set_points) for lab in (ours, theirs))
        figures += [our_errors[part].sum() / their_errors[part].sum() for part in (slice(None), slice(SEGMENT_S))]
    return figures


GAINS = imc_gains(1).ravel().tolist()


@click.command(help=__doc__)
@click.option("--seeds", default=5)
@click.option("--first-seed", default=0)
def main(seeds: int, first_seed: int) -> None:
    answer = "Seed", "Period, s", "Held-out error over the naive one", "Enough"
    scores = "From cold", "Its first set point", "Taking over", "Its first set point"
    begin_table(f"IAE over the PI's, in the {SCORED_S / 3600:g} hours from the first step", *answer, *scores)
    table = []
    for seed in range(first_seed, first_seed + seeds):
        with tempfile.TemporaryDirectory() as folder:
            table.append(trial(seed, Path(folder)))
        add_row(seed, *table[-1])
    add_row("Median", "", "", "", *np.median([row[3:] for row in table], axis=0))


if __name__ == "__main__":
    main()
