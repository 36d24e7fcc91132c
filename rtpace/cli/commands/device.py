"""`rtpace device`."""

from typing import Any

import click

from rtpace.cli.options import settings_options


@click.command()
@click.argument("plant")
@click.option("--safe-action", metavar="NAME", help="Required: what the device does when no command is in force.")
@click.option("--topic", help="The prefix of its topics, as in the controller's mqtt.topic.")
@settings_options("broker", "rate", "plants", "seed")
def device(plant: str, safe_action: str | None, topic: str | None, settings: dict[str, Any]) -> None:
    """Simulate PLANT behind the device protocol, as hardware would be, until Ctrl-C.

    `rtpace init device` prints a configuration that controls the pendulum in this way.
    """
    from rtpace.config.setup import prepare
    from rtpace.core.text import printable
    from rtpace.device.protocol.wire import report_topic
    from rtpace.device.simulator import safe_action_index, simulate_devices
    from rtpace.transport.address import prefix_of

    setup = prepare(plant, settings | ({"mqtt.topic": topic} if topic else {}))
    safe_index = safe_action_index(setup, safe_action)
    name, station = setup.header.spec.name, setup.stations[0]
    where = report_topic(prefix_of(setup.config, name), station.index)
    click.echo(f"Simulating {printable(name)} at {station.rate_hz:g} Hz on {where}", err=True)
    simulate_devices(setup, safe_index)
