"""`rtpace salvage`."""

import json
from pathlib import Path

import click

from rtpace.cli.options import json_option, run_argument
from rtpace.cli.output import print_result


@click.command()
@run_argument
@click.option("--out", required=True, type=Path, metavar="DIR", help="The new run folder.")
@click.option("--plant", metavar="PLANT", help="The run's plant. Needed only if no copy of its header is left.")
@json_option
def salvage(run: Path, out: Path, plant: str | None, as_json: bool) -> None:
    """Copy all that can be read from a damaged RUN into a sound one, and say what was lost. RUN is not changed."""
    from rtpace.core.text import printable
    from rtpace.journal.salvage import salvage

    salvaged = salvage(run, out, plant)
    lines = [*salvaged.account, f"The run is in {out}."]
    print_result(json.dumps(salvaged.summary) if as_json else "\n".join(map(printable, lines)))
