"""`rtpace run`."""

import json
from pathlib import Path
from typing import Any

import click

from rtpace.commands.options import RUN_OPTIONS, json_option, out_option, settings_options


@click.command()
@click.argument("plant")
@out_option
@settings_options(*RUN_OPTIONS)
@json_option
def run(plant: str, out: Path | None, settings: dict[str, Any], as_json: bool) -> None:
    """Control PLANT and learn, until the budget ends or Ctrl-C.

    PLANT is hiv, pendulum, chain or a TOML file.
    """
    from rtpace.run.main_job import run_setup
    from rtpace.run.setup import prepare
    from rtpace.run.view import progress_display
    from rtpace.run.wording import plan_text, summary_text

    setup = prepare(plant, settings)
    click.echo(plan_text(setup), err=True)
    with progress_display() as show:
        result = run_setup(setup, out, show)
    click.echo(json.dumps(result.summary) if as_json else summary_text(result.summary, result.folder))
