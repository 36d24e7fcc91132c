"""A device's logs go through the pairing that runs it live, for the same derived state, rewards and limits."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rtpace.config.rig import Rig
from rtpace.core.actions import Action
from rtpace.core.arrays import Records
from rtpace.core.goal.definition import Goal
from rtpace.core.spec import MAX_REWARD, accepted_rewards
from rtpace.device.adapter import BadReportError, End, Report
from rtpace.device.supervision.pairing import Drop, Pairing, Situation, Transition, reward_of
from rtpace.device.supervision.steps import MAX_MISSED
from rtpace.logs.tables.block import BLOCK_ROWS, Ledger
from rtpace.logs.tables.rows import has, make_rows
from rtpace.logs.tables.series import EPISODE_END

UNKNOWN_OUTCOME = "terminal under other limits, which hides how it would have gone"
_CARRIED = ("time_s", "stated", "next_stated", "tick", "stint")
_PART_ROWS = 512


class Logged(NamedTuple):
    line: int
    plant: int
    report: Report
    carried: tuple[Records, int] | None = None
    """The time series' step that this report ends, as a batch and a place in it."""
    is_counted: bool = True
    """False for a report that only opens a chain, and stands for no row of the log."""


@dataclass
class _Device:
    pairing: Pairing
    episode: int = 0
    time_s: float = 0.0
    last_end: int | None = None
    """The tick that ended the episode's last transition."""


def from_reports(reports: Iterable[Logged], rig: Rig, ledger: Ledger) -> Iterator[Records]:
    paired = _pair(reports, rig, ledger)
    # In small parts, since the garbage collector goes over all of a part's objects again and again.
    parts = (_rows(part, rig) for part in iter(lambda: list(itertools.islice(paired, _PART_ROWS)), []))
    while batch := list(itertools.islice(parts, BLOCK_ROWS // _PART_ROWS)):
        yield np.concatenate(batch, dtype=batch[0].dtype)


def _rows(paired: list[tuple[Any, ...]], rig: Rig) -> Records:
    lines, plants, episodes, times_s, missed, carried, transitions = zip(*paired, strict=True)
    before, actions, rewards, after, terminated, truncated = zip(*transitions, strict=True)
    fields: dict[str, Any] = {"line": lines, "plant": plants, "episode": episodes, "time_s": times_s, "action": actions}
    fields |= {"reward": np.array(rewards, np.float64), "terminated": terminated, "truncated": truncated}
    for prefix, situations in (("", before), ("next_", after)):
        fields[f"{prefix}obs"] = [situation.observation for situation in situations]
        if rig.masks_actions:
            fields[f"{prefix}mask"] = [situation.allowed for situation in situations]
    if carried[0] is not None:  # made up from rows, which know neither the missed ticks nor what acted in those
        by_batch = (list(places) for _, places in itertools.groupby(carried, lambda place: id(place[0])))
        steps = np.concatenate([places[0][0][[row for _, row in places]] for places in by_batch])
        fields |= {name: steps[name] for name in _CARRIED if has(steps, name)}
    elif rig.goal:
        fields |= {"missed": missed, "stated": _stated(rig.goal, before), "next_stated": _stated(rig.goal, after)}
    return make_rows(fields)


def _stated(goal: Goal, situations: Iterable[Situation]) -> tuple[tuple[float, ...], ...]:
    """The goal's observations. A device knows nothing of the set points among them."""
    unknown = (np.nan,) * (goal.outputs[0].last - goal.given)
    return tuple((*unknown, *goal.values_of(situation.in_force)) for situation in situations)


def from_signals(batches: Iterable[Records], rig: Rig, ledger: Ledger) -> Iterator[Records]:
    """`batches` are transitions between rows that hold only what the device measures."""
    return from_reports(_as_reports(batches, rig, ledger), rig, ledger)


@dataclass
class _Chain:
    episode: int | None = None
    ticks: Iterator[int] = field(default_factory=itertools.count)
    waiting: Logged | None = None
    """With `at_next_tick`, a report names the action of the period that it starts, so it waits for the next row."""


def _as_reports(batches: Iterable[Records], rig: Rig, ledger: Ledger) -> Iterator[Logged]:
    chains: dict[int, _Chain] = defaultdict(_Chain)
    remembers_actions = any(one.signal is None for one in rig.derived)
    interval_us, lag_us = rig.period_s * 1e6, 0 if rig.at_next_tick else 1  # a row's action starts with its period
    names = ("line", "plant", "episode", "obs", "action", "reward", "next_obs", "terminated", "truncated")
    for rows in (batch[at : at + _PART_ROWS] for batch in batches for at in range(0, len(batch), _PART_ROWS)):
        for row, (line, plant, episode, before, logged_action, reward, after, terminated, truncated) in enumerate(
            zip(*(rows[name].tolist() for name in names), strict=True)
        ):
            chain = chains[plant]
            action = rig.outputs.values_of(_as_action(logged_action)) if rig.outputs else logged_action
            if episode != chain.episode:
                ledger.drop(EPISODE_END, chain.waiting is not None)
                chain.episode, chain.waiting = episode, None
                if rig.at_next_tick or not remembers_actions:  # else the unknown action before would enter the state
                    opening = Report(0, next(chain.ticks), interval_us, tuple(before), action, episode=episode)
                    yield Logged(line, plant, opening, is_counted=False)
            elif chain.waiting:
                yield chain.waiting._replace(report=chain.waiting.report._replace(action=action))
            end: End | None = "terminated" if terminated else "truncated" if truncated else None
            report = Report(
                0, next(chain.ticks), interval_us, tuple(after), action, reward, episode, end, lag_us=lag_us
            )
            logged = Logged(line, plant, report, (rows, row))
            chain.waiting = logged if rig.at_next_tick and not end else None
            if not chain.waiting:
                yield logged
    ledger.drop(EPISODE_END, sum(chain.waiting is not None for chain in chains.values()))


def _as_action(logged: int | list[float]) -> Action:
    return tuple(logged) if isinstance(logged, list) else logged


def _pair(logs: Iterable[Logged], rig: Rig, ledger: Ledger) -> Iterator[tuple[Any, ...]]:
    devices: dict[int, _Device] = defaultdict(lambda: _Device(Pairing(rig)))
    for line, plant, report, carried, is_counted in logs:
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
        if paired.new_episode or paired.dropped is Drop.FIRST:
            device.last_end = None
        if paired.transition:
            missed = 0 if device.last_end is None else min(report.tick - 1 - device.last_end, MAX_MISSED)
            device.last_end = report.tick
            yield line, plant, device.episode, device.time_s, missed, carried, paired.transition
        elif is_counted:
            ledger.drop(str(paired.dropped))


def rejudged(batches: Iterable[Records], rig: Rig, ledger: Ledger) -> Iterator[Records]:
    """Logged transitions under the device's present reward and limits, as they would be recorded live."""
    return (_rejudge(rows, rig, ledger) for rows in batches)


def _rejudge(rows: Records, rig: Rig, ledger: Ledger) -> Records:
    if rig.reward is None and not rig.limits and not rows["terminated"].any():
        return rows
    logged, kept = rows["reward"].copy(), np.ones(len(rows), bool)
    began_beyond, hits = (
        np.array(list(map(rig.is_beyond_limit, rows[name].tolist())), bool) for name in ("obs", "next_obs")
    )
    # Only a limit ends a device that never terminates, and only a limit pays less than the range allows.
    was_hit = rows["terminated"] & ((logged < accepted_rewards(rig.reward_range)[0]) | (not rig.terminates))
    freed = was_hit & ~hits & ~began_beyond
    unknown = freed & (rig.sends_reward or rig.terminates)
    for reason, dropped in ((str(Drop.BEYOND_LIMIT), began_beyond), (UNKNOWN_OUTCOME, unknown)):
        ledger.drop(reason, dropped.sum())
        kept &= ~dropped
    rows["terminated"] = hits | (rows["terminated"] & ~freed)
    rows["truncated"] = ~rows["terminated"] & (rows["truncated"] | freed)
    if rig.goal:  # which pays for every step later
        rows["reward"][was_hit] = np.nan
        return rows[kept]
    rows["reward"][hits] = rig.limit_reward
    for row in np.flatnonzero(kept & ~hits).tolist() if rig.reward else ():
        try:
            rows["reward"][row] = _reward(rows[row], rig)
        except BadReportError as error:
            ledger.bad_row(rows["line"][row], f": {error}")
            kept[row] = False
    is_told = kept & ~np.isnan(logged) & (logged > -MAX_REWARD)
    if (freed | (is_told & ~np.isclose(logged, rows["reward"], atol=0))).any():
        ledger.note("Its rewards are not those of this configuration's device.reward and limits, which replace them.")
    return rows[kept]


def _reward(row: Records, rig: Rig) -> float:
    if rig.at_next_tick and not rig.outputs and (pending := row["obs"][-1]) not in range(len(rig.actions)):
        raise BadReportError("unknown action", f"its pending action is {pending:g}, with {len(rig.actions)} actions")
    before, after = Situation(row["obs"], None), Situation(row["next_obs"], None)
    action = _as_action(row["action"].tolist())
    return reward_of(rig, Transition(before, action, np.nan, after, False, False))
