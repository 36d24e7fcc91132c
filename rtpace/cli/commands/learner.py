"""`rtpace learner`."""

from pathlib import Path
from typing import Any

import click

from rtpace.cli.options import metrics_option, settings_options, state_option


@click.command()
@click.argument("plant")
@state_option
@settings_options("seed", "rate", "plants", "broker", "algorithm", "prior", "explore-steps")
@metrics_option
def learner(plant: str, out: Path | None, metrics: str | None, settings: dict[str, Any]) -> None:
    """Learn PLANT as a daemon, from the steps of `rtpace controller`."""
    from rtpace.config.setup import prepare
    from rtpace.host.background_log import background_log
    from rtpace.journal.resuming import as_begun_in
    from rtpace.runtime.daemon.learner import run_learner
    from rtpace.runtime.daemon.service import daemon_folder

    setup = prepare(plant, settings)
    folder = daemon_folder(setup, out, "learner")
    with background_log():
        run_learner(as_begun_in(setup, folder), folder, metrics)
