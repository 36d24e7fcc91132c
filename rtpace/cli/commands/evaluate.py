"""`rtpace evaluate`."""

import contextlib
import json
import sys
from pathlib import Path
from typing import Any

import click

from rtpace.cli.options import json_option, plant_option, run_argument, settings_options
from rtpace.cli.output import print_result


@click.command()
@run_argument
@click.option("--episodes", type=int, default=100, show_default=True, help="For each plant.")
@click.option("--seed", type=int, default=0, help="Seeds the plants' noise.")
@plant_option
@settings_options()
@json_option
def evaluate(run: Path, episodes: int, seed: int, plant: str | None, settings: dict[str, Any], as_json: bool) -> None:
    """Run the policy that RUN learned, without exploring or learning. RUN can also be a .npz policy."""
    from rtpace.cli.run_text import fallback_text
    from rtpace.core.text import counted
    from rtpace.runtime.evaluate import evaluate

    with contextlib.redirect_stdout(sys.stderr):  # a plant that prints must not spoil the result
        result = evaluate(run, episodes=episodes, seed=seed, plant=plant, settings=settings)
    error = f" ± {result['standard_error']:.2g}" if result["standard_error"] else ""
    text = f"Mean return {result['mean_return']:.5g}{error} over {counted(result['episodes'], 'episode')}"
    if result["fallback"]:
        text += f"\nFallback: {fallback_text(result['fallback'])}"
    print_result(json.dumps(result) if as_json else text)
