"""What `rtpace run` says before it starts and after it ends."""

import textwrap
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from rtpace.config.setup import Setup
from rtpace.core.controller import RECENT_STEPS
from rtpace.host.text import clock_text, counted, printable
from rtpace.logs.account_text import labelled, probing_text, table
from rtpace.measure.episodes import compared_count
from rtpace.measure.goal.performance import GoalFigures, changes_text
from rtpace.measure.summary import Summary, deletion_text
from rtpace.runtime.plants.progress import outlook_text

_Rows = Iterator[tuple[str, str]]

_TEXT_COLUMNS = 87
_RESPONSES_LISTED = 8
_REFERENCES = {
    "exact": "against the exact optimum",
    "grid": "against a grid solution",
    "planner": "against a planner, from a sample of steps",
    "learned": "an estimate against the best policy that this run found",
}


def plan_text(setup: Setup) -> str:
    run, header, stations = setup.config.run, setup.header, setup.stations
    horizon = 1 / (1 - header.gamma)
    plants = printable(header.spec.name) + (f" × {len(stations)}" if len(stations) > 1 else "")
    limits = [station.most_steps for station in stations]
    steps = sum(filter(None, limits))
    if any(not (station.episodes or station.steps) for station in stations):
        budget = "none, so it runs until Ctrl-C"
    elif None in limits:
        budget = f"{counted(sum(station.episodes or 0 for station in stations), 'episode')}, of no set length"
    else:
        budget = f"{'up to ' if header.spec.can_terminate else ''}{counted(steps, 'step')}"
        if not run.virtual:
            end_s = max(s.start_s + (s.most_steps or 0) / s.rate_hz for s in stations)
            budget += f", {clock_text(end_s) if end_s >= 1 else 'under a second'} of wall time"
    rate_hz = max(station.rate_hz for station in stations)
    learning = f"Algorithm: {printable(setup.config.learner.algorithm)}"
    if header.epoch.recipe.policy().new_recall() is None:  # a goal's planner finds its own
        learning += f". Horizon: {horizon:.0f} steps" + f", {horizon / rate_hz:.3g} s" * (not run.virtual)
    if run.virtual:
        model = f"an update every {run.update_every} steps" if run.update_every else f"delay {run.delay or 0}"
        return f"{plants} in virtual time, with {model}. {learning}. Budget: {budget}."
    return f"{plants} at {rate_hz:g} Hz. {learning}. Budget: {budget}."


def fallback_text(fallback: Summary) -> str:
    text = f"{counted(fallback['interventions'], 'intervention')}, {counted(fallback['steps'], 'step')}"
    if fallback["no_data_steps"]:
        text += f" ({fallback['no_data_steps']:,} for lack of data)"
    return f"{text}, {counted(fallback['violations'], 'violation')}" if fallback["limits"] else text


def _link_texts(link: Summary) -> tuple[str, str]:
    timing = f"{link['late_commands']:,} of {counted(link['commands'], 'command')} late"
    if trip := link["round_trip_us"]:
        timing += f", round trip {trip['p50'] / 1000:.3g} ms (median), {trip['p99'] / 1000:.3g} ms (p99)"
    dropped, bad = (sum(link[kind].values()) for kind in ("dropped", "bad_messages"))
    return timing, (
        f"{counted(dropped, 'observation')} gave no transition, {counted(bad, 'bad message')}, "
        f"{counted(link['limits_hit'], 'limit')} hit"
    )


def _limit_text(name: str, limit: Summary) -> str:
    text = f"{name} went from {limit['lowest']:.4g} to {limit['highest']:.4g}"
    if limit["violations"]:
        text += f", PAST ITS LIMIT in {counted(limit['violations'], 'step')}: widen the margin, or set fallback.when"
    return text


def _samples_text(samples: Summary) -> str:
    if samples["processed"] is None:
        text = f"{samples['produced']:,} journalled"
    elif samples["updating"] is None:
        text = f"{samples['processed']:,} delivered, {samples['spooled']:,} in the spool"
    else:
        text = f"{samples['updating']:,} updating"
    causes = {"unrecorded": "not recorded while the spool was full", "damaged": "in a damaged journal"}
    known = ", ".join(f"{samples[cause]:,} {words}" for cause, words in causes.items() if samples[cause])
    return f"{text}, {samples['lost']:,} lost" + (f" ({known})" if known else "")


def _deletion_texts(samples: Summary) -> Iterator[str]:
    if gone := deletion_text(samples["expired"], samples["discarded"]):
        yield f"learned from but no longer stored: {gone}"
    if samples["uncounted"]:
        yield f"{counted(samples['uncounted'], 'step')} went before they were counted, and are in no other figure"


def _delay_rows(delay: Summary, steps: int, updating: int | None) -> _Rows:
    share, waits = delay["steps"] / steps, delay["per_sample"]
    yield "Delay steps", f"{delay['steps']:,} ({share:.1%}), {delay['stale_steps']:,} of them on a stale policy"
    if updating:
        yield "", f"an update took {counted(waits['p50'], 'step')} (median), at most {waits['max']:,}"
    if delay["unknown_steps"]:
        yield "", f"whether {counted(delay['unknown_steps'], 'sample')} would have been updating is not known"


def refused_rows(learner: Summary) -> _Rows:
    if learner["refused_units"]:
        yield "", f"learner.max_units was reached, and {learner['refused_units']:,} samples found no room"


def _number(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"


def _goal_texts(goal: GoalFigures, steps: int) -> Iterator[str]:
    for name, one in goal["readings"].items():
        recent = f", and {_number(one['recent_error'])} in the last {RECENT_STEPS} steps" * (steps > RECENT_STEPS)
        outside = f"; {counted(one['outside_steps'], 'step')} outside its band" if one["outside_steps"] else ""
        yield f"{name}: mean error {_number(one['mean_error'])}{recent}{outside}"
        if changes := changes_text(goal, name, _number):
            yield f"  {changes}"
    if steps:
        yield f"travel: {', '.join(f'{name} {_number(travel)}' for name, travel in goal['travel'].items())}"


def evaluated_goal_text(goal: Summary) -> str:
    errors, travels = (
        ", ".join(f"{name} {_number(x)}" for name, x in goal[key].items()) for key in ("mean_error", "travel")
    )
    return printable(f"Mean error: {errors}. Travel in an episode: {travels}")


def _response_text(one: Summary) -> str:
    rise = " per s (it integrates)" if one["integrates"] else f", lag {_number(one['lag_s'])} s"
    return (
        f"{one['input']} to {one['reading']}: gain {_number(one['gain'])}{rise}, "
        f"dead time {_number(one['dead_time_s'])} s, error of prediction {one['prediction_error']:.2g}"
    )


def model_rows(summary: Summary) -> _Rows:
    """What the learner has found out about a goal's loops, and what it has to say."""
    responses = (summary["goal"] or {}).get("responses") or []
    yield from labelled("Model", map(_response_text, responses[:_RESPONSES_LISTED]))
    if len(responses) > _RESPONSES_LISTED:
        yield "", f"and {len(responses) - _RESPONSES_LISTED:,} more in summary.json"
    for remark in (summary["outlook"] or {}).get("remarks", ()):
        yield from labelled("Remark", textwrap.wrap(printable(remark), _TEXT_COLUMNS))


def summary_text(summary: Summary, folder: Path) -> str:
    return table([*_summary_rows(summary), ("Folder", str(folder))])


def _summary_rows(summary: Summary) -> _Rows:
    samples, learner, delay, ticks, tce = (summary[key] for key in ("samples", "learner", "delay", "ticks", "tce"))
    steps, returns = summary["steps"], summary["episode_returns"]
    goal = summary["goal"]
    episodes = "" if goal and not returns else f", {counted(summary['episodes'], 'episode')}"
    yield "Run", f"{summary['status']}: {counted(steps, 'step')}{episodes}"
    if goal:
        yield from labelled("Goal", _goal_texts(goal, steps))
    elif len(returns) == 1:
        yield "Return", f"{returns[0]:.4g}"
    elif returns:
        count = compared_count(len(returns))
        first, last = (f"first {count} episodes", f"last {count}") if count > 1 else ("first episode", "last")
        yield "Mean return", f"{fmean(returns[:count]):.4g} in the {first}, {fmean(returns[-count:]):.4g} in the {last}"
    if learner:
        state = "converged" if learner["converged"] else "not converged"
        units = "" if learner["units"] is None else f"{counted(learner['units'], 'unit')}, "
        yield "Learner", f"{units}{counted(learner['snapshots'], 'snapshot')}, {state}"
        yield from refused_rows(learner)
    if outlook := summary["outlook"]:
        yield "Policy", outlook_text(outlook)
        if not goal and (count := outlook["measured_episodes"]):
            yield "", f"measured return {outlook['measured_return']:.4g}, in {counted(count, 'whole episode')} since"
    yield from model_rows(summary)
    if goal and steps and (links := summary.get("device")) and not any(link["commands"] for link in links.values()):
        yield "Shadow", "another controller acted, so the errors and the travel are its own"
        if outlook:
            yield "Probing", probing_text(not (outlook["exploring"] or outlook["remarks"]))
    yield "Samples", _samples_text(samples)
    if learner:
        yield from labelled("", _deletion_texts(samples))
    if (phases := summary["phases"]) and phases["exploit_steps"]:
        yield "Phases", f"{counted(phases['explore_steps'], 'step')} exploring, {phases['exploit_steps']:,} exploiting"
    if fallback := summary["fallback"]:
        yield "Fallback", fallback_text(fallback)
        yield from (("", _limit_text(name, limit)) for name, limit in fallback["limits"].items() if steps)
    if ticks:
        lateness = ticks["lateness_us"]
        missed = f"{ticks['missed']:,} missed ({ticks['missed'] / max(samples['produced'] + ticks['missed'], 1):.2%})"
        yield "Ticks", f"{missed}, late by {lateness['p50']:.0f} µs (median), {lateness['p99']:.0f} µs (p99)"
    for plant, link in (summary.get("device") or {}).items():
        yield from labelled(f"Device {plant}", _link_texts(link))
    if delay:
        yield from _delay_rows(delay, max(steps, 1), samples["updating"])
    else:
        yield "Delay steps", "this is a controller's folder: score the learner's for them, and for TCE"
    if tce:
        error = f" ± {tce['standard_error']:.2g}" if tce["standard_error"] else ""
        yield "TCE", f"{tce['total']:.4g}{error}, {_REFERENCES[tce['reference']]}"
        yield "", f"{tce['on_delay_steps']:.4g} on delay steps, {tce['on_other_steps']:.4g} on the others"
        if tce["unscored_steps"]:
            yield "", f"it leaves out {counted(tce['unscored_steps'], 'step')}, deleted before they were scored"
        if fallback:
            cost = tce["caused_by_fallback"]
            caused = "" if cost is None else f"; its actions caused {cost:.4g}"
            yield "", f"{tce['on_fallback_steps']:.4g} on the fallback's steps{caused}"
    elif delay:
        yield "TCE", "not scored (`rtpace score` can do it later)"
    for finding in summary["diagnosis"]:
        text = printable(f"{finding['finding']} {finding['advice']}")
        yield from labelled("Diagnosis", textwrap.wrap(text, _TEXT_COLUMNS))
