"""`rtpace score`."""

import json
from pathlib import Path

import click

from rtpace.commands.options import json_option, plant_option, run_argument


@click.command()
@run_argument
@plant_option
@json_option
def score(run: Path, plant: str | None, as_json: bool) -> None:
    """Write RUN's summary and TCE from its journal, after a kill or --no-tce."""
    from rtpace.run.scoring import score_run
    from rtpace.run.wording import summary_text

    summary = score_run(run, plant)
    click.echo(json.dumps(summary) if as_json else summary_text(summary, run))
