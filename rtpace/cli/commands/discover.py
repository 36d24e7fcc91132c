"""Finding off-the-shelf devices."""

import math
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rtpace.cli.loading import loading
from rtpace.cli.options import settings_options
from rtpace.cli.output import print_result
from rtpace.core.errors import InputError, RtpaceError
from rtpace.host.text import counted, printable

if TYPE_CHECKING:
    from rtpace.device.discovery.descriptions import Found


@click.command()
@click.option("--sensor", metavar="NAME", help="The reading to hold, from the list.")
@click.option("--output", metavar="NAME", help="The output to hold it with, from the list.")
@click.option("--to", type=float, help="The set point. For a thermometer, 20 °C by default.")
@click.option("--limit", type=float, help="The reading at which the output goes off. By default 26 °C.")
@click.option("--protected-by", metavar="TEXT", help="What turns off an output that has no timer.")
@click.option("--out", type=Path, default="home.toml", metavar="FILE", help="By default home.toml. Never replaced.")
@click.option("--seconds", type=click.FloatRange(0.1, 3600), default=3, help="How long to listen. By default 3.")
@settings_options("broker")
def discover(
    sensor: str | None,
    output: str | None,
    to: float | None,
    limit: float | None,
    protected_by: str | None,
    out: Path,
    seconds: float,
    settings: dict[str, Any],
) -> None:
    """List the sensors and outputs on a broker, and write a starting file.

    It hears Home Assistant's and Tasmota's discovery messages, and publishes nothing.
    """
    with loading():
        from rtpace.config.schema.loading import make_config
        from rtpace.device.discovery.descriptions import found_in
        from rtpace.device.discovery.listening import listen
        from rtpace.device.discovery.starting_file import chosen, starting_text, write_starting_file
        from rtpace.transport.address import broker_of
        from rtpace.transport.mqtt import PASSWORD_VARIABLE

    goal = None if to is None or limit is None else (to, limit)
    if (to, limit) != (None, None) and not (goal and 0 < abs(goal[0] - goal[1]) < math.inf):
        raise InputError("give both --to and --limit, as two different numbers")
    if math.isnan(seconds):
        raise InputError("--seconds must be a number")
    if others := [name for name in settings if name != "run.broker" and not name.startswith("mqtt.")]:
        raise InputError(f"only mqtt settings count here, so put {others[0]!r:.80} into the file afterwards")
    config = make_config({"plant": {"class": "rtpace.sim.room:Room"}}, settings)  # any plant will do
    broker = broker_of(config, out.parent)
    click.echo(f"Listening at {broker.public_url} for {seconds:g} s", err=True)
    heard = listen(broker, seconds)
    if heard.left_out:
        click.echo(f"Left out {counted(heard.left_out, 'message')}, as too large or too many", err=True)
    if not (found := found_in(heard.messages)):
        raise RtpaceError(
            f"no sensor or output is described at {broker.public_url}. Turn on Home Assistant discovery in Zigbee2MQTT"
            " or ESPHome, and let this user read homeassistant/# and tasmota/discovery/#"
        )
    width = max(len(one.name) for one in found)
    for one in sorted(found, key=lambda one: one.role, reverse=True):
        print_result(printable(f"{one.role}  {one.name:<{width}}  {_details(one)}"))
    reading, driven = chosen(found, "sensor", sensor), chosen(found, "output", output)
    if not (reading and driven):
        options = [option for option, one in (("--sensor NAME", reading), ("--output NAME", driven)) if not one]
        click.echo(f"To write a starting file, pick from the list with {' and '.join(options)}", err=True)
        return
    link = {"broker": broker.public_url, "mqtt": config.mqtt.model_dump(exclude_defaults=True)}
    write_starting_file(out, text := starting_text(reading, driven, goal, protected_by, link))
    print_result(f"\nWrote {out}, to hold {reading.name} with {driven.name}:\n\n{text}")
    if broker.password and not config.mqtt.password_file:
        print_result(f"The password is not in it: put that in {PASSWORD_VARIABLE}.")
    print_result(
        f"See that the output, the set point and the limit are right. Next: rtpace check {shlex.quote(str(out))}"
    )


def _details(found: "Found") -> str:
    if found.problem:
        return f"not usable: {found.problem}"
    settings = found.settings
    if found.role == "output":
        kind = "output from {} to {}".format(*settings["range"]) if "range" in settings else "switch"
        return f"{settings['kind']} {kind} at {settings['topic']}"
    parts = settings.get("field"), found.unit and f"in {found.unit}", f"on {settings['topic']}"
    return " ".join(filter(None, parts))
