"""`rtpace score`."""

import json
from pathlib import Path

import click

from rtpace.cli.options import json_option, plant_option, run_argument
from rtpace.cli.output import print_result


@click.command()
@run_argument
@plant_option
@click.option("--learned", is_flag=True, help="Score against the learned policy, and leave the plant's model aside.")
@json_option
def score(run: Path, plant: str | None, learned: bool, as_json: bool) -> None:
    """Write RUN's summary and TCE from its journal, after a kill or --no-tce."""
    from rtpace.cli.run_text import summary_text
    from rtpace.journal.scoring import score_run

    summary = score_run(run, plant, {"tce.reference": "learned"} if learned else None)
    print_result(json.dumps(summary) if as_json else summary_text(summary, run))
