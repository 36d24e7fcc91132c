"""The `rtpace` command. Each subcommand parses its options, calls one driver and prints."""

import itertools
import pkgutil
import re
import sys
from importlib import import_module

import click

from rtpace.cli import commands
from rtpace.cli.output import with_prints_diverted
from rtpace.core.errors import InputError, RtpaceError


class _Subcommands(click.Group):
    """Imports them once click is running, so that an early Ctrl-C prints no traceback."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        for before, argument in itertools.pairwise(["", *args]):
            # Messages quote what they refuse, which here could be a password.
            if re.match(r"mqtts?://.*@", argument, re.IGNORECASE) and before != "--broker":
                raise InputError("a broker's URL goes after --broker")
        for module in pkgutil.iter_modules(commands.__path__):
            command = getattr(import_module(f"rtpace.cli.commands.{module.name}"), module.name, None)
            if isinstance(command, click.Command):
                self.add_command(with_prints_diverted(command))
        return super().parse_args(ctx, args)


@click.group(cls=_Subcommands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="rtpace")
def group() -> None:
    """A real-time controller that learns while it controls. Try `rtpace run hiv`."""


def main() -> None:
    try:
        group(prog_name="rtpace")
    except RtpaceError as error:
        click.echo(f"rtpace: {error}", err=True)
        sys.exit(error.exit_status)
    except MemoryError as error:
        click.echo(f"rtpace: out of memory. {error}", err=True)
        sys.exit(1)
