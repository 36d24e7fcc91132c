"""`rtpace score`."""

import contextlib
import json
import sys
from pathlib import Path

import click

from rtpace.commands.options import json_option, plant_option, run_argument


@click.command()
@run_argument
@plant_option
@click.option("--learned", is_flag=True, help="Score against the learned policy, and leave the plant's model aside.")
@json_option
def score(run: Path, plant: str | None, learned: bool, as_json: bool) -> None:
    """Write RUN's summary and TCE from its journal, after a kill or --no-tce."""
    from rtpace.run.scoring import score_run
    from rtpace.run.wording import summary_text

    with contextlib.redirect_stdout(sys.stderr):  # what a plant prints is no part of the result
        summary = score_run(run, plant, {"tce.reference": "learned"} if learned else None)
    click.echo(json.dumps(summary) if as_json else summary_text(summary, run))
