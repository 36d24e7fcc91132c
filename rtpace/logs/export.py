"""`rtpace export` and `rtpace.load_run`: a run as a table, with one row for each step."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from rtpace.config.header import Header, recorded_groups
from rtpace.core.actions import allowed
from rtpace.core.arrays import Records
from rtpace.core.errors import InputError
from rtpace.core.goal.recall import missed_within_episode
from rtpace.core.samples import PRIOR_PLANT
from rtpace.host.faults import log
from rtpace.host.progress import Meter
from rtpace.journal.run_folder import SUMMARY_NAME
from rtpace.journal.store.journal import Journal
from rtpace.journal.streaming.span import Span, When, steps_in
from rtpace.logs.formats.writers import writer_for
from rtpace.logs.tables.block import flat_columns
from rtpace.measure.totals.marked import Marked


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


def load_run(run: str | Path, *, since: When | None = None, until: When | None = None) -> Run:
    """It runs none of the code that the run names. `since` and `until` are as for `export`."""
    with Journal(Path(run)) as journal, journal.still():
        blocks = [
            {name: column.copy() for name, column in flat_columns(block).items()}
            for block in _blocks(journal, since, until)
        ]
    steps = {name: np.concatenate([block.pop(name) for block in blocks]) for name in list(blocks[0])}
    header, path = journal.header, journal.path.with_name(SUMMARY_NAME)
    try:
        summary = json.loads(path.read_bytes()) if path.exists() else None
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    return Run(path.parent, header.document, summary, header.spec.observations, header.spec.actions, steps)


def export(run: str | Path, file: str | Path, *, since: When | None = None, until: When | None = None) -> int:
    """Write a run's steps to a file, whose extension picks the format, and return how many there were.

    `since` and `until` are as `--from` and `--to`, or seconds, or a `datetime`.
    """
    write = writer_for(Path(file))
    with Journal(Path(run)) as journal, journal.still():
        return write(_blocks(journal, since, until), journal.header.spec)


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


def _blocks(journal: Journal, since: When | None, until: When | None) -> Iterator[dict[str, Records]]:
    """In the first learner's order, after an empty one. Only a replay, which has nothing else, gives prior samples."""
    header, span, costs, is_replay = (
        journal.header,
        Span.of(journal, since, until),
        journal.step_costs(),
        not journal.has_steps(),
    )
    optional, dropped = _optional_columns(journal, span), journal.tally.dropped
    meter = Meter("exporting", None if span else sum(journal.step_counts().values()) - dropped.steps)
    for whole in chain([Marked.bare(header.layout.records(b""))], steps_in(journal, span)):
        steps = (marked := whole if is_replay else whole.produced()).steps
        yield sample_arrays(header, steps) | {
            "snapshot": steps["snapshot"],
            "updating": marked.updating.astype(np.uint8),
            "delay_step": np.full(len(steps), np.nan) if is_replay else marked.delays.delay_step.astype(np.uint8),
            "tce": costs.get(marked.positions),
            **{name: steps[name] for name in optional},
        }
        meter.add(len(whole.steps))
    if span and span.is_cut:
        log.warning("some steps %s are no longer stored, and are left out", span.text)
    elif not span and (dropped.expired or dropped.discarded):
        from rtpace.measure.summary import deletion_text  # which is slow to load

        gone = deletion_text(dropped.expired, dropped.discarded)
        log.warning("steps that are no longer stored are left out: %s", gone)


def _optional_columns(journal: Journal, span: Span | None) -> list[str]:
    """Those that are not 0 throughout. The file's first line must say, so the choosers are looked at beforehand."""
    is_replay = not journal.has_steps()
    counts = {source: count for source, count in journal.step_counts().items() if is_replay or source[0] != PRIOR_PLANT}
    parts = (marked.steps for marked in span.parts()) if span else journal.steps_after({}, counts)
    meter, names = Meter("looking through the steps"), ["boot"] * (not is_replay and any(boot for _, boot in counts))
    for steps in parts:
        if steps["chooser"].any():
            return [*names, "chooser"]
        meter.add(len(steps))
    return names
