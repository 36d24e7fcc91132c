"""`rtpace status`."""

from typing import Any

import click

from rtpace.commands.options import json_option, settings_options
from rtpace.commands.output import print_result


@click.command()
@click.argument("plant")
@settings_options("broker")
@json_option
def status(plant: str, settings: dict[str, Any], as_json: bool) -> None:
    """Show how PLANT's controllers and learner are. Exits with 1 if none is heard."""
    from rtpace.run.daemon.operator import Operator
    from rtpace.run.daemon.wording import status_text

    statuses = Operator(plant, settings).statuses()
    print_result(f"[{', '.join(one.model_dump_json() for one in statuses)}]" if as_json else status_text(statuses))
