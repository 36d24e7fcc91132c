"""The pieces that charts are made of, as the plain data that plotly.js draws."""

import html
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from numpy.typing import NDArray

from rtpace.report.page.colours import GRID, LINE, PAPER, TEXT

Spec = dict[str, Any]

HEIGHT = 290
MAX_LABEL_CHARACTERS = 32

_AXIS = {
    "gridcolor": GRID,
    "linecolor": LINE,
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
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": TEXT},
        "paper_bgcolor": PAPER,
        "plot_bgcolor": PAPER,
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


def label(text: str, among: Iterable[str], most: int = MAX_LABEL_CHARACTERS) -> str:
    """A user's text. Plotly would obey tags in it, such as links."""
    return html.escape(shortened(text, among, most), quote=False)


def shortened(text: str, among: Iterable[str], most: int) -> str:
    """It keeps the place where it differs from the likest of the others. If even that is not enough, it is numbered."""
    if len(text) <= most:
        return text
    texts = sorted({text, *among})

    def cut(place: int) -> str:
        own, neighbours = texts[place], texts[max(place - 1, 0) : place] + texts[place + 1 : place + 2]
        shared = max((_shared_characters(own, other) for other in neighbours), default=0)
        if shared >= most - 1 and len(own) > most:
            head = most // 3
            own = f"{own[:head]}…{own[min(shared - head, len(own) - (most - head - 1)) :]}"
        return own if len(own) <= most else own[: most - 1] + "…"

    cuts, place = [cut(place) for place in range(len(texts))], texts.index(text)
    return cuts[place] if cuts.count(cuts[place]) == 1 else f"{cuts[place]} #{place + 1}"


def _shared_characters(one: str, other: str) -> int:
    return next((place for place, letter in enumerate(one) if letter != other[place : place + 1]), len(one))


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


def covering(holes: Iterable[tuple[float, float]]) -> Spec:
    """For a layout: bands over the parts of its x axis whose steps are no longer stored."""
    band = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "fillcolor": GRID, "line": {"width": 0}}
    words = {"text": "not stored", "textangle": -90, "font": {"size": 11, "color": TEXT}}
    shapes = [band | {"x0": start, "x1": end, "label": words} for start, end in holes]
    return {"shapes": shapes} if shapes else {}


def layout(x: Spec, y: Spec, **more: Any) -> Spec:
    return {"xaxis": x, "yaxis": y, "height": HEIGHT, **more}
