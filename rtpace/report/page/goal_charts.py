"""Charts and tables of a run with a goal: the loops over time, each change, and the learned step responses."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rtpace.core.arrays import Floats, Ints
from rtpace.core.goal.definition import Goal
from rtpace.core.samples import by_fallback
from rtpace.measure.goal.changes import Change
from rtpace.measure.goal.responses import LearnedResponse
from rtpace.report.page.colours import BLUE, GREY, INK, ORANGE, PALETTE, RED
from rtpace.report.page.courses import Courses
from rtpace.report.page.figures import Chart, Spec, Table, axis, covering, dots, label, line, suffix
from rtpace.report.page.numbers import NONE, number, percent
from rtpace.report.page.view import RunView

READING_HEIGHT, OUTPUT_HEIGHT, GAP_HEIGHT = 150, 80, 16
CLOSE_UP_STEPS = 500
MAX_LISTED_CHANGES = 100
MAX_RESPONSE_POINTS = 200
RESPONSE_COLUMNS = 4
GREEN = PALETTE[2]

_Series = dict[int, tuple[Ints, Floats]]


def goal_charts(view: RunView) -> list[Chart]:
    if (goal := view.header.spec.goal) is None:
        return []
    courses = view.trace.courses
    charts = list(_over_time(view, goal, courses)) if courses and courses.steps else []
    if check := (view.replay or {}).get("readiness", {}).get("held_out"):
        charts.append(_held_out(check))
    return charts if view.responses is None else [*charts, _responses(view, goal, view.responses)]


def _time_unit(span_s: float) -> tuple[str, float]:
    units = (("days", 86_400.0), ("h", 3600.0), ("min", 60.0))
    return next((unit for unit in units if span_s >= 5 * unit[1]), ("s", 1.0))


def _over_time(view: RunView, goal: Goal, courses: Courses) -> Iterator[Chart]:
    unit = _time_unit(courses.steps * goal.period_s)
    caption = "In the plant's own units and time."
    caption += f" This is plant {courses.plant}." if len(view.trace.plants) > 1 else ""
    caption += " Another controller chose the outputs." if view.only_watched else ""
    if (width := courses.by_fallback.width) > 1:
        caption += f" The lowest and highest value of every {width:,} steps is drawn."
    at, taken = courses.by_fallback.highs()
    series = {place: curve.extremes() for place, curve in courses.curves.items()}
    drawn, scale = _loops(view, goal, courses.readings, series, at[taken > 0], unit), goal.period_s / unit[1]
    drawn[1].update(covering((start * scale, end * scale) for start, end in courses.holes))
    yield Chart("loops", "Readings, set points and outputs", caption, *drawn, True, _changes(view, courses, unit))
    if width > 1:
        unbroken = courses.steps - (courses.holes[-1][1] if courses.holes else 0)
        steps = view.trace.trajectories.newest[-min(CLOSE_UP_STEPS, unbroken) :]
        at = np.arange(courses.steps - len(steps), courses.steps)
        series = {place: (at, courses.values(steps, place)) for place in courses.curves}
        drawn = _loops(view, goal, courses.readings, series, at[by_fallback(steps)], unit)
        yield Chart("close-up", f"The last {len(steps):,} steps", "Every step is drawn.", *drawn, wide=True)


def _loops(
    view: RunView, goal: Goal, readings: list[int], series: _Series, fallback_at: Ints, unit: tuple[str, float]
) -> tuple[list[Spec], Spec]:
    """A row for each reading and each output, on one axis of time."""
    names, scale, data = view.header.spec.observations, goal.period_s / unit[1], list[Spec]()
    y_axes: list[Spec] = []
    ends = np.array([min(x[0] for x, _ in series.values()), max(x[-1] for x, _ in series.values())])

    def draw(x: Ints, y: Floats, name: str, colour: str, width: float, **style: str) -> None:
        is_first = all(one["name"] != name for one in data)
        legend = {"legendgroup": name, "showlegend": is_first, "yaxis": f"y{suffix(len(y_axes))}"}
        data.append(line(x * scale, y, name, colour, width, line=style, **legend))

    for reading in readings:
        wanted = [series[track.set_point] for track in goal.tracks if track.reading == reading]
        for x, y in wanted:
            draw(x, y, "set point", INK, 1.2, shape="hv")
        draw(*series[reading], "reading", BLUE, 1.8)
        shown = np.concatenate([y for _, y in (series[reading], *wanted)])
        for band in (band for band in goal.bands if band.reading == reading):
            for side in (side for side in (band.low, band.high) if side is not None):
                is_near = shown.min() - np.ptp(shown) <= side <= shown.max() + np.ptp(shown)
                if is_near or not (wanted or band.is_limit):  # a far one would flatten the curves
                    name, colour = ("limit", RED) if band.is_limit else ("band", GREEN)
                    draw(ends, np.full(2, side), name, colour, 1.2, dash="dash")
        y_axes.append(axis(label(names[reading], (names[one] for one in readings), 20), nticks=6))
    for output in goal.outputs:
        draw(*series[output.last], "output", ORANGE, 1.3, shape="hv")
        margin = (output.high - output.low) / 10
        if len(fallback_at):
            style = {"legendgroup": "fallback", "showlegend": output is goal.outputs[0], "yaxis": data[-1]["yaxis"]}
            marks = np.full(len(fallback_at), output.high + margin / 2)
            data.append(dots(fallback_at * scale, marks, "by the fallback", RED, 4, hoverinfo="x+name", **style))
        name = label(output.name, (one.name for one in goal.outputs), 11)
        y_axes.append(axis(name, range=[output.low - margin, output.high + margin], nticks=4))
    return data, _stacked(y_axes, [READING_HEIGHT] * len(readings) + [OUTPUT_HEIGHT] * len(goal.outputs), unit[0])


def _stacked(y_axes: list[Spec], heights: list[int], time_unit: str) -> Spec:
    total = sum(heights) + GAP_HEIGHT * (len(heights) - 1)
    x_axis = axis(f"time in {time_unit}", anchor=f"y{suffix(len(heights) - 1)}")
    axes: Spec = {"height": total + 70, "xaxis": x_axis, "hovermode": "x"}
    for row, (y_axis, height) in enumerate(zip(y_axes, heights, strict=True)):
        top = total - sum(heights[:row]) - GAP_HEIGHT * row
        axes[f"yaxis{suffix(row)}"] = y_axis | {"domain": [(top - height) / total, top / total]}
    return axes


def _held_out(check: dict[str, Any]) -> Chart:
    readings, outputs, starts = check["readings"], check["outputs"], np.array(check["starts"], np.int64)
    shown, data = len(outputs[0]["values"]), list[Spec]()
    unit, unit_s = _time_unit(shown * check["period_s"])
    x = np.arange(1, shown + 1) * check["period_s"] / unit_s

    def draw(row: int, x: Floats, y: Floats, name: str, colour: str, width: float, **style: str) -> None:
        legend = {"legendgroup": name, "showlegend": row in (0, len(readings)), "yaxis": f"y{suffix(row)}"}
        data.append(line(x, y, name, colour, width, line=style, **legend))

    for row, one in enumerate(readings):
        naive = np.repeat(one["last_seen"], np.diff(starts, append=shown))
        each_x, predicted, naive = (np.insert(y, starts[1:], np.nan) for y in (x, one["predicted"], naive))
        draw(row, each_x, naive, "if it stayed where it was", GREY, 1.2, dash="dot")
        draw(row, x, np.array(one["measured"]), "measured", BLUE, 1.5)
        draw(row, each_x, predicted, "predicted", RED, 2)
    for row, one in enumerate(outputs, len(readings)):
        draw(row, x, np.array(one["values"]), "output", ORANGE, 1.3, shape="vh")
    names = [one["name"] for one in (*readings, *outputs)]
    y_axes = [axis(label(name, names, 20 if row < len(readings) else 11), nticks=5) for row, name in enumerate(names)]
    heights = [3 * READING_HEIGHT // 2] * len(readings) + [OUTPUT_HEIGHT] * len(outputs)
    caption = f"The model was not fitted to these steps. Each forecast runs for up to {check['ahead_steps']} steps on "
    caption += "the outputs alone, and the next one starts from what was measured. Gaps in the log are closed up."
    caption += f" The first {shown:,} of {check['steps']:,} steps are drawn." if shown < check["steps"] else ""
    return Chart("held-out", "Predicting a held-out part", caption, data, _stacked(y_axes, heights, unit), wide=True)


def _changes(view: RunView, courses: Courses, unit: tuple[str, float]) -> Table | None:
    assert view.trace.performance is not None
    figures = view.trace.performance.figures()
    changes = [change for change in figures["changes"] if change["plant"] == courses.plant]
    if not changes:
        return None

    def cells(change: Change) -> list[str]:
        overshoot, settling_s = change["overshoot"], change["settling_s"]
        unsettled = NONE if overshoot is None else "did not settle"
        return [
            change["reading"],
            number(change["start_s"] / unit[1], 4),
            f"{'start at ' * change['is_start']}{number(change['from'], 4)} → {number(change['to'], 4)}",
            number(change["iae"]),
            NONE if overshoot is None else number(overshoot, 2),
            unsettled if settling_s is None else number(settling_s),
            NONE if overshoot is None else f"±{number(change['settling_band'], 2)}",
            *map(number, change["travel"].values()),
        ]

    heads = ["Reading", f"At ({unit[0]})", "Change", "IAE (units × s)", "Overshoot", "Settling (s)", "Within"]
    note = "Newest first. Each lasts until the next change of the same set point. A reading that set out early for a "
    note += "scheduled change can settle in 0 s."
    note += f" Only the newest {MAX_LISTED_CHANGES} are listed." if len(changes) > MAX_LISTED_CHANGES else ""
    heads += [f"Travel of {name}" for name in figures["travel"]]
    return Table("Changes of set points", note, heads, [cells(one) for one in changes[::-1][:MAX_LISTED_CHANGES]])


def _responses(view: RunView, goal: Goal, responses: list[LearnedResponse]) -> Chart:
    title = "Learned step responses"
    if not responses:
        why = {"controller": "They are in the learner's journal.", "broker": "They come with the learner's next plan."}
        return Chart("responses", title, why.get(view.origin, "No output has shown an effect."), [], {})
    own = [one for one in responses if one.figures["context"] == responses[0].figures["context"]]
    inputs = list(dict.fromkeys(one.figures["input"] for one in own))
    readings = list(dict.fromkeys(one.figures["reading"] for one in own))
    longest = max(len(one.changes) for one in own)
    unit, unit_s = _time_unit(longest * goal.period_s)
    columns = min(len(readings), RESPONSE_COLUMNS)
    rows = -(-len(readings) // columns)
    grid = {"rows": rows, "columns": columns, "pattern": "independent", "xgap": 0.16, "ygap": 0.3}
    axes: Spec = {"grid": grid, "height": 40 + 230 * rows, "showlegend": True}
    for place, reading in enumerate(readings):
        axes[f"xaxis{suffix(place)}"] = axis(f"time in {unit}")
        axes[f"yaxis{suffix(place)}"] = axis(f"change of {label(reading, readings, 18)}", rangemode="tozero")
    data = list[Spec]()
    for figures, changes in own:
        at = np.unique(np.linspace(0, len(changes), MAX_RESPONSE_POINTS).astype(np.int64))
        name, on = label(figures["input"], inputs), suffix(readings.index(figures["reading"]))
        style = {"legendgroup": name, "showlegend": all(one["name"] != name for one in data)}
        x, y = at * goal.period_s / unit_s, np.append(0.0, changes)[at]
        colour = PALETTE[inputs.index(figures["input"]) % len(PALETTE)]
        data.append(line(x, y, name, colour, 2, xaxis=f"x{on}", yaxis=f"y{on}", **style))
    caption = "What the model expects after an input rises by 1 and stays there, in the middle of the data."
    caption += " It is for the first plant's context." if len(own) < len(responses) else ""
    return Chart("responses", title, caption, data, axes, True, _response_table(own))


def _response_table(responses: list[LearnedResponse]) -> Table:
    rows = [
        [
            f"{one['input']} → {one['reading']}",
            number(one["gain"]) + " per s" * one["integrates"],
            "integrates" if one["lag_s"] is None else number(one["lag_s"]),
            number(one["dead_time_s"], 2),
            number(one["prediction_error"], 2),
            NONE if one["uncertainty"] is None else f"±{percent(one['uncertainty'])}",
        ]
        for one, _ in responses
    ]
    heads = ["Response", "Gain", "Lag (s)", "Dead time (s)", "Error of prediction", "Uncertainty of the output"]
    note = "The dead time ends where the steepest tangent starts, and the lag runs from there to 63% of the gain. "
    return Table("Their figures", note + "The error is that of predicting the reading one step ahead.", heads, rows)
