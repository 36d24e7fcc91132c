"""What the papers' theorems say of a plant."""

import json
from typing import Any

import click

from rtpace.cli.loading import loading
from rtpace.cli.options import json_option, settings_options
from rtpace.cli.output import print_result


@click.command()
@click.argument("plant")
@click.option("--epsilon", type=float, help="ε_s, the error from sampling. [default: 5% of Qmax − Qmin]")
@click.option("--delta", type=float, help="δ, the chance that a guarantee fails. [default: 0.05]")
@click.option("--covering-number", type=int, help="N. [default: a finite plant's state-actions]")
@click.option("--epsilon-c", type=float, help="ε_c, the error that the distance does not cover. [default: 0]")
@click.option("--tce", type=float, help="A measured TCE, to convert to a count of suboptimal steps.")
@click.option("--threshold", type=float, help="The shortfall at which a step counts as suboptimal. [default: ε]")
@json_option
@settings_options("plants", "algorithm", "virtual", "delay")
def bounds(plant: str, as_json: bool, **choices: Any) -> None:
    """Say what the papers' theorems require and promise for PLANT. Say too whether its settings meet them."""
    with loading():
        from rtpace.cli.bounds_text import describe_bounds
        from rtpace.measure.theorems import bounds

    result = bounds(plant, **{name: value for name, value in choices.items() if value is not None})
    print_result(json.dumps(result, indent=2) if as_json else describe_bounds(result))
