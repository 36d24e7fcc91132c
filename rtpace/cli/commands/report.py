"""`rtpace report`."""

from pathlib import Path

import click

from rtpace.cli.output import print_result


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=Path)
@click.option("--out", type=Path, metavar="FILE", help="The .html file to write.")
def report(runs: tuple[Path, ...], out: Path | None) -> None:
    """Write RUN/report.html, one file that works offline, and print its path.

    Several runs are compared, in the first one's comparison.html.
    """
    from rtpace.report.folders import write_report

    print_result(write_report(runs, out))
