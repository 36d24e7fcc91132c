"""What `rtpace replay` says about a log, and about the policy that it gives."""

from pathlib import Path
from typing import Any

from rtpace.io.readers.block import NAMES_LISTED
from rtpace.run.progress import printable

Rows = list[tuple[str, str]]


def reading_text(account: dict[str, Any]) -> str:
    return table(_reading_rows(account))


def table(rows: Rows) -> str:
    return "\n".join(f"{label:<13}{printable(text)}" for label, text in rows)


def replay_rows(replay: dict[str, Any]) -> Rows:
    """Labels and sentences for the `replay` part of a summary, or for the result of a dry run."""
    rows = [row for account in replay["logs"] for row in _reading_rows(account)]
    if not (what_if := replay.get("what_if")):
        return rows
    if replay["journalled"] < (used := sum(account["used"] for account in replay["logs"])):
        rows.append(("Journal", f"{replay['journalled']:,} of the {used:,} steps: the others taught nothing new"))
    agreement = [f"the learned policy picks the logged action in {what_if['agreement']:.1%} of the logged states"]
    if what_if["agreement_while_learning"] is not None:
        agreement.append(f"while still learning, it would have in {what_if['agreement_while_learning']:.1%}")
    ignorance = [
        f"in {what_if['states_with_unknown_action']:.1%} of the logged states, some action was never tried nearby",
        *(
            f"{action['name']}: logged in {action['logged']:.1%}, picked in {action['picked']:.1%}, "
            f"unknown in {action['unknown']:.1%}"
            for action in sorted(what_if["actions"], key=lambda action: -action["unknown"])[:8]
        ),
        *(
            f"most of all where {region['observation']} is {region['from']:.4g} to {region['to']:.4g} "
            f"({region['unknown']:.0%} of states)"
            for region in what_if["least_known"]
        ),
    ]
    rows += _labelled("Agreement", agreement) + _labelled("Ignorance", ignorance)
    return [*rows, ("Return", "not known, since this policy has not acted: `rtpace evaluate` runs it on a model")]


def learner_rows(summary: dict[str, Any], folder: Path) -> Rows:
    learner = summary["learner"]
    rows = [("Learner", f"{summary['status']}: {summary['algorithm']}, {learner['units']:,} units")]
    if learner["refused_units"]:
        rows.append(("", f"learner.max_units was reached, and {learner['refused_units']:,} samples found no room"))
    return [*rows, ("Folder", str(folder))]


def _reading_rows(account: dict[str, Any]) -> Rows:
    columns = [ours if ours == theirs else f"{ours} = {theirs}" for ours, theirs in account["columns"].items()]
    way = f"; actions are {account['actions_are']}" if account["actions_are"] else ""
    plants = [f"{number} = {name}" for number, name in account["plants"].items()]
    return [
        ("Log", f"{account['name']} ({account['kind']})"),
        *[("Columns", ", ".join(columns) + way)] * bool(columns),
        *[("Ignored", ", ".join(account["ignored"]))] * bool(account["ignored"]),
        *[("Plants", ", ".join(plants[:NAMES_LISTED]) + " and more" * (len(plants) > NAMES_LISTED))] * bool(plants),
        ("Usable", f"{account['used']:,} steps, from {account['rows']:,} rows"),
        *_labelled("Dropped", [f"{count:,}: {reason}" for reason, count in account["dropped"].items()]),
        *_labelled("Skipped", account["bad_rows"]),
        *_labelled("Note", account["notes"]),
    ]


def _labelled(label: str, texts: list[str]) -> Rows:
    return [("" if place else label, text) for place, text in enumerate(texts)]
