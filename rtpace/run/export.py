"""`rtpace export`."""

from pathlib import Path

import numpy as np

from rtpace.core.arrays import Floats, Records
from rtpace.core.record import RunRecord
from rtpace.core.samples import PRIOR_PLANT
from rtpace.io.export import write_table
from rtpace.io.journal import Journal
from rtpace.measure.delay import run_delays


def export(run: str | Path, file: str | Path) -> int:
    """Write a run's steps to a file, and return how many there were."""
    with Journal(Path(run)) as journal:
        record = journal.read()
        columns = step_table(record, journal.costs(record))
    write_table(columns, Path(file))
    return len(columns["step"])


def step_table(record: RunRecord, costs: Floats) -> dict[str, Records]:
    """Columns by name, in the first learner's order. Prior samples are not steps of the run, and are left out."""
    steps, header, schedule = record.steps, record.header, record.schedules[0]
    order = record.full_order()
    order = order[steps["plant"][order] != PRIOR_PLANT]
    updating, delay_step = np.zeros((2, len(steps)), np.uint8)
    updating[schedule.order] = schedule.updating
    for plant, delay in run_delays(record).items():
        delay_step[record.plant_rows[plant]] = delay.delay_step

    def numbered(name: str) -> dict[str, Records]:
        values = steps[name]
        if name.endswith("mask") and header.layout.mask_bytes:
            values = np.unpackbits(values, axis=1, count=len(header.spec.actions), bitorder="little")
        elif name.endswith("obs") and header.spec.states is not None:
            values = values.astype(np.int64)
        return {f"{name}_{index}": column for index, column in enumerate(values.T)}

    columns = {
        **{name: steps[name] for name in ("plant", "episode", "step")},
        **numbered("obs"),
        **{name: steps[name] for name in ("action", "reward")},
        **numbered("next_obs"),
        **{name: steps[name].view(np.uint8) for name in ("terminated", "truncated")},
        "snapshot": steps["snapshot"],
        "updating": updating,
        "delay_step": delay_step,
        "tce": costs,
        "time_s": steps["time_ns"] / 1e9,
        **numbered("context"),
        **numbered("mask"),
        **numbered("next_mask"),
    }
    return {name: column[order] for name, column in columns.items()}
