"""Learning from logs, and working on the journal of a run."""

import json
from pathlib import Path
from typing import Any

import click

from rtpace.cli.loading import loading
from rtpace.cli.options import json_option, out_option, plant_option, range_options, run_argument, settings_options
from rtpace.cli.output import print_result
from rtpace.core.errors import InputError
from rtpace.host.text import counted, printable


@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option("--plant", metavar="PLANT", help="What the log is of. A run folder knows its own.")
@click.option("--reading", "readings", multiple=True, metavar="COLUMN", help="With no plant: one to hold. Repeatable.")
@click.option("--output", "outputs", multiple=True, metavar="COLUMN", help="With no plant: one to drive. Repeatable.")
@click.option("--column", "columns", multiple=True, metavar="OURS=THEIRS", help="Name a column or signal. Repeatable.")
@click.option("--skip-bad-rows", is_flag=True, help="Count bad rows and go on, rather than stop at the first.")
@click.option("--dry-run", is_flag=True, help="Say what is usable, and what is dropped and why. Write nothing.")
@click.option("--verify", is_flag=True, help="Check every snapshot and action of a run against its journal.")
@click.option("--speed", type=float, help="With --broker: a multiple of the recorded pace, or inf. [default: 1]")
@out_option
@settings_options("algorithm", "delay", "update-every", "rate", "seed", "plants", "broker")
@json_option
def replay(
    sources: tuple[str, ...],
    plant: str | None,
    readings: tuple[str, ...],
    outputs: tuple[str, ...],
    columns: tuple[str, ...],
    skip_bad_rows: bool,
    dry_run: bool,
    verify: bool,
    speed: float | None,
    out: Path | None,
    settings: dict[str, Any],
    as_json: bool,
) -> None:
    """Learn from logs or earlier runs. The new policy is compared with them.

    SOURCE is a run folder, a table as text, a workbook, a JSON Lines, Parquet or .npz file, a Minari data set, a
    capture from `mosquitto_sub -v`, or - for stdin. With --broker the samples go to a live learner instead.

    For the log of a loop, --reading and --output take the place of --plant. Give a column's name, or its number from
    1. It then says whether the log is enough to control from, and writes a starting file into the run folder.
    """
    if verify:
        others = plant, readings, outputs, columns, skip_bad_rows, dry_run, speed, out, settings, as_json
        if len(sources) > 1 or any(others):
            raise InputError("--verify checks one run as it was, and takes no other option")
        print_result(_verify(sources[0]))
        return

    with loading():
        from rtpace.cli.replay_text import answer_rows, learner_rows, replay_rows
        from rtpace.logs import samples
        from rtpace.logs.account_text import table
        from rtpace.logs.replay import described_setup, log_setup, replay_setup

    for column in columns:
        ours, equals, theirs = column.partition("=")
        if not equals:
            raise InputError(f"--column takes OURS=THEIRS, such as angle=theta, not {column!r}")
        settings[f"log.columns.{ours}"] = theirs
    if skip_bad_rows:
        settings["log.skip_bad_rows"] = True
    is_live = "run.broker" in settings
    if speed is not None and not is_live:
        raise InputError("--speed needs --broker: into a run folder, a replay goes as fast as it can")
    if is_live and (out or dry_run):
        raise InputError("--broker sends the samples to a live learner: leave out --out and --dry-run")
    if is_live and (readings or outputs):
        raise InputError("--broker needs the live learner's own --plant, and not --reading and --output")

    if is_live:
        from rtpace.logs import paced

        result = paced.send(log_setup(sources, plant, settings), sources, speed)
        print_result(json.dumps(result) if as_json else table(replay_rows(result)))
        return
    setup, starting = described_setup(sources, plant, readings, outputs, settings)
    if dry_run:
        result = samples.dry_run(setup, sources) | (
            {"starting_file": {"choices": starting.choices}} if starting else {}
        )
        rows = replay_rows(result)
    else:
        run = replay_setup(setup, sources, out, lambda text: click.echo(text, err=True), starting)
        result = run.summary
        rows = replay_rows(result["replay"], not starting)
        rows += answer_rows(result, run.folder, sources) if starting else learner_rows(result, run.folder)
    print_result(json.dumps(result) if as_json else table(rows))


def _verify(run: str) -> str:
    with loading():
        from rtpace.journal.verify import verify

    verified = verify(run)
    checked = f"{verified.actions:,} actions and {verified.snapshots:,} snapshots"
    verb, notes = "Checked" if verified.stored_snapshots else "Reproduced", []
    is_all = not (verified.unchecked_actions or verified.unchecked_snapshots or verified.from_checkpoints)
    if verified.from_checkpoints:
        notes.append(f"That began at {counted(verified.from_checkpoints, 'checkpoint')}, taken on trust")
    if verified.unchecked_actions or verified.unchecked_snapshots:
        foreign = "a part" if verified.retired_snapshots else "a checkpoint" if verified.foreign_checkpoints else None
        why = f"Another version of rtpace made {foreign}" if foreign else "What led to them is not there"
        rest = counted(verified.unchecked_actions, "action"), counted(verified.unchecked_snapshots, "snapshot")
        notes.append(f"{why}, so the other {' and '.join(rest)} cannot be checked")
    if verified.stored_snapshots:
        notes.append(
            f"The learner is not bit-exact, so {counted(verified.stored_snapshots, 'snapshot')} came from the "
            "journal with no planning. Each matches its digest, and gives the logged actions"
        )
    return ". ".join([f"{verb} {'all ' * is_all}{checked}", *notes])


@click.command()
@run_argument
@click.argument("file", type=Path)
@range_options
def export(run: Path, file: Path, since: str | None, until: str | None) -> None:
    """Write RUN's steps to FILE, one row each. FILE ends in .csv, .parquet, .npz or .mcap."""
    with loading():
        from rtpace.logs.export import export

    click.echo(f"Wrote {export(run, file, since=since, until=until):,} steps to {file}", err=True)


@click.command()
@run_argument
@plant_option
@click.option("--learned", is_flag=True, help="Score against the learned policy, and leave the plant's model aside.")
@json_option
def score(run: Path, plant: str | None, learned: bool, as_json: bool) -> None:
    """Write RUN's summary and TCE from its journal. Use it after a kill or --no-tce."""
    with loading():
        from rtpace.cli.run_text import summary_text
        from rtpace.journal.scoring import score_run

    summary = score_run(run, plant, {"tce.reference": "learned"} if learned else None)
    print_result(json.dumps(summary) if as_json else summary_text(summary, run))


@click.command()
@run_argument
@click.option("--out", required=True, type=Path, metavar="DIR", help="The new run folder.")
@click.option("--plant", metavar="PLANT", help="The run's plant. Needed only if no copy of its header is left.")
@json_option
def salvage(run: Path, out: Path, plant: str | None, as_json: bool) -> None:
    """Copy all that can be read of a damaged RUN into a sound one. Say what was lost. RUN is not changed."""
    with loading():
        from rtpace.journal.salvage import salvage

    salvaged = salvage(run, out, plant)
    lines = [*salvaged.account, f"The run is in {out}."]
    print_result(json.dumps(salvaged.summary) if as_json else "\n".join(map(printable, lines)))
