"""A study's table, as one picture."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rtpace.study.table import Row, Table, arm_label, value_label

DPI = 80
PANEL_INCHES = (4.4, 3.3)
MAX_LEGEND_ENTRIES = 12

_AXIS_LABELS = {
    "run.delay": "delay in steps (fixed latency)",
    "run.update_every": "steps between updates (batch)",
    "run.rate_hz": "tick rate in Hz",
    "run.plants": "plants",
    "learner.algorithm": "algorithm",
}
_SPLIT = (
    ("delay_bound", "theorem's bound", ":", "^"),
    ("tce_on_delay_steps", "on delay steps", "-", "o"),
    ("tce_on_other_steps", "on other steps", "--", "s"),
)


def draw_study(table: Table) -> bytes:
    """A PNG. The first varied setting runs along x, and each combination of the others is a series."""
    sweep = _Sweep(table)
    against = f"against {sweep.ticks[0]}, paired by seed"
    panels = [
        ("tce", f"TCE ({table['reference']} reference)"),
        ("tce_on_delay_steps", "The paper's split"),
        ("tce_increase", f"{'Causal cost' if sweep.of_delay else 'Added TCE'}\n{against}"),
        ("mean_return", "Mean return per episode"),
        ("return_shortfall", f"Shortfall in return per episode\n{against}"),
        ("steps_to_target", f"Steps per plant to a return of {table['target_return'] or 0:g}"),
    ]
    if table["target_return"] is not None and table["reference"] is not None:
        del panels[3]  # the learning curves show it too
    panels = [(name, title) for name, title in panels if any(row.get(name) is not None for row in table["arms"])]
    has_curves = any(len(curve["episode"]) > 1 for curve in table["curves"])
    count = len(panels) + has_curves
    columns = 2 if count == 4 else min(count, 3)
    rows = -(-count // columns)
    figure = Figure((PANEL_INCHES[0] * columns, PANEL_INCHES[1] * rows + 0.3), DPI, layout="constrained")
    seeds = len(table["seeds"])
    basis = f"means over {seeds} seeds, with {table['confidence']:.0%} intervals" if seeds > 1 else "one seed"
    figure.suptitle(_literal(f"{table['plant']}: {basis}"))
    for place, (name, title) in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, place)
        if name == "tce_on_delay_steps":
            sweep.draw_split(axes)
        else:
            sweep.draw(axes, name, with_legend=place == 1)
        axes.set_title(_literal(title), fontsize=11)
    if has_curves:
        sweep.draw_curves(figure.add_subplot(rows, columns, count))
    picture = io.BytesIO()
    figure.savefig(picture, format="png", metadata={"Software": "rtpace"})
    return picture.getvalue()


def draw_band(axes: Axes, curve: Row, name: str, **style: Any) -> None:
    """A learning curve, with its interval."""
    (line,) = axes.plot(curve["episode"], curve[name], linewidth=1.2, **style)
    if curve[f"{name}_low"] is not None:
        low, high = curve[f"{name}_low"], curve[f"{name}_high"]
        axes.fill_between(curve["episode"], low, high, color=line.get_color(), alpha=0.15, linewidth=0)


class _Sweep:
    def __init__(self, table: Table) -> None:
        self._table = table
        path, *others = table["varied"] or [""]
        self.of_delay = path in ("run.delay", "run.update_every")
        self._x_label = _AXIS_LABELS.get(path, path)
        self._series: dict[str, list[Row]] = {}
        for row in table["arms"]:
            self._series.setdefault(_short_label(row, others), []).append(row)
        values = [row.get(path, "the one arm") for row in next(iter(self._series.values()))]
        self.ticks = [value_label(value) for value in values]
        self._ordered = all(type(value) in (int, float) for value in values)

    def draw(self, axes: Axes, name: str, with_legend: bool) -> None:
        for index, label in enumerate(self._series):
            self._points(axes, index, name, "-", "o", label)
        if name in ("tce_increase", "return_shortfall"):
            axes.axhline(0, color="grey", linewidth=0.8, zorder=0)
        self._finish(axes)
        if with_legend and len(self._series) > 1:
            _legend(axes)

    def draw_split(self, axes: Axes) -> None:
        """On a log scale, since the bound is orders above the rest. A part that is 0 has no point."""
        for name, label, style, marker in _SPLIT:
            if any(row[name] is not None for row in self._table["arms"]):
                for index in range(len(self._series)):
                    self._points(axes, index, name, style, marker, "" if index else label)
        values = [row[name] or 0 for row in self._table["arms"] for name, *_ in _SPLIT]
        if min(values) >= 0 and max(values) > 0:
            for line in axes.get_lines():  # clipping lets an interval run off the bottom, but must not move a 0 there
                heights = np.array(line.get_ydata(), float)
                line.set_ydata(np.where(heights > 0, heights, np.nan))
            axes.set_yscale("log", nonpositive="clip")
        elif min(values) < 0:  # a learned reference gives signed costs
            axes.set_yscale("symlog", linthresh=10 ** np.ceil(np.log10(-min(values))))
        self._finish(axes)
        _legend(axes)

    def draw_curves(self, axes: Axes) -> None:
        arms, count = self._table["arms"], len(self._series)
        for index, (row, curve) in enumerate(zip(arms, self._table["curves"], strict=True)):
            place, series = divmod(index, count)
            colour = colormaps["viridis"](0.9 * place / max(len(self.ticks) - 1, 1)) if self._ordered else f"C{place}"
            label = _literal(_short_label(row, self._table["varied"]))
            draw_band(axes, curve, "returns", color=colour, linestyle=("-", "--", ":", "-.")[series % 4], label=label)
        axes.set(xlabel="episode of each plant")
        axes.set_title("Return", fontsize=11)
        axes.grid(alpha=0.25)
        if len(arms) > 1:
            _legend(axes)

    def _points(self, axes: Axes, series: int, name: str, line: str, marker: str, label: str) -> None:
        rows = list(self._series.values())[series]
        mean, high = (np.array([row[key] for row in rows], float) for key in (name, f"{name}_high"))
        shift = 0.25 * (series - (len(self._series) - 1) / 2) / len(self._series)
        axes.errorbar(
            np.arange(len(rows)) + shift,
            mean,
            np.nan_to_num(high - mean),
            color=f"C{series}",
            linestyle=line if self._ordered else "",
            marker=marker,
            markersize=5,
            capsize=3,
            label=_literal(label),
        )

    def _finish(self, axes: Axes) -> None:
        slanted: dict[str, Any] = {"rotation": 25, "ha": "right"} if sum(map(len, self.ticks)) > 36 else {}
        axes.set_xticks(range(len(self.ticks)), [_literal(tick[:30]) for tick in self.ticks], **slanted)
        axes.set(xlabel=_literal(self._x_label), xlim=(-0.5, len(self.ticks) - 0.5))
        axes.grid(alpha=0.25)


def _short_label(row: Row, paths: Sequence[str]) -> str:
    names = [path.rpartition(".")[2] for path in paths]
    distinct = names if len(set(names)) == len(names) else paths
    return arm_label({name: row[path] for name, path in zip(distinct, paths, strict=True)})


def _legend(axes: Axes) -> None:
    if len(axes.get_legend_handles_labels()[1]) <= MAX_LEGEND_ENTRIES:
        axes.legend(fontsize=8).set_in_layout(False)


def _literal(text: str) -> str:
    """Matplotlib would read what is between two dollar signs as a formula."""
    return text.replace("$", r"\$")
