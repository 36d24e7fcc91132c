"""A run's settings and totals in a few words, and the table that compares runs."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rtpace.host.text import counted
from rtpace.report.page.figures import shortened
from rtpace.report.page.numbers import NONE, duration, number, percent, with_error
from rtpace.report.page.view import RunView

MAX_SETTING_CHARACTERS = 80


class Comparison(NamedTuple):
    results: list[tuple[str, list[str]]]
    settings: list[tuple[str, list[str]]]
    """Those that differ."""
    warning: str


def facts(view: RunView) -> list[str]:
    header, trace, run = view.header, view.trace, view.header.config.run
    goal, episodes = header.spec.goal, trace.episodes
    if view.origin == "replay":
        totals = ["replayed from a log"]
    else:
        model = f"an update every {run.update_every:,} steps" if run.update_every else f"delay {run.delay or 0:,}"
        totals = [
            *([counted(len(trace.plants), "plant")] if len(trace.plants) > 1 else []),
            counted(trace.steps, "step"),
            *([] if goal and not episodes else [counted(episodes, "episode")]),
            *([f"{number(goal.period_s)} s a step"] if goal else []),
            f"{view.rate_hz:,g} Hz" if view.rate_hz else f"virtual time, {model}",
        ]
    return [*totals, header.config.learner.algorithm, f"γ = {header.gamma:g}", f"seed {header.seed}"]


def comparison(views: Sequence[RunView]) -> Comparison | None:
    if len(views) < 2:
        return None
    results = _rows([dict(_results(view)) for view in views])
    settings = _rows([dict(_settings(view.header.config.model_dump(mode="json"))) for view in views])
    differing = [
        (name, [shortened(value, values, MAX_SETTING_CHARACTERS) for value in values])
        for name, values in settings
        if len(set(values)) > 1
    ]
    yardsticks = {_yardstick(view) for view in views if view.tce_reference}
    warning = "These TCEs cannot be compared: the runs differ in their plant, discount, ε or reference."
    return Comparison(results, differing, warning if len(yardsticks) > 1 else "")


def _rows(columns: list[dict[str, str]]) -> list[tuple[str, list[str]]]:
    names = dict.fromkeys(name for column in sorted(columns, key=len, reverse=True) for name in column)
    return [(name, [column.get(name, NONE) for column in columns]) for name in names]


def _yardstick(view: RunView) -> str:
    config, own = view.header.config, view.name if view.tce_reference == "learned" else None
    plant = config.plant.factory, config.plant_parameters
    return repr((view.tce_reference, own, view.header.gamma, config.tce.epsilon, plant))


def _results(view: RunView) -> Iterator[tuple[str, str]]:
    trace = view.trace
    if trace.steps:
        yield "Steps", f"{trace.steps:,}"
    if trace.performance and trace.steps:
        figures = trace.performance.figures()
        yield from ((f"Mean error of {name}", number(one["mean_error"])) for name, one in figures["readings"].items())
        yield from ((f"Travel of {name}", number(travel)) for name, travel in figures["travel"].items())
    elif trace.episodes and not view.only_watched:
        first, last = trace.first_and_last_returns()
        yield "Mean return, first episodes", number(first.mean(), 4)
        yield "Mean return, last episodes", number(last.mean(), 4)
    if view.tce_reference:
        yield "TCE", with_error(sum(view.tce), view.tce_error)
        yield "TCE on delay steps", number(view.tce[0])
    if trace.delay_steps.count:
        yield "Delay steps", percent(trace.count("delay_steps") / trace.steps)
        yield "Delay per sample, median", f"{trace.delays.quantile(0.5):,}"
    if view.rate_hz and trace.steps:
        yield "Missed ticks", f"{view.missed_ticks:,}"
        yield "Lateness, 99th percentile", duration(trace.latenesses_ns.quantile(0.99))
    if outlook := view.outlook:
        yield "Settled at step", "still exploring" if outlook["exploring"] else f"{outlook['settled_at_step']:,}"
        for name, key in (("Predicted return", "predicted_return"), ("Mean return since settling", "measured_return")):
            if not trace.performance:
                yield name, NONE if outlook[key] is None else number(outlook[key], 4)
    elif view.origin != "controller" and view.has_units:
        yield "Units", f"{view.units:,}"


def _settings(tree: dict[str, Any], path: str = "") -> Iterator[tuple[str, str]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _settings(value, f"{path}{key}.")
        elif value is not None:
            yield path + key, str(value).lower() if isinstance(value, bool) else str(value)
