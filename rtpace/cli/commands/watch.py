"""`rtpace watch`."""

from typing import Any

import click

from rtpace.cli.options import settings_options
from rtpace.cli.output import print_result

listen_option = click.option(
    "--listen", metavar="[HOST:]PORT", help="Where to serve the live page. By default, a free port on loopback."
)


@click.command()
@click.argument("source", metavar="RUN|PLANT")
@listen_option
@settings_options("broker", "seed", "rate", "plants", "no-tce")
def watch(source: str, listen: str | None, settings: dict[str, Any]) -> None:
    """Serve a live, read-only page of a run folder, or of PLANT on its broker, and print its URL. Ends at Ctrl-C."""
    from rtpace.report.live.serving import watch

    watch(source, settings, listen, print_result)
