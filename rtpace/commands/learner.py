"""`rtpace learner`."""

from pathlib import Path
from typing import Any

import click

from rtpace.commands.options import metrics_option, settings_options, state_option


@click.command()
@click.argument("plant")
@state_option
@settings_options("seed", "rate", "plants", "broker", "algorithm", "prior", "explore-steps")
@metrics_option
def learner(plant: str, out: Path | None, metrics: str | None, settings: dict[str, Any]) -> None:
    """Learn PLANT as a daemon, from the steps of `rtpace controller`."""
    from rtpace.io.background_log import background_log
    from rtpace.run.daemon.learner import run_learner
    from rtpace.run.daemon.service import daemon_folder
    from rtpace.run.setup import as_begun_in, prepare

    setup = prepare(plant, settings)
    folder = daemon_folder(setup, out, "learner")
    with background_log():
        run_learner(as_begun_in(setup, folder), folder, metrics)
