"""`rtpace study`."""

import json
from pathlib import Path
from typing import Any

import click

from rtpace.cli.loading import loading
from rtpace.cli.options import json_option, settings_options
from rtpace.cli.output import print_result
from rtpace.core.errors import InputError
from rtpace.learners.registry import ALGORITHMS

_SWEEPS = {
    "delay": "run.delay",
    "update_every": "run.update_every",
    "rate": "run.rate_hz",
    "plants": "run.plants",
    "algorithm": "learner.algorithm",
}


@click.command()
@click.argument("plant")
@click.option("--delay", metavar="N,...", help="Fixed latencies, in steps.")
@click.option("--update-every", metavar="N,...", help="Batch sizes, in steps.")
@click.option("--rate", metavar="HZ,...", help="Tick rates. The runs are then in real time.")
@click.option("--plants", metavar="N,...", help="Numbers of plants that explore together.")
@click.option("--algorithm", metavar="NAME,...", help=f"Any of {', '.join(ALGORITHMS)}.")
@click.option("--vary", multiple=True, metavar="SECTION.KEY=VALUE,...", help="Sweep any setting. Repeatable.")
@click.option("--seeds", default=5, show_default=True, help="How many seeds, counting up from --seed.")
@settings_options("seed", "episodes", "steps", "broker", "virtual", "no-tce")
@click.option("--share-budget", is_flag=True, help="Divide --episodes or --steps among the plants.")
@click.option("--target-return", type=float, help="Also count the steps until an episode returns this much.")
@click.option("--keep-runs", is_flag=True, help="Keep each run's folder.")
@click.option("--on-device", is_flag=True, help="Let the study command the real device that PLANT describes.")
@click.option("--jobs", type=int, help="Local processes. Default: one for each processor, and one in real time.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster with this scheduler.")
@click.option("--out", type=Path, metavar="DIR", help="The folder to write, or to resume.")
@json_option
def study(plant: str, vary: tuple[str, ...], settings: dict[str, Any], as_json: bool, **options: Any) -> None:
    """Sweep settings of PLANT over paired seeds, and say what each one costs.

    Every combination of the lists is run. The first value of the first list is the baseline. To resume, or to add
    values or seeds, repeat the command. Try: rtpace study pendulum --delay 0,100,1000
    """
    with loading():
        from rtpace.cli.study_text import study_display, study_text
        from rtpace.study.driver import run_study

    lists = [(path, text) for name, path in _SWEEPS.items() if (text := options.pop(name)) is not None]
    for assignment in vary:
        path, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--vary takes section.key=value,value, not {assignment!r}")
        lists.append((path.strip(), text))
    axes: dict[str, list[Any]] = {}
    for path, text in lists:
        if path in axes or path in settings:
            raise InputError(f"{path} is given twice")
        if len(values := _parse_values(path, text)) > 1:
            axes[path] = values
        else:
            settings[path] = values[0]
    with study_display() as show:
        result = run_study(plant, vary=axes, settings=settings, progress=show, **options)
    print_result(json.dumps(result.table) if as_json else study_text(result))


def _parse_values(path: str, text: str) -> list[Any]:
    """Splits at the commas that are outside brackets and quotes."""
    from rtpace.config.documents import parse_value

    words = [""]
    for part in text.split(","):
        word = words[-1] = f"{words[-1]},{part}" if words[-1] else part
        if not word.strip():
            raise InputError(f"the list for {path} has an empty value: {text!r}")
        if word.count("[") + word.count("{") == word.count("]") + word.count("}") and word.count('"') % 2 == 0:
            words.append("")
    if words.pop():
        raise InputError(f"the list for {path} leaves a bracket or a quote open: {text!r}")
    return [parse_value(word) for word in words]
