"""What the commands that give an order have in common."""

from typing import TYPE_CHECKING, Any

import click

from rtpace.cli.options import settings_options
from rtpace.cli.output import print_result

if TYPE_CHECKING:
    from rtpace.runtime.operator.status import Order


def order_command(order: "Order", description: str) -> click.Command:
    @click.command(order, help=description)
    @click.argument("plant")
    @settings_options("broker")
    def command(plant: str, settings: dict[str, Any]) -> None:
        from rtpace.runtime.operator.orders import Operator
        from rtpace.runtime.operator.status_text import headline, suspensions

        for status in Operator(plant, settings).order(order):
            print_result("\n".join([headline(status), *suspensions(status)]))

    return command
