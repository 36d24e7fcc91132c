"""`rtpace init`."""

from pathlib import Path

import click

from rtpace.cli.output import print_result
from rtpace.config.documents import GYM_PREFIX, preset_text, write_starter


@click.command()
@click.argument("name", required=False)
def init(name: str | None) -> None:
    """Print the preset NAME, to copy and edit. For gym:ID, run a short pilot and print a starting configuration.

    With no NAME, write an example plant of your own, and its configuration, into this folder.
    """
    if name is None:
        code, configuration = write_starter(Path())
        print_result(f"Wrote {code} and {configuration}. Next: rtpace run {configuration}")
    elif name.startswith(GYM_PREFIX):
        from rtpace.runtime.pilot import starting_configuration

        text = starting_configuration(name)
        print_result(text, nl=False)
    else:
        print_result(preset_text(name), nl=False)
