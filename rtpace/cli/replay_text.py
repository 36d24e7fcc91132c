"""What `rtpace replay` says about a log, and about the policy that it gives."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rtpace.cli.run_text import model_rows, refused_rows
from rtpace.logs.account_text import Rows, held_out_texts, ignorance_text, labelled, readiness_text, reading_rows


def replay_rows(replay: dict[str, Any], compares: bool = True) -> Rows:
    """Labels and sentences for the `replay` part of a summary, or for the result of a dry run."""
    rows = [row for account in replay["logs"] for row in reading_rows(account)]
    rows += labelled("Chosen", replay.get("starting_file", {}).get("choices", ()))
    if not (compares and (what_if := replay.get("what_if"))):
        return rows
    if replay["journalled"] < (used := sum(account["used"] for account in replay["logs"])):
        rows.append(("Journal", f"{replay['journalled']:,} of the {used:,} steps: the others taught nothing new"))
    logged = "the logged action"
    if within := what_if.get("agreeing_within"):
        logged += f", to {within:.0%} of its range,"
    agreement = [f"the learned policy picks {logged} in {what_if['agreement']:.1%} of the logged states"]
    if what_if["agreement_while_learning"] is not None:
        agreement.append(f"while still learning, it would have in {what_if['agreement_while_learning']:.1%}")
    ignorance = [
        f"in {what_if['states_with_unknown_action']:.1%} of the logged states, {ignorance_text(what_if)}",
        *(
            f"{action['name']}: logged in {action['logged']:.1%}, picked in {action['picked']:.1%}"
            + ("" if what_if.get("unknown_by_state") else f", unknown in {action['unknown']:.1%}")
            for action in sorted(what_if["actions"], key=lambda action: -action["unknown"])[:8]
            if not what_if.get("unknown_by_prediction")
        ),
        *(
            f"most of all where {region['observation']} is {region['from']:.4g} to {region['to']:.4g} "
            f"({region['unknown']:.0%} of states)"
            for region in what_if["least_known"]
        ),
    ]
    rows += labelled("Agreement", agreement) + labelled("Ignorance", ignorance)
    return [*rows, ("Return", "not known, since this policy has not acted: `rtpace evaluate` runs it on a model")]


def learner_rows(summary: dict[str, Any], folder: Path) -> Rows:
    learner = summary["learner"]
    state = f"{summary['status']}: {summary['algorithm']}"
    if not (outlook := summary["outlook"]):
        state += f", {learner['units']:,} units"
    elif outlook["predicted_return"] is not None:
        state += f", which predicts a return of {outlook['predicted_return']:.4g}"
        state += " and would explore further" if outlook["exploring"] else ""
    rows = [("Learner", state), *refused_rows(learner), *model_rows(summary)]
    if not (readiness := summary["replay"].get("readiness")):
        return [*rows, ("Folder", str(folder))]
    return [*rows, *_check_rows(readiness), ("Folder", str(folder)), ("Probing", readiness_text(readiness))]


def answer_rows(summary: dict[str, Any], folder: Path, sources: Sequence[str]) -> Rows:
    """For a log that came with no plant."""
    readiness, file = summary["replay"]["readiness"], str(folder / summary["replay"]["starting_file"]["name"])
    priors = [part for source in sources for part in ("--prior", source)] if readiness["enough"] else []
    steps = [
        f"{shlex.join(['rtpace', 'report', str(folder)])} draws the response and the check",
        f"fill in the rig and its limits in that file, then: {shlex.join(['rtpace', 'run', file, *priors])}",
    ]
    answer = "yes: this log is enough to control from, with no probing"
    if not readiness["enough"]:
        answer = "no: this log is not enough to control from. Log a few changes of each set point, or let a run probe"
    rows = [*model_rows(summary), *_check_rows(readiness), ("Folder", str(folder)), ("File", file)]
    return [*rows, *labelled("Next", steps), ("Answer", answer)]


def _check_rows(readiness: dict[str, Any]) -> Rows:
    check = readiness["held_out"]
    return labelled("Held out", held_out_texts(check) if check else ()) + labelled("Doubt", readiness["doubts"])
