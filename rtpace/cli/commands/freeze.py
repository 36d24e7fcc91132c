"""`rtpace freeze`."""

from pathlib import Path

import click

from rtpace.cli.options import run_argument


@click.command()
@run_argument
@click.argument("file", type=Path)
@click.option("--nearby", type=float, metavar="RADII", help="Hand over when farther than this from the data.")
def freeze(run: Path, file: Path, nearby: float | None) -> None:
    """Save the policy that RUN learned as FILE.npz, or as C in FILE.c. RUN can also be a .npz policy."""
    from rtpace.core.text import printable
    from rtpace.policy.freeze import freeze, usage_notes

    policy = freeze(run, file, nearby=nearby)
    click.echo(f"Wrote a policy of {len(policy.actions):,} units to {file}", err=True)
    for note in usage_notes(policy.description):
        click.echo(printable(note), err=True)
