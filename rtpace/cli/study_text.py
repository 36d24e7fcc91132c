"""What `rtpace study` prints: progress on stderr, and the result as a table."""

import contextlib
import time
from collections.abc import Iterator

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeRemainingColumn
from rich.table import Table

from rtpace.host.faults import LOG_INTERVAL_S
from rtpace.host.text import printable
from rtpace.study.driver import Study, StudyProgress
from rtpace.study.table import Row, is_of_delay, value_label

_DELAY_MODELS = {
    "latency": "virtual time with a fixed latency",
    "batch": "virtual time with batched updates",
    "measured": "real time",
}


@contextlib.contextmanager
def study_display() -> Iterator[StudyProgress]:
    """A bar on a terminal, and log lines elsewhere."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    bars = Progress(*columns, console=console, speed_estimate_period=3600, redirect_stdout=False)
    tasks: dict[str, TaskID] = {}
    logged_s = 0.0

    def show(what: str, done: int, total: int) -> None:
        nonlocal logged_s
        if is_new := what not in tasks:
            tasks[what] = bars.add_task(what, total=total, completed=done)
        bars.update(tasks[what], completed=done)
        if not console.is_interactive and (is_new or done == total or time.monotonic() - logged_s > LOG_INTERVAL_S):
            logged_s = time.monotonic()
            console.out(f"{done:,} of {total:,} {what} done", highlight=False)

    with bars if console.is_interactive else contextlib.nullcontext():
        yield show


def study_text(study: Study) -> str:
    table, arms = study.table, study.table["arms"]
    varied = table["varied"]
    of_goal = (name for row in arms for name in row if name.startswith(("error_of_", "travel_of_")))
    headings = {
        **{name: printable(name.replace("_", " ", 2)) for name in of_goal if any(f"{name}_low" in row for row in arms)},
        "tce": "TCE",
        "tce_on_delay_steps": "on delay steps",
        "tce_increase": "causal cost" if is_of_delay(table) else "added TCE",
        "mean_return": "mean return",
        "return_shortfall": "shortfall",
        "final_return": "final return",
        "settled_at_step": "settled at step",
        "predicted_return": "predicted return",
        "steps_to_target": "steps to target",
        "mean_delay": "mean D" if arms[0]["delay_model"] == "measured" else "",
    }
    if not varied:
        del headings["tce_increase"], headings["return_shortfall"]
    shown = [name for name, text in headings.items() if text and any(row.get(name) is not None for row in arms)]
    grid = Table(*varied, *(headings[name] for name in shown), box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in arms:
        grid.add_row(*(value_label(row[path]) for path in varied), *(_estimate(row, name) for name in shown))
    console = Console(width=1000, markup=False, emoji=False, color_system=None)
    with console.capture() as captured:
        console.print(grid)

    notes = [f"{table['plant']} in {_DELAY_MODELS[arms[0]['delay_model']]}."]
    if len(table["seeds"]) > 1:
        notes.append(f"Means over {len(table['seeds'])} seeds, ± half a {table['confidence']:.0%} interval.")
    else:
        notes.append("One seed gives no intervals.")
    if varied:
        notes.append(f"Differences are paired by seed, against {varied[0]}={value_label(arms[0][varied[0]])}.")
    if table["reference"] == "learned":
        notes.append("TCE is an estimate against the best policy found, the same one for all runs.")
    elif table["reference"]:
        notes.append(f"TCE is against the {table['reference']} reference.")
    if table["target_return"] is not None and any(row["steps_to_target"] is None for row in arms):
        notes.append("Steps to target are given only where every plant of every seed got there.")
    if any(row.get("exploring") for row in arms):
        notes.append("Some runs were still exploring at their end, so their arms have no step at which they settled.")
    lines = [line.rstrip() for line in captured.get().splitlines()]
    return "\n".join([*lines, "", *notes, f"Tables and study.html are in {study.folder}"])


def _estimate(row: Row, name: str) -> str:
    mean, high = row.get(name), row.get(f"{name}_high")
    if mean is None:
        return "-"
    return _number(mean, 4) if high is None or high == mean else f"{_number(mean, 4)} ± {_number(high - mean, 2)}"


def _number(value: float, digits: int) -> str:
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:,.10g}" if 1e-3 <= abs(rounded) < 1e7 else f"{value:.{digits}g}"
