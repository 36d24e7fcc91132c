"""Using the policy that a run learned."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from rtpace.cli.loading import loading
from rtpace.cli.options import json_option, plant_option, run_argument, settings_options
from rtpace.cli.output import print_lines, print_result
from rtpace.host.text import counted, printable


@click.command()
@run_argument
@click.option("--episodes", type=int, help="For each plant. [default: 100, or 1 for a goal with no time limit]")
@click.option("--seed", type=int, default=0, help="Seeds the plants' noise.")
@plant_option
@settings_options()
@json_option
def evaluate(
    run: Path, episodes: int | None, seed: int, plant: str | None, settings: dict[str, Any], as_json: bool
) -> None:
    """Measure the policy that RUN learned, with no more learning. RUN can also be a .npz policy."""
    with loading():
        from rtpace.cli.run_text import evaluated_goal_text, fallback_text
        from rtpace.runtime.evaluate import evaluate

    result = evaluate(run, episodes=episodes, seed=seed, plant=plant, settings=settings)
    error = f" ± {result['standard_error']:.2g}" if result["standard_error"] else ""
    text = f"Mean return {result['mean_return']:.5g}{error} over {counted(result['episodes'], 'episode')}"
    if result["goal"]:
        text += f"\n{evaluated_goal_text(result['goal'])}"
    if result["fallback"]:
        text += f"\nFallback: {fallback_text(result['fallback'])}"
    print_result(json.dumps(result) if as_json else text)


@click.command()
@run_argument
@click.argument("file", type=Path)
@click.option("--nearby", type=float, metavar="RADII", help="Hand over when farther than this from the data.")
def freeze(run: Path, file: Path, nearby: float | None) -> None:
    """Save RUN's learned policy as FILE.npz, or as C in FILE.c. RUN can also be a .npz policy."""
    with loading():
        from rtpace.policy.freeze import freeze, usage_notes

    policy = freeze(run, file, nearby=nearby)
    outlook = policy.held.policy.outlook
    units = "" if outlook else f" of {policy.held.policy.size:,} units"
    click.echo(f"Wrote a policy{units} to {file}", err=True)
    remarks = [f"Beware: {remark}" for remark in outlook.remarks] if outlook else []
    for note in [*usage_notes(policy.description), *remarks]:
        click.echo(printable(note), err=True)


@click.command()
@click.argument("policy", type=Path)
def serve(policy: Path) -> None:
    """Answer observations with the actions of a frozen POLICY. Each is a line of JSON on standard input."""
    with loading():
        from rtpace.policy.file import load_policy
        from rtpace.policy.serve import answers

    print_lines(map(json.dumps, answers(load_policy(policy), sys.stdin.buffer)))
