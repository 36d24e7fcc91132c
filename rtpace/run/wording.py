"""What `rtpace run` says before it starts and after it ends."""

from pathlib import Path
from statistics import fmean

from rtpace.measure.summary import Summary
from rtpace.run.progress import clock_text, printable
from rtpace.run.setup import Setup

_REFERENCES = {
    "exact": "against the exact optimum",
    "grid": "against a grid solution",
    "planner": "against a planner, from a sample of steps",
    "learned": "an estimate against the best policy that this run found",
}


def plan_text(setup: Setup) -> str:
    run, header, stations = setup.config.run, setup.header, setup.stations
    horizon = 1 / (1 - header.rule.gamma)
    plants = printable(header.spec.name) + (f" × {len(stations)}" if len(stations) > 1 else "")
    limits = [station.most_steps for station in stations]
    steps = sum(filter(None, limits))
    if any(not (station.episodes or station.steps) for station in stations):
        budget = "none, so it runs until Ctrl-C"
    elif None in limits:
        budget = f"{sum(station.episodes or 0 for station in stations):,} episodes, of no set length"
    else:
        budget = f"{'up to ' * header.spec.can_terminate}{steps:,} steps"
        if not run.virtual:
            ends_s = (s.start_s + (s.most_steps or 0) / s.rate_hz for s in stations)
            budget += f", {clock_text(max(ends_s))} of wall time"
    if run.virtual:
        model = f"an update every {run.update_every} steps" if run.update_every else f"delay {run.delay or 0}"
        return f"{plants} in virtual time, with {model}. Horizon: {horizon:.0f} steps. Budget: {budget}."
    rate_hz = max(station.rate_hz for station in stations)
    return f"{plants} at {rate_hz:g} Hz. Horizon: {horizon:.0f} steps, {horizon / rate_hz:.3g} s. Budget: {budget}."


def summary_text(summary: Summary, folder: Path) -> str:
    samples, learner, delay, ticks, tce = (summary[key] for key in ("samples", "learner", "delay", "ticks", "tce"))
    steps, returns = max(summary["steps"], 1), summary["episode_returns"]
    rows = [("Run", f"{summary['status']}: {summary['steps']:,} steps, {summary['episodes']:,} episodes")]
    if returns:
        count = max(1, min(50, len(returns) // 5))
        first, last = fmean(returns[:count]), fmean(returns[-count:])
        rows.append(("Mean return", f"{first:.4g} in the first {count} episodes, {last:.4g} in the last {count}"))
    state = "converged" if learner["converged"] else "not converged"
    rows.append(("Learner", f"{learner['units']:,} units, {learner['snapshots']:,} snapshots, {state}"))
    if learner["refused_units"]:
        rows.append(("", f"learner.max_units was reached, and {learner['refused_units']:,} samples found no room"))
    rows.append(("Samples", f"{samples['updating']:,} updating, {samples['lost']:,} lost"))
    if ticks:
        lateness = ticks["lateness_us"]
        missed = f"{ticks['missed']:,} missed ({ticks['missed'] / (steps + ticks['missed']):.2%})"
        rows.append(("Ticks", f"{missed}, late by {lateness['p50']:.0f} µs (median), {lateness['p99']:.0f} µs (p99)"))
    rows.append(
        (
            "Delay steps",
            f"{delay['steps']:,} ({delay['steps'] / steps:.0%}), {delay['stale_steps']:,} of them on a stale policy",
        )
    )
    rows.append(
        ("", f"an update took {delay['per_sample']['p50']:,} steps (median), at most {delay['per_sample']['max']:,}")
    )
    if tce:
        error = f" ± {tce['standard_error']:.2g}" if tce["standard_error"] else ""
        rows.append(("TCE", f"{tce['total']:.4g}{error}, {_REFERENCES[tce['reference']]}"))
        rows.append(("", f"{tce['on_delay_steps']:.4g} on delay steps, {tce['on_other_steps']:.4g} on the others"))
    else:
        rows.append(("TCE", "not scored (`rtpace score` can do it later)"))
    rows.append(("Folder", printable(str(folder))))
    return "\n".join(f"{label:<13}{text}" for label, text in rows)
