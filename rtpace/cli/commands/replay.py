"""`rtpace replay`."""

import json
from pathlib import Path
from typing import Any

import click

from rtpace.cli.options import json_option, out_option, settings_options
from rtpace.cli.output import print_result
from rtpace.core.errors import InputError


@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option("--plant", metavar="PLANT", help="What the log is of. A run folder knows its own.")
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
    columns: tuple[str, ...],
    skip_bad_rows: bool,
    dry_run: bool,
    verify: bool,
    speed: float | None,
    out: Path | None,
    settings: dict[str, Any],
    as_json: bool,
) -> None:
    """Learn from logs or earlier runs, and compare the new policy with them.

    SOURCE is a run folder, a CSV, TSV, JSON Lines, Parquet or .npz file, a Minari data set, a capture from
    `mosquitto_sub -v`, or - for stdin. With --broker the samples go to a live learner instead.
    """
    if verify:
        if len(sources) > 1 or any((plant, columns, skip_bad_rows, dry_run, speed, out, settings, as_json)):
            raise InputError("--verify checks one run as it was, and takes no other option")
        from rtpace.journal import verify_remains as driver

        verified = driver.verify(sources[0])
        checked = f"{verified.actions:,} actions and {verified.snapshots:,} snapshots"
        if verified.unchecked_actions or verified.unchecked_snapshots:
            rest = f"{verified.unchecked_actions:,} actions and {verified.unchecked_snapshots:,} snapshots"
            print_result(
                f"Reproduced the first {checked}. The run was salvaged, and the other {rest} cannot be checked"
            )
        else:
            print_result(f"Reproduced all {checked}")
        return

    from rtpace.cli import replay_text
    from rtpace.logs import paced
    from rtpace.logs import replay as learning
    from rtpace.logs.account_text import table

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

    rows = []
    if is_live:
        result = replayed = paced.send(learning.log_setup(sources, plant, settings), sources, speed)
    elif dry_run:
        result = replayed = learning.dry_run(learning.offline_setup(sources, plant, settings), sources)
    else:
        setup = learning.offline_setup(sources, plant, settings)
        run = learning.replay_setup(setup, sources, out, lambda text: click.echo(text, err=True))
        result, replayed, rows = run.summary, run.summary["replay"], replay_text.learner_rows(run.summary, run.folder)
    print_result(json.dumps(result) if as_json else table(replay_text.replay_rows(replayed) + rows))
