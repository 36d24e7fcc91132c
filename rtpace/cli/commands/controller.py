"""`rtpace controller`."""

import re
from pathlib import Path
from typing import Any

import click

from rtpace.cli.options import metrics_option, settings_options, state_option


def _indices(context: click.Context, option: click.Parameter, text: str | None) -> set[int]:
    indices: set[int] = set()
    for part in text.split(",") if text is not None else ():
        match = re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", part)
        if not (match and (span := range(int(match[1]), int(match[2] or match[1]) + 1))):
            raise click.BadParameter("write indices and ranges, such as 3 or 0-7,12")
        indices.update(span)
    return indices


@click.command()
@click.argument("plant")
@state_option
@click.option("--only", metavar="INDICES", callback=_indices, help="Control only these plants, such as 3 or 0-7,12.")
@settings_options("seed", "episodes", "steps", "rate", "plants", "broker", "algorithm", "shadow")
@metrics_option
def controller(plant: str, out: Path | None, only: set[int], metrics: str | None, settings: dict[str, Any]) -> None:
    """Control PLANT as a daemon, with the policy of `rtpace learner`.

    It runs until it is told to end. A budget counts only if it is on the command line.
    """
    from rtpace.config.setup import prepare_without_budgets
    from rtpace.host.background_log import background_log
    from rtpace.journal.resuming import as_begun_in
    from rtpace.runtime.daemon.controller import run_controller
    from rtpace.runtime.daemon.service import daemon_folder

    setup = prepare_without_budgets(plant, settings)
    folder = daemon_folder(setup, out, f"controller-{min(only)}" if only else "controller")
    with background_log():
        run_controller(as_begun_in(setup, folder), folder, only, metrics)
