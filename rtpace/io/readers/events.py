"""Long logs, with one row for each change of a signal, sampled into a time series.

Home Assistant and InfluxDB export one signal after another, so the changes that are used are held in memory.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from rtpace.core.arrays import Floats, Ints, Records
from rtpace.core.errors import InputError
from rtpace.io.readers import cells
from rtpace.io.readers.actions import UNKNOWN, ActionReader
from rtpace.io.readers.block import BAD_ROW, BLOCK_ROWS, NAMES_LISTED, Block, Ledger
from rtpace.io.readers.columns import plain
from rtpace.io.readers.rows import PlantNumbers, Target, make_rows

MAX_CHANGES = 5_000_000
MAX_TICKS = 100_000_000
MAX_AGE_S = 3600.0

_GAPS = ("unavailable", "unknown")


class _Signal(NamedTuple):
    times_s: Floats
    values: Floats
    """NaN where it became unavailable."""

    def latest(self, times_s: Floats) -> Ints:
        return np.searchsorted(self.times_s, times_s, "right") - 1


def ticks(blocks: Iterable[Block], target: Target, ledger: Ledger) -> Iterator[Records]:
    """Rows one period apart, plant after plant. From here on the ledger counts ticks, not changes."""
    names = (*target.vocabulary.signals, "action", *["reward"] * (not target.computes_reward))
    ages = target.settings.max_age_s
    for name in ages if isinstance(ages, dict) else ():
        if name not in names:
            raise InputError(f"log.max_age_s names {name!r}, which is not one of {', '.join(names)}")
    collector = _Collector(names, target, ledger)
    for block in blocks:
        collector.add(block)
    plants = collector.signals()
    ledger.note(f"{ledger.rows:,} changes were sampled every {target.period_s:g} s, and the counts are of those ticks.")
    ledger.rows, ledger.position = ledger.dropped[BAD_ROW], "tick"
    for plant, signals in plants.items():
        yield from _sample(plant, signals, target, ledger)


class _Collector:
    def __init__(self, names: tuple[str, ...], target: Target, ledger: Ledger) -> None:
        self._names, self._target, self._ledger = names, target, ledger
        self._plants = PlantNumbers(ledger)
        self._actions = ActionReader(target.spec, target.settings)
        self._parts: list[Records] = []
        self._count = 0
        self._bad_lines: list[int] = []
        self._found: dict[str, str] = {}

    def add(self, block: Block) -> None:
        roles = self._target.vocabulary.event_columns(block.names)
        if roles is None:
            raise InputError(f"its columns change at line {block.lines[0]}")
        labels, places = cells.labels(block, roles["signal"])
        signals = np.array([self._signal(label) for label in labels])[places]
        column, used = block.columns[roles["value"]], signals != UNKNOWN
        words, places = cells.distinct(column)
        is_gap = np.array([cells.is_missing(word) or plain(str(word)) in _GAPS for word in words])[places]
        values = np.array([cells.number_or_word(word, block.decimal) for word in words])[places]
        acts = (signals == self._names.index("action")) & ~is_gap
        if acts.any():
            values[acts] = self._actions.indices(column[acts], block.decimal)
            block.blame(acts & (values == UNKNOWN), roles["value"], self._actions.complaint())
        block.blame(used & ~is_gap & ~np.isfinite(values), roles["value"], "is not a finite number, or unavailable")
        if "reward" in self._names:
            lowest, highest = self._target.spec.reward_limits
            outside = (signals == len(self._names) - 1) & ((values < lowest) | (values > highest))
            block.blame(outside, roles["value"], f"is outside the plant's reward_range [{lowest:g}, {highest:g}]")
        changes = {
            "line": block.lines,
            "signal": signals.astype(np.int16),
            "plant": self._plants.read(block, roles.get("plant")).astype(np.int16),
            "table": cells.numbers(block, roles["table"]).astype(np.float32) if "table" in roles else np.float32(0),
            "time_s": cells.times_s(block, roles["time"]),
            "value": np.where(is_gap, np.nan, values),
        }
        good = self._ledger.good_rows(block)
        self._bad_lines += block.lines[~good].tolist()
        self._parts.append(make_rows(changes)[good & used])
        self._count += len(self._parts[-1])
        if self._count > MAX_CHANGES:
            raise InputError(f"it has over {MAX_CHANGES:,} changes, which is the limit: split it by date")

    def _signal(self, label: str) -> int:
        """Home Assistant's sensor.angle is also known as angle."""
        mapping = self._target.settings.columns
        for index, name in enumerate(self._names):
            if plain(mapping.get(name, name)) in (plain(label), plain(label.partition(".")[2])) and label:
                if plain(self._found.setdefault(name, label)) != plain(label):
                    raise InputError(
                        f"both {self._found[name]!r} and {label!r} could be {name}: say which in log.columns"
                    )
                return index
        if len(self._ledger.ignored) < NAMES_LISTED and label[:60] not in self._ledger.ignored:
            self._ledger.ignored.append(label[:60])
        return UNKNOWN

    def signals(self) -> dict[int, dict[str, _Signal]]:
        for name in self._names:
            if name not in self._found:
                others = f"it also has {', '.join(map(repr, self._ledger.ignored)) or 'no others'}"
                fix = f"Name one with --set log.columns.{name}=SIGNAL{', or set device.reward' * (name == 'reward')}"
                raise InputError(f"it has no signal for {name}: {others}. {fix}")
        self._ledger.columns, self._ledger.actions_are = self._found, self._actions.way
        changes, self._parts = np.concatenate(self._parts), []
        plants: dict[int, dict[str, _Signal]] = {}
        for plant in np.unique(changes["plant"]).tolist():
            for index, name in enumerate(self._names):
                own = changes[(changes["plant"] == plant) & (changes["signal"] == index)]
                if len(own) == 0:
                    raise InputError(f"plant {plant} has no value for {name}")
                if np.ptp(own["table"]):
                    raise InputError(
                        f"{self._found[name]!r} comes in several series: export one, or name the tag that tells "
                        "plants apart with --set log.columns.plant=TAG"
                    )
                # A bad row may have been this signal's next change, so the value before it is not held.
                before_bad = np.searchsorted(own["line"], self._bad_lines) - 1
                own["value"][before_bad[before_bad >= 0]] = np.nan
                own = own[np.argsort(own["time_s"], kind="stable")]
                plants.setdefault(plant, {})[name] = _Signal(own["time_s"].copy(), own["value"].copy())
        return plants


def _sample(plant: int, signals: dict[str, _Signal], target: Target, ledger: Ledger) -> Iterator[Records]:
    period_s, ages = target.period_s, target.settings.max_age_s
    margin_s = target.settings.time_tolerance * period_s / 2
    action = signals["action"]
    switches_s = action.times_s[1:][np.diff(action.values) != 0]
    outages_s = np.sort(np.concatenate([signal.times_s[np.isnan(signal.values)] for signal in signals.values()]))
    first_s = max(signal.times_s[0] for signal in signals.values())
    # Ticks fall just after the moment of the period at which the action usually changes.
    turns = np.exp(2j * np.pi * (switches_s - first_s) / period_s).sum()
    start_s = first_s + (float(np.angle(turns)) / (2 * np.pi) * period_s + margin_s) % period_s
    count = math.floor((max(signal.times_s[-1] for signal in signals.values()) + 2 * margin_s - start_s) / period_s) + 1
    if count > MAX_TICKS:
        raise InputError(f"it spans {count:,} periods of {period_s:g} s, and the limit is {MAX_TICKS:,}: check --rate")
    for first in range(0, count, BLOCK_ROWS):
        steps = np.arange(first, min(first + BLOCK_ROWS, count))
        times_s = start_s + steps * period_s
        values, usable = {}, np.ones(len(steps), bool)
        for name, signal in signals.items():
            latest = signal.latest(times_s)
            values[name] = signal.values[latest]
            max_age_s = ages.get(name, MAX_AGE_S) if isinstance(ages, dict) else ages
            for reason, fails in (
                ("unavailable", np.isnan(values[name])),
                (f"over {max_age_s:g} s old (log.max_age_s)", times_s - signal.times_s[latest] > max_age_s + margin_s),
            ):
                ledger.drop(f"{name} was {reason}", int((usable & fails).sum()))
                usable &= ~fails
        rows = {
            "line": ledger.rows + np.arange(len(steps)),
            "skipped": 0,
            "plant": plant,
            "episode": 0,
            "time_s": times_s,
            "obs": np.column_stack([values[name] for name in target.vocabulary.signals]),
            "action": np.nan_to_num(values["action"]).astype(np.int64),
            "reward": values.get("reward", np.nan),
            "terminated": False,
            "truncated": False,
            "mixed": _any_between(switches_s, times_s, times_s + period_s - 2 * margin_s),
            "interrupted": _any_between(outages_s, times_s, times_s + period_s),
        }
        ledger.rows += len(steps)
        yield make_rows(rows)[usable]


def _any_between(moments_s: Floats, starts_s: Floats, ends_s: Floats) -> Records:
    return np.searchsorted(moments_s, starts_s, "right") < np.searchsorted(moments_s, ends_s, "right")
