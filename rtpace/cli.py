"""The `rtpace` command. Each subcommand parses its options, calls one driver and prints."""

import pkgutil
import sys
from importlib import import_module

import click

from rtpace import commands
from rtpace.core.errors import RtpaceError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="rtpace")
def group() -> None:
    """A real-time controller that learns while it controls. Try `rtpace run hiv`."""


for _found in pkgutil.iter_modules(commands.__path__):
    _command = getattr(import_module(f"rtpace.commands.{_found.name}"), _found.name, None)
    if isinstance(_command, click.Command):
        group.add_command(_command)


def main() -> None:
    try:
        group(prog_name="rtpace")
    except RtpaceError as error:
        click.echo(f"rtpace: {error}", err=True)
        sys.exit(error.exit_status)
    except MemoryError as error:
        click.echo(f"rtpace: out of memory. {error}", err=True)
        sys.exit(1)
