"""`rtpace init gym:ID`: a short run, and a starting configuration with what it found."""

import json
import tempfile
import textwrap
from pathlib import Path

import numpy as np

from rtpace.config.setup import Setup, prepare
from rtpace.core.actions import DEFAULT_LEVELS
from rtpace.core.arrays import Records
from rtpace.core.settings import PAPERS_ALGORITHM
from rtpace.core.snapshot import last_explored
from rtpace.core.spec import PlantSpec
from rtpace.journal.pinning import pinned_toml
from rtpace.journal.store.journal import Journal
from rtpace.runtime.main_job import run_plant

PILOT_STEPS = 2000
_PILOT = {
    "run.virtual": True,
    "run.steps": PILOT_STEPS,
    "run.update_every": 100,
    "tce.enabled": False,
    "learner.algorithm": PAPERS_ALGORITHM,  # it is quicker, and only its choices can be written down
}


def starting_configuration(name: str) -> str:
    """What the pilot found stays in comments: its rewards and values are no bounds on those of a longer run."""
    with tempfile.TemporaryDirectory() as folder:
        run_plant(name, out=folder, settings=_PILOT)
        with Journal(Path(folder)) as journal:
            header, explored = journal.header, last_explored(journal.epochs(0))
            steps = header.layout.joined(journal.steps_after({}))
    setup = prepare(name)
    config = setup.config
    lines = [
        *(f"# {line}" for line in _findings(header.spec, steps)),
        "format = 1",
        "",
        "[plant]",
        f"class = {json.dumps(name, ensure_ascii=False)}",
        "parameters = {}  # keyword arguments of gymnasium.make",
        *_plant_settings(setup),
        "",
        "[run]",
        f"steps = {config.run.steps}",
        f"rate_hz = {config.run.rate_hz:g}",
        "",
        "[learner]",
        f"gamma = {config.learner.gamma}",
    ]
    if header.epoch.recipe.automatic:
        chosen = pinned_toml(header, explored).partition("[learner]\n")[2]
        lines += [
            "",
            "## A run needs none of the rest. For the papers' learner as the pilot tuned it, uncomment it.",
            textwrap.indent(chosen.strip(), "# "),
        ]
    return "\n".join(lines) + "\n"


def _findings(spec: PlantSpec, steps: Records) -> list[str]:
    seen = np.concatenate([steps["obs"], steps["next_obs"]])
    ranges = {"reward": steps["reward"], **dict(zip(spec.observations, seen.T, strict=True))}
    lines = [
        f"In a pilot of {len(steps):,} steps, {steps['terminated'].sum():,} episodes terminated "
        f"and {steps['truncated'].sum():,} were truncated. It saw:",
        *(f"  {name:8} from {values.min():.4g} to {values.max():.4g}" for name, values in ranges.items()),
    ]
    if spec.states is not None:
        lines.append(f"It reached {len(np.unique(seen)):,} of {spec.states:,} states. A finite plant needs no metric.")
    return lines


def _plant_settings(setup: Setup) -> list[str]:
    station, lines = setup.stations[0], []
    if station.episode_steps is None:
        lines.append("# episode_steps = 1000  # the environment has no time limit")
    else:
        lines.append(f"episode_steps = {station.episode_steps}")
    if setup.header.spec.box:
        lines.append(f"# action_levels = {DEFAULT_LEVELS}  # a grid of so many values, in place of a continuous action")
    elif station.plant.action_range is not None:
        lines.append(f"action_levels = {DEFAULT_LEVELS}  # values tried on each axis of the action")
    if setup.header.spec.reward_range is None:
        lines.append("# reward_range = [LOWEST, HIGHEST]  # only if you know it: a reward outside it stops the run")
    return lines
