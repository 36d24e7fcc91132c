"""From logged transitions to sample records for this configuration.

They are all prior samples, with the log's plant as their boot. So no measurement can take them for a run's own steps.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rtpace.config.setup import Setup
from rtpace.core.arrays import Flags, Floats, Records
from rtpace.core.errors import InputError
from rtpace.core.plant import Plant
from rtpace.core.samples import PRIOR_PLANT, Chooser
from rtpace.host.user_code import failure
from rtpace.logs.account_text import reading_text
from rtpace.logs.formats.capture import CAPTURE
from rtpace.logs.goal_steps import under_goal
from rtpace.logs.sources import LogSource, name_of, naming, read_transitions
from rtpace.logs.tables.block import Ledger
from rtpace.logs.tables.rows import has


@dataclass
class _Counter:
    """Where one of the log's plants has got to."""

    sequence: int = 0
    episode: int = -1
    step: int = 0
    logged_episode: int | None = None
    """None once it has ended."""


class Logs:
    """Iterate once, for batches of sample records. The ledgers fill as it goes."""

    def __init__(self, setup: Setup, sources: Sequence[LogSource], needs_times: bool = False) -> None:
        self.ledgers = [Ledger(name_of(source), setup.config.log.skip_bad_rows) for source in sources]
        self._setup, self._sources, self._needs_times = setup, sources, needs_times
        self._layout = setup.header.layout
        self._counters: dict[int, _Counter] = {}
        self._grouped = bool(setup.header.groups)
        self._contexts = np.array([station.reader.context for station in setup.stations])
        self._recorded = np.array([station.reader.recorded_context for station in setup.stations])
        self._masks = any(station.plant.masks_actions for station in setup.stations)
        self._origin_s: float | None = None

    def __iter__(self) -> Iterator[Records]:
        for source, ledger in zip(self._sources, self.ledgers, strict=True):
            self._origin_s = None
            for counter in self._counters.values():
                counter.logged_episode = None
            with naming(source):
                batches = read_transitions(source, self._setup, ledger, self._needs_times)
                for rows in under_goal(batches, self._setup.header.spec, ledger):
                    if len(rows) and len(records := self._records(rows, ledger)):
                        ledger.used += len(records)
                        yield records
            if not ledger.used:
                raise InputError(f"{ledger.name} has no usable step\n{reading_text(ledger.account())}")

    def accounts(self) -> list[dict[str, Any]]:
        return [ledger.account() for ledger in self.ledgers]

    def _records(self, rows: Records, ledger: Ledger) -> Records:
        if self._masks and has(rows, "next_mask"):
            stuck: Flags = ~rows["next_mask"].any(axis=1) & ~rows["terminated"]
            for line in rows["line"][stuck].tolist():
                ledger.bad_row(line, ", column 'next_mask_0': no action is allowed, in a state that is not terminal")
            rows = rows[~stuck]
            if len(rows) == 0:
                return rows
        records = np.zeros(len(rows), self._layout.dtype)
        records["plant"], records["boot"], records["chooser"] = PRIOR_PLANT, rows["plant"], Chooser.OTHER
        records[self._layout.action_field] = rows["action"]
        for name in ("obs", "reward", "next_obs", "terminated", "truncated"):
            records[name] = rows[name]
        if has(rows, "missed"):
            records["missed"] = rows["missed"]
        self._describe_states(records, rows, self._set_contexts(records, rows, ledger), ledger)
        for plant in np.unique(rows["plant"]).tolist():
            self._number(records, rows, rows["plant"] == plant, self._counters.setdefault(plant, _Counter()))
        if has(rows, "time_s"):
            self._origin_s = float(rows["time_s"][0]) if self._origin_s is None else self._origin_s
            records["time_ns"] = np.clip((rows["time_s"] - self._origin_s) * 1e9, -(2.0**62), 2.0**62).round()
        else:
            records["time_ns"] = records["sequence"] * (1e9 / self._setup.stations[0].rate_hz)
        return records

    @staticmethod
    def _number(records: Records, rows: Records, own: Flags, counter: _Counter) -> None:
        logged, ends = rows["episode"][own], (rows["terminated"] | rows["truncated"])[own]
        begins = np.append(counter.logged_episode != logged[0], ends[:-1] | (logged[1:] != logged[:-1]))
        if has(rows, "stint"):
            begins &= rows["missed"][own] == 0  # a gap is bridged only within an episode
        places = np.arange(len(logged))
        steps = places - np.maximum.accumulate(np.where(begins, places, -counter.step))
        records["sequence"][own] = counter.sequence + places
        records["episode"][own] = counter.episode + np.cumsum(begins)
        records["step"][own] = steps
        counter.sequence += len(logged)
        counter.episode += int(begins.sum())
        counter.step, counter.logged_episode = int(steps[-1]) + 1, None if ends[-1] else int(logged[-1])

    def _set_contexts(self, records: Records, rows: Records, ledger: Ledger) -> Floats:
        """The log's if it has them, or else those of the configuration's plant of the same number."""
        layout, stations = self._layout, self._setup.stations
        uses_context = bool(layout.contexts - self._grouped or layout.bounds)
        has_context = uses_context and has(rows, "context")
        if has_context and rows["context"].shape[1] != self._contexts.shape[1]:
            raise InputError(f"its contexts have {rows['context'].shape[1]} numbers, not {self._contexts.shape[1]}")
        if has(rows, "context") and not uses_context and (rows["context"] != self._contexts[0]).any():
            ledger.note("Its plants' contexts are not this plant's, and are ignored without metric.context_weights.")
        differ = self._grouped or (not has_context and (self._contexts != self._contexts[0]).any())
        if differ and ("plant" not in ledger.columns and ledger.kind != CAPTURE):
            raise InputError("this configuration's plants differ, so it needs a column `plant` with their numbers")
        if differ and (ledger.named_plants or rows["plant"].max() >= len(stations)):
            raise InputError(f"this configuration's plants differ, so its own must be 0 to {len(stations) - 1}")
        places = rows["plant"] % len(stations)
        contexts = rows["context"] if has_context else self._contexts[places]
        records["context"] = self._recorded[places]
        if layout.contexts - self._grouped:
            records["context"][:, : contexts.shape[1]] = contexts
        return contexts

    def _describe_states(self, records: Records, rows: Records, contexts: Floats, ledger: Ledger) -> None:
        """Masks are the log's if it has them. Features, bounds and the fallback's limits are always computed anew."""
        layout, stations = self._layout, self._setup.stations
        has_masks = self._masks and has(rows, "mask") and has(rows, "next_mask")
        if self._masks and not has_masks and not all(station.plant.masks_any_observation for station in stations):
            raise InputError("this plant masks actions, so it needs the columns mask_0, next_mask_0 and so on")
        safety, everything = stations[0].reader.safety, np.ones((1, self._setup.header.spec.choice_count), bool)
        for name in ("mask", "next_mask") if layout.mask_bytes else ():
            records[name] = np.packbits(rows[name] if has_masks else everything, axis=1, bitorder="little")
        # The user's code is slow, so it runs only for the rows that need it.
        is_asked = np.full(
            len(rows), bool(layout.features or layout.bounds or safety.has_when or self._masks != has_masks)
        )
        for limit, name in itertools.product(safety.hand_overs, ("obs", "next_obs")):
            values = rows[name][:, limit.source]
            is_asked |= (values < limit.inner[0]) | (values > limit.inner[1])
        asking = [_asking(station.plant, len(self._setup.header.spec.own_observations)) for station in stations]
        for place in np.flatnonzero(is_asked).tolist():
            record, row, context = records[place], rows[place], contexts[place]
            station = stations[row["plant"] % len(stations)]
            reader = replace(station.reader, context=context)
            try:
                for prefix, final in (("", False), ("next_", bool(row["terminated"]))):
                    allowed = _always(row[f"{prefix}mask"]) if has_masks else asking[row["plant"] % len(stations)]
                    state = reader.read(row[f"{prefix}obs"], allowed, final)
                    record[f"{prefix}features"] = state.inputs[: layout.features]
                    record[f"{prefix}bound"] = state.bound
                    record[f"{prefix}mask"] = np.frombuffer(state.mask, np.uint8)
            except Exception as error:
                raise InputError(f"{ledger.position} {row['line']}: {failure('the code', error)}") from error


def dry_run(setup: Setup, sources: Sequence[LogSource], needs_times: bool = False) -> dict[str, Any]:
    """Read and check everything, and write nothing."""
    logs = Logs(setup, sources, needs_times)
    for _ in logs:
        pass
    return {"format": 1, "logs": logs.accounts()}


def _asking(plant: Plant, own: int) -> Callable[[Floats], Any]:
    return lambda observation: plant.allowed_actions(observation[:own])


def _always(mask: Flags) -> Callable[[Floats], Flags]:
    return lambda observation: mask
