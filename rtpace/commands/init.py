"""`rtpace init`."""

import contextlib
import sys
from pathlib import Path

import click

from rtpace.io.settings import GYM_PREFIX, preset_text, write_starter


@click.command()
@click.argument("name", required=False)
def init(name: str | None) -> None:
    """Print the preset NAME, to copy and edit. For gym:ID, run a short pilot and print a starting configuration.

    With no NAME, write an example plant of your own, and its configuration, into this folder.
    """
    if name is None:
        code, configuration = write_starter(Path())
        click.echo(f"Wrote {code} and {configuration}. Next: rtpace run {configuration}")
    elif name.startswith(GYM_PREFIX):
        from rtpace.run.pilot import starting_configuration

        with contextlib.redirect_stdout(sys.stderr):  # what an environment prints must not land in the file
            text = starting_configuration(name)
        click.echo(text, nl=False)
    else:
        click.echo(preset_text(name), nl=False)
