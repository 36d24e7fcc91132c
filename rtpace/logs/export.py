"""`rtpace export` and `rtpace.load_run`: a run as a table, with one row for each step."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rtpace.config.groups import recorded_groups
from rtpace.config.header import Header
from rtpace.core.actions import allowed
from rtpace.core.arrays import Floats, Records
from rtpace.core.errors import InputError
from rtpace.core.goal.recall import missed_within_episode
from rtpace.core.samples import PRIOR_PLANT
from rtpace.journal.run_folder import SUMMARY_NAME
from rtpace.journal.store.journal import Journal
from rtpace.logs.formats.writers import writer_for
from rtpace.logs.tables.block import flat_columns
from rtpace.measure.delay import run_delays
from rtpace.measure.record import RunRecord


@dataclass(frozen=True)
class Run:
    folder: Path
    config: dict[str, Any]
    summary: dict[str, Any] | None
    """None while the run is going, or if it was killed."""
    observations: tuple[str, ...]
    actions: tuple[str, ...]
    steps: dict[str, Records]
    """The columns of an export, which `pandas.DataFrame` takes as they are."""


def load_run(run: str | Path) -> Run:
    """It runs none of the code that the run names."""
    with Journal(Path(run)) as journal:
        record = journal.read()
        steps = flat_columns(step_table(record, journal.costs(record)))
    header, path = record.header, journal.path.with_name(SUMMARY_NAME)
    try:
        summary = json.loads(path.read_bytes()) if path.exists() else None
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    return Run(path.parent, header.document, summary, header.spec.observations, header.spec.actions, steps)


def export(run: str | Path, file: str | Path) -> int:
    """Write a run's steps to a file, whose extension picks the format, and return how many there were."""
    write = writer_for(Path(file))
    with Journal(Path(run)) as journal:
        record = journal.read()
        table = step_table(record, journal.costs(record))
    write(table, record.header.spec)
    return len(table["step"])


def sample_arrays(header: Header, steps: Records) -> dict[str, Records]:
    """What the plants did, by name, with a row for each step. A logged sample's plant is the log's."""
    spec, layout = header.spec, header.layout
    states = np.float64 if spec.states is None else np.int64
    arrays = {
        "plant": np.where(steps["plant"] == PRIOR_PLANT, steps["boot"], steps["plant"]),
        **{name: steps[name] for name in ("episode", "step")},
        "obs": steps["obs"].astype(states, copy=False),
        "action": steps[layout.action_field],
        "reward": steps["reward"],
        "next_obs": steps["next_obs"].astype(states, copy=False),
        **{name: steps[name].view(np.uint8) for name in ("terminated", "truncated")},
        "time_s": steps["time_ns"] / 1e9,
    }
    # A group of plants is recorded as one more context value, but it belongs to the configuration.
    if layout.contexts and (contexts := layout.contexts - bool(recorded_groups(header))):
        arrays["context"] = steps["context"][:, :contexts]
    if layout.mask_bytes and not spec.box:
        for name in ("mask", "next_mask"):
            arrays[name] = allowed(steps[name], len(spec.actions)).view(np.uint8)
    if spec.goal:
        arrays["missed"] = missed_within_episode(steps)
    return arrays


def step_table(record: RunRecord, costs: Floats) -> dict[str, Records]:
    """In the first learner's order. Prior samples are left out, except of a replay, which has nothing else."""
    steps, schedule, order = record.steps, record.schedules[0], record.full_order()
    if record.plant_rows:
        order = order[record.produced[order]]
    updating = np.zeros(len(steps), np.uint8)
    updating[schedule.order] = schedule.updating
    delay_step = np.zeros(len(steps), np.uint8) if record.plant_rows else np.full(len(steps), np.nan)
    for plant, delay in run_delays(record).items():
        delay_step[record.plant_rows[plant]] = delay.delay_step
    measured = {"snapshot": steps["snapshot"], "updating": updating, "delay_step": delay_step, "tce": costs}
    for name in ("boot", "chooser") if record.plant_rows else ("chooser",):
        if steps[name][order].any():
            measured[name] = steps[name]
    return sample_arrays(record.header, steps[order]) | {name: column[order] for name, column in measured.items()}
