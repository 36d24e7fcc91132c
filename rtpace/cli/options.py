"""Options that several subcommands share. Each is a short way to write one setting."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from rtpace.learners.registry import ALGORITHMS

Callback = Callable[..., None]


def _absolute_sources(context: click.Context, option: click.Parameter, sources: tuple[str, ...]) -> list[str] | None:
    """A setting's paths start at the configuration's folder, and an option's at the working folder."""
    return [one if one == "-" or one.startswith("minari:") else str(Path(one).resolve()) for one in sources] or None


_OPTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "seed": ("run.seed", {"type": int, "help": "Seeds the plants' noise and the tie-breaks."}),
    "episodes": ("run.episodes", {"type": int, "help": "Stop each plant after this many episodes."}),
    "steps": ("run.steps", {"type": int, "help": "Stop each plant after this many steps."}),
    "rate": ("run.rate_hz", {"type": float, "metavar": "HZ", "help": "Steps per second."}),
    "plants": ("run.plants", {"type": int, "help": "How many plants explore together."}),
    "broker": ("run.broker", {"metavar": "URL", "help": "Your MQTT broker: mqtt[s]://[user@]host[:port]."}),
    "algorithm": (
        "learner.algorithm",
        {"type": str.lower, "metavar": "NAME", "help": f"One of {', '.join(ALGORITHMS)}."},
    ),
    "virtual": ("run.virtual", {"is_flag": True, "help": "No clock and no broker: deterministic, at full speed."}),
    "delay": ("run.delay", {"type": int, "help": "Virtual time: each update arrives this many steps late."}),
    "update-every": ("run.update_every", {"type": int, "help": "Virtual time: learn in batches of this many steps."}),
    "prior": (
        "learner.prior",
        {
            "multiple": True,
            "metavar": "SOURCE",
            "callback": _absolute_sources,
            "help": "A run folder or log to learn from first. Repeatable.",
        },
    ),
    "explore-steps": (
        "phases.explore_steps",
        {"type": int, "help": "Explore for this many steps, then exploit. 0 exploits from the start."},
    ),
    "shadow": ("device.shadow", {"is_flag": True, "help": "Learn from a device's own controller, and send nothing."}),
    "no-tce": ("tce.enabled", {"is_flag": True, "help": "Do not score the cost of exploration."}),
}
RUN_OPTIONS = tuple(name for name in _OPTIONS if name != "shadow")

run_argument = click.argument("run", type=Path)
out_option = click.option("--out", type=Path, metavar="DIR", help="The folder to write. Never overwrites a run.")
state_option = click.option(
    "--out", type=Path, metavar="DIR", help="The folder to keep its state in, and to resume from at the next start."
)
metrics_option = click.option(
    "--metrics", metavar="[HOST:]PORT", help="Serve Prometheus metrics, by default on loopback."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
plant_option = click.option("--plant", metavar="PLANT", help="The plant, in place of the one that the run names.")


def range_options(command: Callback) -> Callback:
    times = "A running time (90s, 5m, 2h, 3d), one back from the end (-1d), or a date (2027-03-01T14:30)."
    command = click.option("--to", "until", metavar="TIME", help="Only the steps before this time.")(command)
    return click.option("--from", "since", metavar="TIME", help=f"Only the steps from this time on. {times}")(command)


def settings_options(*names: str) -> Callable[[Callback], Callback]:
    """Adds these options and --set. The command gets them all as one argument, `settings`, of dotted overrides."""

    def decorate(command: Callback) -> Callback:
        @functools.wraps(command)
        def with_settings(assignments: tuple[str, ...], **arguments: Any) -> None:
            from rtpace.config.documents import parse_assignment

            settings = dict(map(parse_assignment, assignments))
            for name in names:
                value = arguments.pop(name.replace("-", "_"))
                if value is not None and value is not False:
                    settings[_OPTIONS[name][0]] = not value if name.startswith("no-") else value
            command(settings=settings, **arguments)

        result: Callback = click.option(
            "--set", "assignments", multiple=True, metavar="SECTION.KEY=VALUE", help="Change any setting. Repeatable."
        )(with_settings)
        for name in reversed(names):
            result = click.option(f"--{name}", **_OPTIONS[name][1])(result)
        return result

    return decorate
