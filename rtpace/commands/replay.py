"""`rtpace replay`."""

from pathlib import Path

import click

from rtpace.commands.options import run_argument


@click.command()
@run_argument
@click.option("--verify", is_flag=True, required=True, help="Check every snapshot and action against the journal.")
def replay(run: Path, verify: bool) -> None:
    """Feed RUN's samples to a learner again."""
    from rtpace.run import verify as driver

    result = driver.verify(run)
    click.echo(f"Reproduced all {result.actions:,} actions and {result.snapshots:,} snapshots")
