"""From blocks of cells to checked rows of numbers.

Rows are a structured array. They always have `line`, `skipped`, `plant`, `episode`, `obs`, `action`, `reward`,
`terminated` and `truncated`, and have `next_obs`, `time_s`, `step`, `first`, `context`, `mask` and `next_mask`
if the log does. A continuous `action` is a row of values. For a goal, goal_steps.py names some more.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rtpace.config.schema.log import LogSection
from rtpace.config.schema.whole import MAX_PLANTS
from rtpace.core.arrays import Flags, Floats, Ints, Records
from rtpace.core.errors import InputError
from rtpace.core.spec import PlantSpec
from rtpace.logs.tables import cells
from rtpace.logs.tables.actions import action_reader
from rtpace.logs.tables.block import BAD_ROW, NAMES_LISTED, Block, Ledger
from rtpace.logs.tables.columns import Columns, Vocabulary, folded
from rtpace.logs.tables.doubts import ask_about_ends, with_time
from rtpace.logs.tables.times import LogClock


@dataclass(frozen=True)
class Target:
    """What a log is read for."""

    spec: PlantSpec
    settings: LogSection
    vocabulary: Vocabulary
    period_s: float
    is_period_fixed: bool
    """It is the plant's own, whatever the rate."""
    computes_reward: bool
    """There is a goal or a reward function, so a log needs no rewards, and those that it has do not count."""
    is_device: bool
    """A device that hits a limit ends its episode on less than any ordinary reward. Limits are judged later."""
    needs_times: bool
    is_our_own: bool = False
    stepwise: tuple[str, ...] = ()
    """Observations that jump, so that nothing lies between two of their values."""

    @property
    def needs_terminals(self) -> bool:
        """Only the log can say which steps are terminal."""
        return self.spec.can_terminate and not (self.is_device and self.computes_reward)

    def check_rewards(self, block: Block, column: str, rewards: Floats, rows: Flags) -> None:
        (lowest, highest), (least, most) = self.spec.declared_rewards, self.spec.reward_limits
        outside = rows & ((rewards < least) | (rewards > most))
        block.blame(outside, column, f"is outside the plant's reward_range [{lowest:g}, {highest:g}]")


def has(rows: Records, name: str) -> bool:
    return name in (rows.dtype.names or ())


def fields_of(rows: Records) -> dict[str, Any]:
    return {name: rows[name] for name in rows.dtype.names or ()}


def make_rows(fields: Mapping[str, Any]) -> Records:
    count = len(fields["line"])
    arrays = {name: np.asarray(values) for name, values in fields.items()}
    rows = np.empty(count, np.dtype([(name, a.dtype, a.shape[1:]) for name, a in arrays.items()], align=True))
    for name, array in arrays.items():
        rows[name] = array
    return rows


class PlantNumbers:
    """Plants that the log numbers keep their numbers. Those that it names get the lowest that are free."""

    def __init__(self, ledger: Ledger) -> None:
        self._numbers: dict[str, int] = {}
        self._ledger = ledger

    def read(self, block: Block, column: str | None) -> Ints:
        if column is None:
            return np.zeros(len(block.lines), np.int64)
        names, places = cells.labels(block, column)
        return np.array([self._number(folded(name)) if name else 0 for name in names])[places]

    def _number(self, name: str) -> int:
        if name not in self._numbers:
            free = set(range(MAX_PLANTS)) - set(self._numbers.values())
            if not free:
                raise InputError(f"it holds more than {MAX_PLANTS:,} plants, which is the limit")
            self._numbers[name] = next((number for number in free if str(number) == name), min(free))
            if str(self._numbers[name]) != name:
                self._ledger.named_plants[self._numbers[name]] = name[:60]
        return self._numbers[name]


class RowReader:
    def __init__(self, target: Target, ledger: Ledger, first: Block) -> None:
        self._target, self._ledger, self._names = target, ledger, first.names
        self.columns = columns = target.vocabulary.columns(first.names)
        self._is_series = not columns.next_obs
        self._roles = roles = self._roles_in_use(columns)
        if self._is_series:
            spoken_for = {*columns.roles.values(), *columns.context, *columns.mask} - {*roles.values()}
            free = replace(first, columns={name: one for name, one in first.columns.items() if name not in spoken_for})
            self._roles = roles = with_time(free, roles, target.settings, target.period_s)
        ask_about_ends(first, roles, target.settings, target.needs_terminals, self._is_series)
        self._clock = None
        if "time" in roles:
            self._clock = LogClock(first, roles["time"], target.settings, target.period_s, ledger, self._is_series)
        self._plants = PlantNumbers(ledger)
        # rtpace itself writes an index as `action`, and values as `action_0` and so on.
        are_values = target.is_our_own and columns.action[0].endswith("_0")
        settings = target.settings.model_copy(update={"actions_are": "values"} if are_values else {})
        self._actions = action_reader(target.spec, settings, favours_indices="next_obs_0" in columns.next_obs)
        ledger.columns = {role.removeprefix("obs:"): name for role, name in self._roles.items()}
        used = {*self._roles.values(), *columns.context, *columns.mask, *columns.next_mask}
        used |= set(self._clock.columns if self._clock else ())
        ledger.ignored = [name[:60] for name in first.names if name and name not in used][:NAMES_LISTED]

    def _roles_in_use(self, columns: Columns) -> dict[str, str]:
        roles, target = dict(columns.roles), self._target
        if "reward" not in roles and not target.computes_reward:
            raise InputError(
                "it has no column for reward: name one with --set log.columns.reward=COLUMN, or set device.reward"
            )
        if done := roles.get("done"):
            if target.spec.can_terminate and not {"terminated", "truncated"} & set(roles):
                raise InputError(
                    f"its column {done!r} does not tell a terminal state from a time limit: "
                    f"say which with --set log.columns.terminated={done} or --set log.columns.truncated={done}"
                )
        elif target.needs_terminals and "terminated" not in roles:
            self._ledger.note("No column says which steps are terminal, so none is taken to be.")
        if self._is_series and target.computes_reward:
            roles.pop("reward", None)
        if not (target.spec.goal and target.is_our_own):
            roles.pop("missed", None)
        if not self._is_series:
            roles.pop("step", None)
            roles.pop("first", None)
            if not target.needs_times:
                roles.pop("time", None)
        for masks in () if target.spec.box else (columns.mask, columns.next_mask):
            if len(masks) not in (0, len(target.spec.actions)):
                raise InputError(f"its masks have {len(masks)} columns, for {len(target.spec.actions)} actions")
        return roles

    def read(self, block: Block) -> Records:
        """The good rows. `skipped` counts the bad ones before each."""
        columns, roles, spec = self.columns, self._roles, self._target.spec
        if block.names != self._names and self._target.vocabulary.columns(block.names) != columns:
            raise InputError(f"its columns change at or soon after {self._ledger.position} {block.lines[0]}")
        fields: dict[str, Any] = {"line": block.lines, "plant": self._plants.read(block, roles.get("plant"))}
        parts: list[tuple[str, Sequence[str | None], Callable[[Block, str], Any]]] = [
            ("obs", columns.obs, self._observations),
            ("next_obs", columns.next_obs, self._observations),
            ("stated", columns.stated, cells.numbers),
            ("next_stated", columns.next_stated, cells.numbers),
            ("context", columns.context, cells.numbers),
            ("mask", columns.mask, cells.flags),
            ("next_mask", columns.next_mask, cells.flags),
        ]
        unknown = np.full(len(block.lines), np.nan)
        for field, names, read in parts:
            if names:
                fields[field] = np.column_stack([read(block, name) if name else unknown for name in names])
        fields["action"] = self._actions.read(block, columns.action, self._is_series)
        fields |= self._outcomes(block)
        fields["episode"] = 0
        if "episode" in roles:
            names, places = cells.labels(block, roles["episode"])
            fields["episode"] = np.array([hash(folded(name)) for name in names])[places]
        if self._clock:
            fields["time_s"] = self._clock.read(block)
        if "step" in roles:
            fields["step"] = cells.numbers(block, roles["step"])
        if "missed" in roles:
            fields["missed"] = missed = cells.numbers(block, roles["missed"])
            block.blame((missed < 0) | (missed >= 2**31), roles["missed"], "is not a count of ticks")
        if "first" in roles:
            fields["first"] = cells.flags(block, roles["first"])
        if "quality" in roles:
            block.blame(cells.poor_quality(block, roles["quality"]), roles["quality"], "says not to trust the row")
        had_limits = self._target.is_device and self._target.is_our_own
        if not spec.can_terminate and "terminated" in roles and not had_limits:
            hint = f"if it is a time limit, use --set log.columns.truncated={roles['terminated']}"
            block.blame(fields["terminated"], roles["terminated"], f"ends a plant that cannot terminate: {hint}")
        skipped_before = self._ledger.dropped[BAD_ROW]
        good = self._ledger.good_rows(block)
        self._actions.account(self._ledger)
        rows = make_rows({**fields, "skipped": skipped_before + np.cumsum(~good)})
        return rows if good.all() else rows[good]

    def _observations(self, block: Block, name: str) -> Floats:
        values, states = cells.numbers(block, name), self._target.spec.states
        if states is not None:
            is_index = (values >= 0) & (values < states) & (values == np.floor(values))
            block.blame(~is_index, name, f"is not a state's index, from 0 to {states - 1}")
        return values

    def _outcomes(self, block: Block) -> dict[str, Any]:
        roles, target = self._roles, self._target
        terminated, truncated, done = (
            cells.flags(block, roles[role]) if role in roles else np.zeros(len(block.lines), bool)
            for role in ("terminated", "truncated", "done")
        )
        if "terminated" not in roles and target.spec.can_terminate:
            terminated = done & ~truncated
        rewards = np.full(len(block.lines), np.nan)
        if "reward" in roles and target.computes_reward:  # read only to tell which steps a limit ended
            rewards = cells.numbers(replace(block, faults={}), roles["reward"], True)
        elif "reward" in roles:
            logged = cells.numbers(block, roles["reward"], self._is_series)
            is_penalty = terminated & target.is_device & (logged < target.spec.reward_limits[0])
            rewards = np.where(is_penalty, logged, np.clip(logged, *target.spec.declared_rewards))
            target.check_rewards(block, roles["reward"], logged, ~is_penalty)
        return {"reward": rewards, "terminated": terminated, "truncated": (truncated | done) & ~terminated}
