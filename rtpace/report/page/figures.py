"""The pieces that charts are made of, as the plain data that plotly.js draws."""

import html
import math
from typing import Any, NamedTuple

from numpy.typing import NDArray

Spec = dict[str, Any]

HEIGHT = 290
MAX_LABEL_CHARACTERS = 32

_AXIS = {
    "gridcolor": "#eceff3",
    "linecolor": "#c9d0d9",
    "zeroline": False,
    "showline": True,
    "automargin": True,
    "exponentformat": "power",
    "separatethousands": True,
    "minexponent": 6,
    "title": {"standoff": 8},
}
TEMPLATE = {
    "layout": {
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#49566a"},
        "margin": {"l": 58, "r": 14, "t": 28, "b": 42},
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
        "hoverlabel": {"namelength": -1},
        "xaxis": _AXIS,
        "yaxis": _AXIS,
    }
}


class Table(NamedTuple):
    title: str
    note: str
    heads: list[str]
    rows: list[list[str]]


class Chart(NamedTuple):
    id: str
    title: str
    caption: str
    data: list[Spec]
    """Without any, the caption says why."""
    layout: Spec
    wide: bool = False
    table: Table | None = None
    """It stands below the chart."""


def label(text: str, most: int = MAX_LABEL_CHARACTERS) -> str:
    """A user's text. Plotly would obey tags in it, such as links."""
    return html.escape(text if len(text) <= most else text[: most - 1] + "…", quote=False)


def listed(values: NDArray[Any]) -> list[Any]:
    """With no more digits than a chart needs, and None for a hole."""
    if values.ndim > 1:
        return [listed(row) for row in values]
    if values.dtype.kind != "f":
        return list(values.tolist())
    return [float(f"{value:.8g}") if math.isfinite(value) else None for value in values.tolist()]


def line(x: NDArray[Any], y: NDArray[Any], name: str, colour: str, width: float = 1.8, **more: Any) -> Spec:
    style = {"color": colour, "width": width, **more.pop("line", {})}
    return _scatter("lines" if len(x) > 1 else "markers", x, y, name, line=style, **more)


def dots(x: NDArray[Any], y: NDArray[Any], name: str, colour: str, size: float = 4, **more: Any) -> Spec:
    marker = {"color": colour, "size": size, **more.pop("marker", {})}
    return _scatter("markers", x, y, name, marker=marker, **more)


def _scatter(mode: str, x: NDArray[Any], y: NDArray[Any], name: str, **more: Any) -> Spec:
    return {"type": "scatter", "mode": mode, "x": listed(x), "y": listed(y), "name": name, **more}


def axis(title: str, **more: Any) -> Spec:
    return {"title": {"text": title}, **more}


def suffix(index: int) -> str:
    """Of an axis: the first has none, and the second 2."""
    return str(index + 1) if index else ""


def named_ticks(names: list[str]) -> Spec:
    return {"tickvals": list(range(len(names))), "ticktext": names}


def layout(x: Spec, y: Spec, **more: Any) -> Spec:
    return {"xaxis": x, "yaxis": y, "height": HEIGHT, **more}
