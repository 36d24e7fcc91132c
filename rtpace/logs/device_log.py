"""A device's logs go through the pairing that runs it live, for the same derived state, rewards and limits."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rtpace.config.rig import BadReportError, Rig
from rtpace.core.arrays import Records
from rtpace.core.errors import InputError
from rtpace.device.adapter import End, Report
from rtpace.device.supervision.pairing import Drop, Pairing, Transition
from rtpace.logs.tables.block import BLOCK_ROWS, Ledger
from rtpace.logs.tables.rows import has, make_rows
from rtpace.logs.tables.series import EPISODE_END


class _Logged(NamedTuple):
    line: int
    plant: int
    report: Report
    time_s: float | None = None
    is_counted: bool = True
    """False for a report that only opens a chain, and stands for no row of the log."""


@dataclass
class _Device:
    pairing: Pairing
    episode: int = 0
    time_s: float = 0.0


def from_reports(reports: Iterable[tuple[int, str, int, Report]], rig: Rig, ledger: Ledger) -> Iterator[Records]:
    def of_one_rig() -> Iterator[_Logged]:
        first = None
        for line, prefix, plant, report in reports:
            if prefix != (first := prefix if first is None else first):
                raise InputError(f"line {line} is of {prefix!r}, after lines of {first!r}: capture one rig's topics")
            yield _Logged(line, plant, report)

    return _batches(_pair(of_one_rig(), rig, ledger), rig)


def from_signals(batches: Iterable[Records], rig: Rig, ledger: Ledger) -> Iterator[Records]:
    """`batches` are transitions between rows that hold only what the device measures."""
    return _batches(_pair(_as_reports(batches, rig, ledger), rig, ledger), rig)


@dataclass
class _Chain:
    episode: int | None = None
    ticks: Iterator[int] = field(default_factory=itertools.count)
    waiting: _Logged | None = None
    """With `at_next_tick`, a report names the action of the period that it starts, so it waits for the next row."""


def _as_reports(batches: Iterable[Records], rig: Rig, ledger: Ledger) -> Iterator[_Logged]:
    chains: dict[int, _Chain] = defaultdict(_Chain)
    remembers_actions = any(one.signal is None for one in rig.derived)
    names = ("line", "plant", "episode", "obs", "action", "reward", "next_obs", "terminated", "truncated")
    for rows in batches:
        times_s = rows["time_s"].tolist() if has(rows, "time_s") else [None] * len(rows)
        for line, plant, episode, before, action, reward, after, terminated, truncated, time_s in zip(
            *(rows[name].tolist() for name in names), times_s, strict=True
        ):
            chain, interval_us = chains[plant], rig.period_s * 1e6
            if episode != chain.episode:
                ledger.drop(EPISODE_END, chain.waiting is not None)
                chain.episode, chain.waiting = episode, None
                if rig.at_next_tick or not remembers_actions:  # else the unknown action before would enter the state
                    opening = Report(0, next(chain.ticks), interval_us, tuple(before), action, episode=episode)
                    yield _Logged(line, plant, opening, is_counted=False)
            elif chain.waiting:
                yield chain.waiting._replace(report=chain.waiting.report._replace(action=action))
            end: End | None = "terminated" if terminated else "truncated" if truncated else None
            report = Report(0, next(chain.ticks), interval_us, tuple(after), action, reward, episode, end)
            report = report._replace(lag_us=0 if rig.at_next_tick else 1)  # a row's action starts with its period
            logged = _Logged(line, plant, report, time_s)
            chain.waiting = logged if rig.at_next_tick and not end else None
            if not chain.waiting:
                yield logged
    ledger.drop(EPISODE_END, sum(chain.waiting is not None for chain in chains.values()))


def _pair(logs: Iterable[_Logged], rig: Rig, ledger: Ledger) -> Iterator[tuple[int, int, int, float, Transition]]:
    devices: dict[int, _Device] = defaultdict(lambda: _Device(Pairing(rig)))
    for line, plant, report, time_s, is_counted in logs:
        device = devices[plant]
        try:
            paired = device.pairing.push(report)
        except BadReportError as error:
            if is_counted or not ledger.skips_bad_rows:
                ledger.bad_row(line, f": {error}")
            continue
        if paired.dropped is not Drop.OLD:
            device.time_s += report.interval_us / 1e6
        device.episode += paired.new_episode
        if paired.transition:
            yield line, plant, device.episode, device.time_s if time_s is None else time_s, paired.transition
        elif is_counted:
            ledger.drop(str(paired.dropped))


def _batches(paired: Iterator[tuple[int, int, int, float, Transition]], rig: Rig) -> Iterator[Records]:
    while batch := list(itertools.islice(paired, BLOCK_ROWS)):
        lines, plants, episodes, times_s, transitions = zip(*batch, strict=True)
        before, actions, rewards, after, terminated, truncated = zip(*transitions, strict=True)
        fields = {"line": lines, "plant": plants, "episode": episodes, "time_s": times_s, "action": actions}
        fields |= {"reward": rewards, "terminated": terminated, "truncated": truncated}
        for prefix, situations in (("", before), ("next_", after)):
            fields[f"{prefix}obs"] = tuple(situation.observation for situation in situations)
            if rig.masks_actions:
                fields[f"{prefix}mask"] = tuple(situation.allowed for situation in situations)
        yield make_rows({**fields, "reward": np.array(rewards, np.float64)})
