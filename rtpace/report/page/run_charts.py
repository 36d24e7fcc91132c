"""Charts of how runs went. Each takes all the runs of a page, and gives every run its own colour if there are more."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from rtpace.core.arrays import Ints
from rtpace.report.page.colours import BLUE, GREY, INK, ORANGE, PALETTE, RED, faded
from rtpace.report.page.figures import Chart, Spec, axis, covering, dots, label, layout, line, listed, named_ticks
from rtpace.report.page.series import BUCKETS
from rtpace.report.page.view import MIN_CURVE_EPISODES, RunView

Views = Sequence[RunView]

TREND_POINTS = 30
MAX_BARS = 24
_FROM_ZERO = {"rangemode": "tozero"}


def run_charts(views: Views) -> list[Chart]:
    units = [_units(views)] if any(view.has_units for view in views) else []
    if all(view.origin == "replay" for view in views):
        return units
    learning = [] if all(view.header.spec.goal for view in views) else [_learning(views)]  # set points sway returns
    return [*learning, _tce(views), _delays(views), _lag(views), *units, _lateness(views)]


def _each(views: Views, has: Callable[[RunView], object]) -> Iterator[tuple[RunView, str, Spec]]:
    """The runs that have something to show, each with its colour, and with its legend entry if it needs one."""
    for view, colour in zip(views, PALETTE, strict=False):
        if has(view):
            yield view, colour, {"legendgroup": colour} if len(views) > 1 else {}


def _name(views: Views, view: RunView, alone: str = "") -> str:
    return label(view.name, (one.name for one in views)) if len(views) > 1 else alone


def _over_steps(views: Views, y_axis: Spec) -> Spec:
    """A layout over the steps that are shown. In one run's, a band covers those that are no longer stored."""
    if all(view.origin == "replay" for view in views):
        return layout(axis("samples learned from", **_FROM_ZERO), y_axis)
    title = "steps of all plants" if any(len(view.trace.plants) > 1 for view in views) else "step"
    from_zero = {} if all(view.trace.start for view in views) else _FROM_ZERO
    return layout(axis(title, **from_zero), y_axis, **covering(views[0].trace.holes if len(views) == 1 else ()))


def _level(y: float, ends: tuple[float, float], name: str, colour: str, in_legend: bool) -> Spec:
    return line(np.array(ends), np.full(2, y), name, colour, 1.3, line={"dash": "dash"}, showlegend=in_legend)


def _learning(views: Views) -> Chart:
    by_episode = all(view.trace.returns.curve.count >= MIN_CURVE_EPISODES for view in views if view.trace.shown)
    what, data, references = "return" if by_episode else "reward", [], {}
    for view, colour, group in _each(views, lambda view: view.trace.shown):
        curve = view.trace.returns.curve if by_episode else view.trace.rewards
        (x, y), (middles, means) = curve.extremes(), curve.means(min(TREND_POINTS, max(1, curve.count // 3)))
        each = f"each {'episode' if by_episode else 'step'}" if curve.width == 1 else "lowest and highest"
        whose = " (another controller's)" if view.only_watched else ""
        data.append(dots(x + 1, y, each, faded(colour, 0.4), showlegend=not group, **group))
        data.append(line(middles + 1, means, _name(views, view, "mean") + whose, colour, 2.4, **group))
        if by_episode and view.reference_return is not None:
            references[f"{view.reference_return:.2g}"] = view.reference_return, colour
    ends = 0, max((trace["x"][-1] for trace in data), default=1)
    for place, (level, colour) in enumerate(references.values()):
        data.append(_level(level, ends, "reference policy", INK if len(references) == 1 else colour, place == 0))
    if by_episode and len(views) == 1 and (predicted := (views[0].outlook or {}).get("predicted_return")) is not None:
        data.append(_level(predicted, ends, "predicted for the learned policy", ORANGE, True))
    caption = f"The {what} in the plant's own units, while exploring too."
    if references:
        caption += " The reference policy is solved from the plant's model, and run from the same starts."
    x_axis = axis("episode" + ", of those shown" * any(view.trace.left_out for view in views), **_FROM_ZERO)
    axes = layout(x_axis, axis("return of an episode")) if by_episode else _over_steps(views, axis("reward of a step"))
    return Chart("learning", "Learning curve", caption if data else "There is no step yet.", data, axes)


def _positions(view: RunView) -> Ints:
    return np.unique(np.linspace(view.trace.start, view.trace.end, BUCKETS // 2 + 1).astype(np.int64))


def _tce(views: Views) -> Chart:
    data = []
    for view, colour, group in _each(views, lambda view: view.tce_reference):
        x = _positions(view)
        on_delay = view.trace.tce_on_delay_steps.sums_before(x)
        on_other = view.trace.tce_on_other_steps.sums_before(x)
        if group:
            dotted = {"line": {"dash": "dot"}, "showlegend": False}
            data.append(line(x, on_delay + on_other, _name(views, view), colour, **group))
            data.append(line(x, on_delay, f"{_name(views, view)}, on delay steps", colour, 1.3, **dotted, **group))
        else:
            data.append(line(x, on_delay + on_other, "total", INK, 2.2))
            data.append(line(x, on_delay, "on delay steps", ORANGE, fill="tozeroy", fillcolor=faded(ORANGE, 0.15)))
            data.append(line(x, on_other, "on other steps", BLUE))
    if not data:
        return _delay_steps(views)
    caption = "How far from the reference the controller was, summed over its steps. It flattens when learning is done."
    caption += " Dotted lines are the part on delay steps." if len(views) > 1 else ""
    if any(view.tce_reference == "planner" for view in views):
        caption += " Estimated from a sample of steps."
    caption += " It sums only the steps that are shown." * any(view.trace.left_out for view in views)
    return Chart("tce", "Total cost of exploration", caption, data, _over_steps(views, axis("cumulative TCE")))


def _delay_steps(views: Views) -> Chart:
    data = []
    for view, colour, group in _each(views, lambda view: view.trace.delay_steps.count):
        x = _positions(view)
        data.append(line(x, view.trace.delay_steps.sums_before(x), _name(views, view, "delay steps"), colour, **group))
    caption = "They stand in for TCE, which is not scored. A run scores it at its end, and `rtpace score` at any time."
    axes = _over_steps(views, axis("cumulative delay steps", **_FROM_ZERO))
    return Chart("tce", "Delay steps", caption if data else _why_no_learner(views), data, axes)


def _why_no_learner(views: Views) -> str:
    if all(view.origin == "controller" for view in views):
        return "This is in the learner's journal, not in a controller's."
    return "The learner has made no update yet."


def _bar_edges(highest: int) -> Ints:
    """One bar for each delay, or else bars that double in width, so that a long tail does not squeeze the rest."""
    if highest < MAX_BARS:
        return np.arange(max(highest + 3, 7))
    return np.append([0, 1], 2 ** np.arange((highest - 1).bit_length() + 1) + 1)


def _delays(views: Views) -> Chart:
    edges = _bar_edges(max(view.trace.delays.highest for view in views))
    names = [f"{low:,}" if high == low + 1 else f"{low:,}–{high - 1:,}" for low, high in pairwise(edges.tolist())]
    data = []
    for view, colour, group in _each(views, lambda view: len(view.trace.delays.values)):
        delays = view.trace.delays
        counts = np.histogram(delays.values, edges, weights=delays.counts)[0]
        bars = {"type": "bar", "y": listed(100 * counts / counts.sum()), "marker": {"color": colour}}
        hover = {"customdata": listed(counts), "hovertemplate": "%{customdata:,} samples, %{y:.3g}%<extra></extra>"}
        data.append({**bars, **hover, "name": _name(views, view, "samples"), **group})
    caption = "How many steps passed from a sample that called for an update until the plant acted on the result. "
    caption += "1 is an instant update."
    if any(view.origin == "broker" for view in views):
        caption += " From a broker, these are lower bounds."
    ticks = named_ticks(names) | {"range": [-0.5, len(names) - 0.5], "showgrid": False, "tickfont": {"size": 11}}
    ticks["tickangle"] = -30 if max(map(len, names)) > 5 else "auto"  # turned the other way, the last is cut off
    axes = layout(axis("delay D, in steps", **ticks), axis("updating samples", ticksuffix="%"), bargap=0.15)
    return Chart("delay", "Delay per sample", caption if data else _why_no_learner(views), data, axes)


def _lag(views: Views) -> Chart:
    data, highest = [], 0.0
    for view, colour, group in _each(views, lambda view: view.trace.lag.count):
        lag, highest = view.trace.lag, max(highest, view.trace.lag.highest)
        data.append(line(*lag.highs(), "highest", faded(colour, 0.4), 1, showlegend=not group, **group))
        data.append(line(*lag.means(4 * TREND_POINTS), _name(views, view, "mean"), colour, **group))
    caption = (
        "Updating samples that the policy in use did not yet include. If it keeps rising, the learner is too slow."
    )
    y_axis = axis("samples behind", **({"range": [-0.2, 4.2], "dtick": 1} if highest < 4 else _FROM_ZERO))
    axes = _over_steps(views, y_axis)
    return Chart("lag", "Learner lag", caption if data else _why_no_learner(views), data, axes)


def _units(views: Views) -> Chart:
    data = [
        line(*view.trace.units.extremes(), _name(views, view, "units"), colour, **group)
        for view, colour, group in _each(views, lambda view: view.has_units and view.trace.units.count)
    ]
    caption = "The state-actions that the learner keeps. The count levels off once it meets nothing new."
    axes = _over_steps(views, axis("units", **_FROM_ZERO))
    return Chart("units", "Units", caption if data else _why_no_learner(views), data, axes)


def _lateness(views: Views) -> Chart:
    data, periods_ms = [], set()
    for view, colour, group in _each(views, lambda view: view.rate_hz and view.trace.lateness_ns.count):
        lateness, period_ms = view.trace.lateness_ns, 1e3 / (view.rate_hz or 1)
        (x, late_ns), (middles, means_ns) = lateness.highs(), lateness.means(4 * TREND_POINTS)
        late_ms, means_ms = (values.clip(min=1e3) / 1e6 for values in (late_ns, means_ns))
        data.append(line(x, late_ms, "highest", faded(colour, 0.4), 1, showlegend=not group, **group))
        data.append(line(middles, means_ms, _name(views, view, "mean"), colour, **group))
        periods_ms.add(period_ms)
        at, missed = view.trace.missed.highs()
        if len(at := at[missed > 0]):
            marker = {"symbol": "line-ns", "line": {"width": 1, "color": colour if group else RED}}
            style = {"showlegend": not group, "hoverinfo": "x+name", "marker": marker, **group}
            data.append(dots(at, np.full(len(at), period_ms), "missed", RED, 7, **style))
    ends = min(view.trace.start for view in views), max(view.trace.end for view in views)
    data += [_level(ms, ends, "one period", GREY, place == 0) for place, ms in enumerate(sorted(periods_ms))]
    caption = "How long after its slot each action came. Marks on the dashed line show where ticks were missed."
    if not data:
        caption = "There is no tick yet." if any(view.rate_hz for view in views) else "Virtual time has no ticks."
    y_axis = axis("lateness in ms", type="log", dtick=1, exponentformat="none")
    return Chart("lateness", "Tick lateness", caption, data, _over_steps(views, y_axis))
