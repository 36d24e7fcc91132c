"""`rtpace status`."""

from typing import Any

import click

from rtpace.cli.options import json_option, settings_options
from rtpace.cli.output import print_result


@click.command()
@click.argument("plant")
@settings_options("broker")
@json_option
def status(plant: str, settings: dict[str, Any], as_json: bool) -> None:
    """Show how PLANT's controllers and learner are. Exits with 1 if none is heard."""
    from rtpace.runtime.operator.orders import Operator
    from rtpace.runtime.operator.status_text import status_text

    statuses = Operator(plant, settings).statuses()
    print_result(f"[{', '.join(one.model_dump_json() for one in statuses)}]" if as_json else status_text(statuses))
