"""A study's table, as a page of charts."""

import html
from collections.abc import Sequence

import numpy as np
from plotly.colors import sample_colorscale, sequential

from rtpace.report.page.colours import GREY, PALETTE
from rtpace.report.page.figures import TEMPLATE, Chart, Spec, axis, label, layout, line, listed, named_ticks
from rtpace.report.page.html import FORMAT, page
from rtpace.study.table import PAIRED, Row, Table, arm_label, is_of_delay, value_label

MAX_LEGEND_CHARACTERS = 80

_AXIS_LABELS = {
    "run.delay": "delay in steps (fixed latency)",
    "run.update_every": "steps between updates (batch)",
    "run.rate_hz": "tick rate in Hz",
    "run.plants": "plants",
    "learner.algorithm": "algorithm",
}
_SPLIT = (
    ("delay_bound", "theorem's bound", "dot", "triangle-up"),
    ("tce_on_delay_steps", "on delay steps", "solid", "circle"),
    ("tce_on_other_steps", "on other steps", "dash", "square"),
)
_DASHES = ("solid", "dash", "dot", "dashdot")


def study_page(table: Table) -> str:
    """The first varied setting runs along x, and each combination of the others is a series."""
    sweep = _Sweep(table)
    against = f"Against {_short_label(table, table['arms'][0], table['varied'][:1])}, paired by seed."
    target = f"Of each plant, until an episode returns {table['target_return'] or 0:g}."
    charts = [
        sweep.measure("tce", "Total cost of exploration", f"Against the {table['reference']} reference.", "TCE"),
        sweep.split(),
        sweep.measure("tce_increase", "Causal cost" if is_of_delay(table) else "Added TCE", against, "added TCE"),
        sweep.measure("return_shortfall", "Shortfall in return", against, "return per episode"),
        sweep.measure("mean_return", "Mean return", "Over the whole run.", "return per episode"),
        sweep.measure("steps_to_target", "Steps to target", target, "steps"),
        sweep.curves(),
    ]
    *drawn, last = (chart for chart in charts if chart.data and (table["varied"] or chart.id not in PAIRED))
    drawn.append(last._replace(wide=len(drawn) % 2 == 0))
    seeds = len(table["seeds"])
    basis = f"means over {seeds} seeds, with {table['confidence']:.0%} intervals" if seeds > 1 else "one seed"
    section = {"title": "", "charts": [chart._asdict() for chart in drawn], "absent": []}
    title = f"{table['plant']} study"
    overview = f"<h1>{html.escape(title)} <small>{basis}</small></h1>"
    return page({"format": FORMAT, "title": title, "overview": overview, "sections": [section], "template": TEMPLATE})


class _Sweep:
    def __init__(self, table: Table) -> None:
        self._table = table
        path, *others = table["varied"] or [""]
        self._series: dict[str, list[Row]] = {}
        for row in table["arms"]:
            self._series.setdefault(_short_label(table, row, others), []).append(row)
        values = [row.get(path, "the one arm") for row in next(iter(self._series.values()))]
        self._is_ordered = all(type(value) in (int, float) for value in values)
        ticks = named_ticks([label(value_label(value), map(value_label, values)) for value in values])
        self._x = axis(label(_AXIS_LABELS.get(path, path), ()), range=[-0.5, len(values) - 0.5], **ticks)

    def measure(self, name: str, title: str, caption: str, unit: str) -> Chart:
        y = axis(unit, zeroline=True, zerolinecolor=GREY)
        return Chart(name, title, caption, self._points(name), layout(self._x, y, showlegend=len(self._series) > 1))

    def split(self) -> Chart:
        """On a log scale, since the bound is orders above the rest. A learned reference's signed costs allow none."""
        values = [row[name] or 0 for row in self._table["arms"] for name, *_ in _SPLIT]
        is_log = min(values) >= 0 and max(values) > 0
        data = []
        for name, part, dash, symbol in _SPLIT:
            for place, points in enumerate(self._points(name, dash, symbol)):
                if is_log:
                    points["y"] = [height or None for height in points["y"]]
                elif name == "delay_bound":
                    points["visible"] = "legendonly"
                data.append(points | {"name": part, "legendgroup": part, "showlegend": place == 0})
        caption = "Where the cost fell." + (" A part that is 0 has no point." if is_log else "")
        y = axis("TCE", type="log", dtick=1) if is_log else axis("TCE", type="linear")
        return Chart("split", "The paper's split", caption, data, layout(self._x, y))

    def curves(self) -> Chart:
        shades = np.linspace(0, 0.9, len(self._x["tickvals"]))
        colours = sample_colorscale(sequential.Viridis, shades) if self._is_ordered else PALETTE
        bands, means = [], []
        for index, (row, curve) in enumerate(zip(self._table["arms"], self._table["curves"], strict=True)):
            if len(episodes := np.array(curve["episode"])) < 2:
                continue
            place, series = divmod(index, len(self._series))
            name, colour = _short_label(self._table, row, self._table["varied"]), colours[place % len(colours)]
            dash = {"dash": _DASHES[series % len(_DASHES)]}
            means.append(line(episodes, np.array(curve["returns"]), name, colour, 1.4, line=dash, legendgroup=name))
            if curve["returns_low"] is not None:
                x, y = np.append(episodes, episodes[::-1]), np.array(curve["returns_low"] + curve["returns_high"][::-1])
                style = {"fill": "toself", "fillcolor": colour, "opacity": 0.15, "hoverinfo": "skip"}
                bands.append(line(x, y, name, colour, 0, legendgroup=name, showlegend=False, **style))
        shape = layout(axis("episode of each plant"), axis("return"), showlegend=len(means) > 1)
        return Chart("curves", "Learning curves", "", bands + means, shape)

    def _points(self, name: str, dash: str = "solid", symbol: str = "circle") -> list[Spec]:
        """Each series' means with their intervals, or none if no arm has this measure."""
        if all(row.get(name) is None for row in self._table["arms"]):
            return []
        data, count = [], len(self._series)
        for place, (title, rows) in enumerate(self._series.items()):
            mean, high = (np.array([row[key] for row in rows], float) for key in (name, f"{name}_high"))
            x = np.arange(len(rows)) + 0.25 * (place - (count - 1) / 2) / count
            style = {
                "mode": "lines+markers" if self._is_ordered else "markers",
                "marker": {"symbol": symbol, "size": 7},
                "error_y": {"array": listed(high - mean), "thickness": 1.2, "width": 3},
                "hoverinfo": "y+name",
            }
            data.append(line(x, mean, title, PALETTE[place % len(PALETTE)], line={"dash": dash}) | style)
        return data


def _short_label(table: Table, row: Row, paths: Sequence[str]) -> str:
    names = [path.rpartition(".")[2] for path in paths]
    distinct = names if len(set(names)) == len(names) else paths

    def whole(arm: Row) -> str:
        return arm_label({name: arm[path] for name, path in zip(distinct, paths, strict=True)})

    return label(whole(row), map(whole, table["arms"]), MAX_LEGEND_CHARACTERS)
