"""The `rtpace` command. Each subcommand parses its options, calls one driver and prints."""

import sys

import click

from rtpace.commands import init, recorded, run
from rtpace.core.errors import RtpaceError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="rtpace")
def rtpace() -> None:
    """A real-time controller that learns while it controls. Try `rtpace run hiv`."""


for _command in (
    run.run,
    init.init,
    recorded.evaluate,
    recorded.export,
    recorded.replay,
    recorded.score,
):
    rtpace.add_command(_command)


def main() -> None:
    try:
        rtpace()
    except RtpaceError as error:
        click.echo(f"rtpace: {error}", err=True)
        sys.exit(error.exit_status)
    except MemoryError as error:
        click.echo(f"rtpace: out of memory. {error}", err=True)
        sys.exit(1)
