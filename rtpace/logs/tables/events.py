"""Long logs, with one row for each change of a signal, sampled into a time series.

Home Assistant and InfluxDB export one signal after another, so the changes that are used are held in memory.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import compress

import numpy as np

from rtpace.config.schema.log import MAX_AGE_S, MAX_SILENT_PERIODS
from rtpace.core.arrays import Ints, Records
from rtpace.core.errors import InputError
from rtpace.logs.tables import cells
from rtpace.logs.tables.actions import UNKNOWN, BoxReader, action_reader, is_unknown
from rtpace.logs.tables.block import BAD_ROW, BLOCK_ROWS, NAMES_LISTED, Block, Ledger
from rtpace.logs.tables.columns import plain
from rtpace.logs.tables.rows import PlantNumbers, Target, make_rows
from rtpace.logs.tables.signals import Acting, Signal, any_between
from rtpace.logs.tables.times import LogClock

MAX_CHANGES = 5_000_000
MAX_TICKS = 100_000_000

_GAPS = ("unavailable", "unknown")


def _outputs(target: Target) -> tuple[str, ...]:
    """The signals that hold the action."""
    box = target.spec.box
    return box.names if box and len(box.names) > 1 else ("action",)


def _set_points(target: Target) -> tuple[str, ...]:
    """The signals that a log may lack."""
    spec = target.spec
    tracks = spec.goal.tracks if spec.goal else ()
    return tuple(spec.observations[track.set_point] for track in tracks if track.to is not None)


def ticks(blocks: Iterable[Block], target: Target, ledger: Ledger) -> Iterator[Records]:
    """Rows one period apart, plant after plant. From here on the ledger counts ticks, not changes."""
    names = (*target.vocabulary.signals, *_outputs(target), *([] if target.computes_reward else ["reward"]))
    ages = target.settings.max_age_s
    for name in ages if isinstance(ages, dict) else ():
        if name not in names:
            raise InputError(f"log.max_age_s names {name!r}, which is not one of {', '.join(names)}")
    collector = _Collector((*_set_points(target), *names), target, ledger)
    for block in blocks:
        collector.add(block)
    plants = collector.signals()
    ledger.note(f"{ledger.rows:,} changes were sampled every {target.period_s:g} s, and the counts are of those ticks.")
    if "reward" in names:
        moment = "end" if target.settings.outcome_row == "next" else "start"
        ledger.note(f"Each step's reward is the one that stood at its {moment} (log.outcome_row).")
    ledger.rows, ledger.position = ledger.dropped[BAD_ROW], "tick"
    for plant, signals in plants.items():
        yield from _sample(plant, signals, target, ledger)


class _Collector:
    def __init__(self, names: tuple[str, ...], target: Target, ledger: Ledger) -> None:
        self._names, self._target, self._ledger = names, target, ledger
        self._plants = PlantNumbers(ledger)
        self._actions = action_reader(target.spec, target.settings)
        self._parts: list[Records] = []
        self._count = 0
        self._bad_lines: list[int] = []
        self._found: dict[str, str] = {}
        self._plant_column: str | None = None
        self._clock: LogClock | None = None

    def add(self, block: Block) -> None:
        roles = self._target.vocabulary.event_columns(block.names)
        if roles is None:
            raise InputError(f"its columns change at line {block.lines[0]}")
        self._plant_column = roles.get("plant", self._plant_column)
        self._clock = self._clock or LogClock(
            block, roles["time"], self._target.settings, self._target.period_s, self._ledger, is_series=False
        )
        labels, places = cells.labels(block, roles["signal"])
        signals = np.array([self._signal(label) for label in labels])[places]
        column, used = block.columns[roles["value"]], signals != UNKNOWN
        words, places = cells.distinct(column)
        numbers = cells.floats(np.fromiter(words, object, len(words)), block.decimal)
        is_gap = np.isnan(numbers)
        is_gap[is_gap] = [cells.is_missing(word) or plain(str(word)) in _GAPS for word in compress(words, is_gap)]
        values, is_gap = numbers[places], is_gap[places]
        if "quality" in roles:
            is_gap |= cells.poor_quality(block, roles["quality"])
        reader, outputs = self._actions, _outputs(self._target)
        for part, name in enumerate(outputs):
            if not (acts := (signals == self._names.index(name)) & ~is_gap).any():
                continue
            if isinstance(reader, BoxReader) and len(outputs) > 1:
                actions, complaint = reader.of_part(part, values[acts])[:, None], reader.complaint(part)
            else:
                actions, complaint = reader.of_column(column[acts], block.decimal), reader.complaint()
            wrong = acts.copy()
            values[acts], wrong[acts] = actions.ravel(), is_unknown(actions)
            block.blame(wrong, roles["value"], complaint)
        block.blame(used & ~is_gap & ~np.isfinite(values), roles["value"], "is not a finite number, or unavailable")
        if "reward" in self._names:
            self._target.check_rewards(block, roles["value"], values, signals == len(self._names) - 1)
        changes = {
            "line": block.lines,
            "signal": signals.astype(np.int16),
            "plant": self._plants.read(block, roles.get("plant")).astype(np.int16),
            "table": cells.numbers(block, roles["table"]).astype(np.float32) if "table" in roles else np.float32(0),
            "time_s": self._clock.read(block),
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
        mapping, spec = self._target.settings.columns, self._target.spec
        for index, name in enumerate(self._names):
            ours = (name, *spec.actions) if name == "action" and spec.box and spec.goal else (name,)
            wanted = [mapping[one] for one in ours if one in mapping] or ours
            if label and {*map(plain, filter(None, wanted))} & {plain(label), plain(label.partition(".")[2])}:
                if plain(self._found.setdefault(name, label)) != plain(label):
                    raise InputError(
                        f"both {self._found[name]!r} and {label!r} could be {name}: say which in log.columns"
                    )
                return index
        if len(self._ledger.ignored) < NAMES_LISTED and label[:60] not in self._ledger.ignored:
            self._ledger.ignored.append(label[:60])
        return UNKNOWN

    def signals(self) -> dict[int, dict[str, Signal]]:
        optional = [name for name in _set_points(self._target) if not self._target.settings.columns.get(name)]
        for name in self._names:
            if name not in self._found and name not in optional:
                others = f"it also has {', '.join(map(repr, self._ledger.ignored)) or 'no others'}"
                fix = f"Name one with --set log.columns.{name}=SIGNAL"
                fix += ", or set device.reward" if name == "reward" else ""
                raise InputError(f"it has no signal for {name}: {others}. {fix}")
        self._ledger.columns = self._found | ({"plant": self._plant_column} if self._plant_column else {})
        self._actions.account(self._ledger)
        changes, self._parts = np.concatenate(self._parts), []
        plants: dict[int, dict[str, Signal]] = {}
        for plant in np.unique(changes["plant"]).tolist():
            for index, name in enumerate(self._names):
                own = changes[(changes["plant"] == plant) & (changes["signal"] == index)]
                if len(own) == 0 and name in optional:
                    continue
                if len(own) == 0:
                    hint = f": if {self._plant_column!r} does not tell plants apart, use --set log.columns.plant="
                    label = self._ledger.named_plants.get(plant, plant)
                    raise InputError(f"plant {label!r} has no value for {name}{hint if self._plant_column else ''}")
                plants.setdefault(plant, {})[name] = self._in_order(own, self._found[name])
        return plants

    def _in_order(self, changes: Records, label: str) -> Signal:
        """One signal of one plant."""
        order = np.argsort(changes["time_s"], kind="stable")
        if np.ptp(changes["table"]) or _are_two_series(changes, order):
            raise InputError(
                f"{label!r} comes in several series: export one, or name the column that tells "
                "plants apart with --set log.columns.plant=COLUMN"
            )
        # A bad row may have been this signal's next change, so the value that came before it is not held.
        is_newest_first = changes["time_s"][0] > changes["time_s"][-1]
        earlier = np.searchsorted(changes["line"], self._bad_lines) - (0 if is_newest_first else 1)
        changes["value"][earlier[(earlier >= 0) & (earlier < len(changes))]] = np.nan
        return Signal(changes["time_s"][order], changes["value"][order])


def _are_two_series(changes: Records, order: Ints) -> bool:
    """The log goes through the same stretch of time twice or more, each time in order, and with other values."""
    passes = np.append(0, np.cumsum(np.diff(changes["time_s"]) < 0))
    if passes[-1] > len(changes) / 4:  # newest first, or in no order
        return False
    disagree = (np.diff(passes[order]) != 0) & (np.abs(np.diff(changes["value"][order])) > 0)
    times_s, values = changes["time_s"][order], changes["value"][order]
    is_repeat = (np.diff(times_s) == 0) & (np.diff(values) == 0)  # as where two downloads overlap
    disagree[1:] &= ~is_repeat[:-1]
    return bool(disagree.sum() > max(passes[-1], len(changes) / 4))


def _sample(plant: int, signals: dict[str, Signal], target: Target, ledger: Ledger) -> Iterator[Records]:
    period_s, ages = target.period_s, target.settings.max_age_s
    acting = Acting([signals[name] for name in _outputs(target)], target)
    margin_s = acting.margin_s
    # A set point holds however old it is, and no step is dropped for want of one.
    wishes = {name: signals.pop(name) for name in _set_points(target) if name in signals}
    outages_s = np.sort(np.concatenate([signal.times_s[np.isnan(signal.values)] for signal in signals.values()]))
    first_s = max(signal.times_s[0] for signal in signals.values())
    # Ticks fall just after the moment of the period at which the action usually changes.
    start_s = first_s + (acting.phase_s(first_s) + margin_s) % period_s
    count = math.floor((max(signal.times_s[-1] for signal in signals.values()) + 2 * margin_s - start_s) / period_s) + 1
    if count > MAX_TICKS:
        raise InputError(f"it spans {count:,} periods of {period_s:g} s, and the limit is {MAX_TICKS:,}: check --rate")
    _note_slow_signals(signals, target, ledger)
    changes_s = np.unique(np.concatenate([signal.times_s for signal in signals.values()]))
    silences_s = np.append(np.diff(changes_s), 0.0)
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
        if not ages:  # the default age suits a room, but would fill a fast rig's outage with steps that never were
            last = np.searchsorted(changes_s, times_s, "right") - 1
            is_silent = (silences_s[last] > MAX_SILENT_PERIODS * period_s) & (times_s - changes_s[last] > period_s)
            reason = f"no signal changed for over {MAX_SILENT_PERIODS} periods (set log.max_age_s to hold values)"
            ledger.drop(reason, int((usable & is_silent).sum()))
            usable &= ~is_silent
        actions, mixed = acting.held(times_s)
        if target.spec.box and target.computes_reward:  # a PID may act more often than once a period
            actions, mixed = np.where(mixed[:, None], acting.means(times_s), actions), np.zeros(len(steps), bool)
        rows = {
            "line": ledger.rows + np.arange(len(steps)),
            "skipped": 0,
            "plant": plant,
            "episode": 0,
            "time_s": times_s,
            "obs": np.column_stack([values[name] for name in target.vocabulary.signals]),
            "action": actions,
            "reward": values.get("reward", np.nan),
            "terminated": False,
            "truncated": False,
            "mixed": mixed,
            "interrupted": any_between(outages_s, times_s, times_s + period_s),
        }
        if added := target.vocabulary.added:
            absent = np.full(len(steps), np.nan)
            rows["stated"] = np.column_stack([wishes[name].at(times_s) if name in wishes else absent for name in added])
        ledger.rows += len(steps)
        yield make_rows(rows)[usable]


def _note_slow_signals(signals: dict[str, Signal], target: Target, ledger: Ledger) -> None:
    for name in target.vocabulary.signals:
        intervals_s = np.diff(signals[name].times_s)
        if len(intervals_s) and (usual_s := float(np.median(intervals_s))) > 2 * target.period_s:
            ledger.note(
                f"{name} usually changes only every {usual_s:.3g} s, so most steps show it standing still. "
                "If that is how often it is reported, lower --rate."
            )
