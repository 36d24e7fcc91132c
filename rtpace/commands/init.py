"""`rtpace init`."""

from pathlib import Path

import click

from rtpace.io.settings import preset_text, write_starter


@click.command()
@click.argument("name", required=False)
def init(name: str | None) -> None:
    """Print the preset NAME, to copy and edit.

    With no NAME, write an example plant of your own, and its configuration, into this folder.
    """
    if name is not None:
        click.echo(preset_text(name), nl=False)
    else:
        code, configuration = write_starter(Path())
        click.echo(f"Wrote {code} and {configuration}. Next: rtpace run {configuration}")
