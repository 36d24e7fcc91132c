"""The subcommands that read a run folder."""

import json
from pathlib import Path
from typing import Any

import click

from rtpace.commands.options import json_option, plant_option, settings_options

_run_argument = click.argument("run", type=Path)


@click.command()
@_run_argument
@click.option("--episodes", type=int, default=100, show_default=True, help="For each plant.")
@click.option("--seed", type=int, default=0, help="Seeds the plants' noise.")
@plant_option
@settings_options()
@json_option
def evaluate(run: Path, episodes: int, seed: int, plant: str | None, settings: dict[str, Any], as_json: bool) -> None:
    """Run the policy that RUN learned, without exploring or learning."""
    from rtpace.run.evaluate import evaluate

    result = evaluate(run, episodes=episodes, seed=seed, plant=plant, settings=settings)
    error = f" ± {result['standard_error']:.2g}" if result["standard_error"] else ""
    text = f"Mean return {result['mean_return']:.5g}{error} over {result['episodes']:,} episodes"
    click.echo(json.dumps(result) if as_json else text)


@click.command()
@_run_argument
@click.argument("file", type=Path)
def export(run: Path, file: Path) -> None:
    """Write RUN's steps to FILE, one row each."""
    from rtpace.run.export import export

    click.echo(f"Wrote {export(run, file):,} steps to {file}", err=True)


@click.command()
@_run_argument
@click.option("--verify", is_flag=True, required=True, help="Check every snapshot and action against the journal.")
def replay(run: Path, verify: bool) -> None:
    """Feed RUN's samples to a learner again."""
    from rtpace.run import verify as driver

    result = driver.verify(run)
    click.echo(f"Reproduced all {result.actions:,} actions and {result.snapshots:,} snapshots")


@click.command()
@_run_argument
@plant_option
@json_option
def score(run: Path, plant: str | None, as_json: bool) -> None:
    """Write RUN's summary and TCE from its journal, after a kill or --no-tce."""
    from rtpace.run.scoring import score_run
    from rtpace.run.wording import summary_text

    summary = score_run(run, plant)
    click.echo(json.dumps(summary) if as_json else summary_text(summary, run))
