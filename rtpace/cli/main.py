"""The `rtpace` command. Each subcommand parses its options, calls one driver and prints."""

import itertools
import re
import sys
from importlib import import_module

import click

from rtpace.cli.output import with_prints_diverted
from rtpace.core.errors import InputError, RtpaceError

# The headings of --help, each with its modules in `commands`.
_JOBS = {
    "Try it": ["runs"],
    "Your learned policy": ["policies"],
    "Your rig": ["rig"],
    "Your logs": ["logs"],
    "Research": ["study", "bounds"],
}


def _commands_for(job: str) -> list[click.Command]:
    modules = (import_module(f"rtpace.cli.commands.{name}") for name in _JOBS[job])
    return [one for module in modules for one in vars(module).values() if isinstance(one, click.Command)]


class _Subcommands(click.Group):
    """Imports them once click is running, so that an early Ctrl-C prints no traceback."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        for before, argument in itertools.pairwise(["", *args]):
            # Messages quote what they refuse, which here could be a password.
            if re.match(r"(mqtt|ws)s?://.*@", argument, re.IGNORECASE) and before != "--broker":
                raise InputError("a broker's URL goes after --broker")
        for job in _JOBS:
            for command in _commands_for(job):
                self.add_command(with_prints_diverted(command))
        return super().parse_args(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Shows each command's first sentence whole. Click itself would cut a long one off."""
        for job in _JOBS:
            with formatter.section(job):
                formatter.write_dl([(f"{one.name:<10}", one.get_short_help_str(1000)) for one in _commands_for(job)])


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
