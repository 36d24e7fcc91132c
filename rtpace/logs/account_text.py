"""What became of a log's rows, in words."""

from collections.abc import Iterable
from typing import Any

from rtpace.host.text import printable
from rtpace.logs.tables.block import NAMES_LISTED

Rows = list[tuple[str, str]]


def reading_text(account: dict[str, Any]) -> str:
    return table(reading_rows(account))


def table(rows: Rows) -> str:
    return "\n".join(f"{label:<13}{printable(text)}" for label, text in rows)


def reading_rows(account: dict[str, Any]) -> Rows:
    columns = [ours if ours == theirs else f"{ours} = {theirs}" for ours, theirs in account["columns"].items()]
    way = f"; actions are {account['actions_are']}" if account["actions_are"] else ""
    plants = [f"{number} = {name}" for number, name in account["plants"].items()]
    more = " and more" if len(plants) > NAMES_LISTED else ""
    return [
        ("Log", f"{account['name']} ({account['kind']})"),
        *([("Columns", ", ".join(columns) + way)] if columns else []),
        *([("Ignored", ", ".join(account["ignored"]))] if account["ignored"] else []),
        *([("Plants", ", ".join(plants[:NAMES_LISTED]) + more)] if plants else []),
        ("Usable", f"{account['used']:,} steps, from {account['rows']:,} rows"),
        *labelled("Dropped", [f"{count:,}: {reason}" for reason, count in account["dropped"].items()]),
        *labelled("Skipped", account["bad_rows"]),
        *labelled("Note", account["notes"]),
    ]


def probing_text(is_enough: bool) -> str:
    """Whether it is needed. The learner's remarks say why."""
    if is_enough:
        return "not needed: this data is enough to start from"
    return "needed: this data is not enough, so a run that starts from it probes the plant first"


def readiness_text(readiness: dict[str, Any]) -> str:
    """The same, of a log whose model was checked."""
    if readiness.get("misleading"):
        return "needed: this data could mislead, so a run leaves it out and probes the plant first"
    if readiness["enough"] or readiness.get("probes", True):
        return probing_text(readiness["enough"])
    return "advised: the model has not passed its check, yet a run that starts from this data does not probe"


def held_out_texts(check: dict[str, Any]) -> list[str]:
    """What was done, and how it went for each reading."""
    ahead_s = check["ahead_steps"] * check["period_s"]
    return [
        f"a model of the first {check['fitted_steps']:,} steps foretold the next {check['steps']:,} from the outputs "
        f"alone, up to {check['ahead_steps']} steps ({ahead_s:.4g} s) ahead",
        *(
            f"{one['name']} was off by {one['error']:.3g} (RMS), against {one['naive_error']:.3g} for a guess that it "
            "stays where it is"
            for one in check["readings"]
        ),
    ]


def labelled(label: str, texts: Iterable[str]) -> Rows:
    return [("" if place else label, text) for place, text in enumerate(texts)]


def ignorance_text(what_if: dict[str, Any]) -> str:
    """What holds in the `states_with_unknown_action`."""
    if what_if.get("unknown_by_prediction"):
        return "it has no model that predicts the plant well"
    if what_if.get("unknown_by_state"):
        return "it has no data nearby (it does not count each action's own)"
    return f"{'its own' if what_if.get('agreeing_within') else 'some'} action was never tried nearby"
