"""`rtpace export`."""

from pathlib import Path

import click

from rtpace.cli.options import run_argument


@click.command()
@run_argument
@click.argument("file", type=Path)
def export(run: Path, file: Path) -> None:
    """Write RUN's steps to FILE, one row each. FILE ends in .csv, .parquet, .npz or .mcap."""
    from rtpace.logs.export import export

    click.echo(f"Wrote {export(run, file):,} steps to {file}", err=True)
