"""The page, which is the same for a report and for a live view."""

import base64
import hashlib
import json
import re
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from itertools import groupby
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from plotly.offline import get_plotlyjs

from rtpace.report.page.answers import answers
from rtpace.report.page.colours import IN_THE_DARK, PALETTE
from rtpace.report.page.facts import comparison, facts
from rtpace.report.page.figures import TEMPLATE, Chart
from rtpace.report.page.goal_charts import goal_charts
from rtpace.report.page.plant_charts import plant_charts
from rtpace.report.page.run_charts import run_charts
from rtpace.report.page.view import RunView

FORMAT = 2
MAX_RUNS = len(PALETTE)

Content = dict[str, Any]


def _with_commands(text: str) -> Markup:
    """`rtpace …` in backticks is set as code."""
    return Markup(re.sub(r"`(rtpace [a-z -]+)`", r"<code>\1</code>", str(escape(text))))


_TEMPLATES = Environment(
    loader=PackageLoader("rtpace.report.page", "assets"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_TEMPLATES.filters["commands"] = _with_commands
_TEMPLATES.globals["in_the_dark"] = IN_THE_DARK


def rendered(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(**values)


def content(views: Sequence[RunView]) -> Content:
    """What a page shows: its opening as HTML, and its charts."""
    if len(views) == 1:
        sections = [("", goal_charts(views[0]) + run_charts(views) + plant_charts(views[0]))]
    else:
        sections = [("Side by side", run_charts(views))]
        for place, view in enumerate(views):
            own = [chart._replace(id=f"{chart.id}-{place}") for chart in goal_charts(view) + plant_charts(view)]
            own[:1] = [chart._replace(wide=True) for chart in own[:1]]  # so that the two maps stay side by side
            sections.append((view.name, own))
    title = " and ".join(dict.fromkeys(view.header.spec.name for view in views))
    runs = [
        {"view": view, "colour": colour, "facts": facts(view), "answers": answers(view)}
        for view, colour in zip(views, PALETTE, strict=False)
    ]
    overview = rendered("overview.html", title=title, runs=runs, table=comparison(views))
    shown = [_section(name, charts) for name, charts in sections if charts]
    return {"format": FORMAT, "title": title, "overview": overview, "sections": shown, "template": TEMPLATE}


def _section(title: str, charts: list[Chart]) -> dict[str, Any]:
    """Charts stand in pairs, so one that has no neighbour takes the whole row."""
    drawn: list[Chart] = []
    for wide, group in groupby((chart for chart in charts if chart.data), lambda chart: chart.wide):
        *others, last = group
        drawn += [*others, last._replace(wide=wide or len(others) % 2 == 0)]
    return {
        "title": title,
        "charts": [_with_html(chart) for chart in drawn],
        "absent": [f"{chart.title} is not drawn. {chart.caption}" for chart in charts if not chart.data],
    }


def _with_html(chart: Chart) -> dict[str, Any]:
    table = rendered("table.html", table=chart.table) if chart.table else ""
    return chart._asdict() | {"caption": str(_with_commands(chart.caption)), "table": table}


def content_json(shown: Content) -> str:
    """Safe inside a script element too."""
    return json.dumps(shown, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")


@cache
def _scripts(is_live: bool) -> list[str]:
    return [get_plotlyjs(), _asset("page.js"), *[_asset("live.js")] * is_live]


def _asset(name: str) -> str:
    return files("rtpace.report.page").joinpath("assets", name).read_text("utf-8")


def page(shown: Content | None) -> str:
    """Without content, it is the live page, which fetches its own. The browser is told to run and load nothing else."""
    digests = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in _scripts(not shown))
    scripts = " ".join(f"'sha256-{digest}'" for digest in digests)
    policy = f"default-src 'none'; script-src {scripts}; style-src 'unsafe-inline'; img-src data: blob:; "
    policy += "base-uri 'none'; form-action 'none'" + (
        "; connect-src 'self'; worker-src blob:" if shown is None else ""
    )
    return rendered(
        "page.html",
        policy=policy,
        style=Markup(_asset("page.css")),
        scripts=[Markup(script) for script in _scripts(not shown)],
        shown=shown,
        data=shown and Markup(content_json(shown)),
    )
