"""Which of a log's columns holds what."""

import difflib
import re
import unicodedata
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from rtpace.core.errors import InputError
from rtpace.logs.tables.block import NAMES_LISTED

CellKind = Literal["number", "flag", "label"]

_OBSERVATION = ("obs", "observation", "observations", "state")
_ACTION = ("action", "actions")
TIME_UNITS_S = {
    **dict.fromkeys(("s", "sec", "secs", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "\N{GREEK SMALL LETTER MU}s", "micros", "microseconds"), 1e-6),
    "ns": 1e-9,
    **dict.fromkeys(("min", "minutes"), 60.0),
    **dict.fromkeys(("h", "hours"), 3600.0),
}
_TIMES = (
    *(f"{stem}_{unit}" for stem in ("time", "timestamp") for unit in TIME_UNITS_S),
    *("t_s", "t_ms", "t_us", "t_ns"),  # t_min is more likely a temperature
    *("timestamp", "time_stamp", "datetime", "date_time", "date/time", "time", "_time", "t"),
)


def _identifiers(*stems: str) -> tuple[str, ...]:
    return tuple(stem + ending for stem in stems for ending in ("_id", "_index", "_idx", "_number", "_no", "", "_name"))


_ROLES: dict[str, tuple[CellKind, tuple[str, ...]]] = {
    "action": ("number", (*_ACTION, "action_0", "actions_0")),
    "reward": ("number", ("reward", "rewards", "reward_0", "rewards_0")),
    "terminated": ("flag", ("terminated", "terminal", "terminals", "terminals_0", "termination", "terminations")),
    "truncated": ("flag", ("truncated", "timeout", "timeouts", "timeouts_0", "truncation", "truncations")),
    "done": ("flag", ("done", "dones", "dones_0")),
    "first": ("flag", ("is_first", "episode_start", "episode_starts", "episode_starts_0", "new_episode")),
    "time": ("number", _TIMES),
    "plant": ("label", ("plant", *_identifiers("plant", "env", "device", "rig", "robot", "machine"), "room_id")),
    "episode": ("label", ("episode", *_identifiers("episode", "ep", "trajectory", "traj", "rollout", "trial", "run"))),
    "step": ("number", ("step", "step_index", "frame_index", "timestep")),
    "quality": ("flag", ("quality",)),
    "missed": ("number", ("missed",)),
}
_EVENT_ROLES: dict[str, tuple[CellKind, tuple[str, ...]]] = {
    "signal": ("label", ("_field", "entity_id", "signal")),
    "value": ("label", ("_value", "value", "state")),
    "time": ("number", ("last_changed", *_ROLES["time"][1])),
    "plant": ("label", (*_ROLES["plant"][1], *_identifiers("room", "zone"))),
    "quality": _ROLES["quality"],
    "table": ("number", ("table",)),
}
ROLE_NAMES = (*_ROLES, *_EVENT_ROLES)
_NUMBERED = re.compile(r"(context|mask|next_mask)_\d+")


def folded(text: str) -> str:
    """Letter case and spacing make no difference to a word in a cell."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def plain(name: str) -> str:
    """Nor do hyphens and brackets to a name, so "Time (s)" is time_s, and "obs[0]" is obs_0."""
    return re.sub(r"[ ()\[\]-]+", "_", folded(name).lstrip("# ").rstrip(")]"))


@dataclass(frozen=True)
class Columns:
    """The log's names. An empty tuple, or None, is a part that the log lacks."""

    obs: tuple[str, ...]
    next_obs: tuple[str, ...]
    stated: tuple[str | None, ...]
    next_stated: tuple[str | None, ...]
    """For each observation that a goal adds."""
    action: tuple[str, ...]
    context: tuple[str, ...]
    mask: tuple[str, ...]
    next_mask: tuple[str, ...]
    roles: dict[str, str]
    """Every column in use, by our name for it."""


class Vocabulary:
    """The names that a plant's logs may use."""

    def __init__(
        self,
        observations: Sequence[str],
        signals: int,
        action_parts: Sequence[str],
        mapping: Mapping[str, str],
        added: Sequence[str] = (),
    ) -> None:
        """A time series holds only the first `signals` observations. `action_parts` names an action's numbers.

        A log may also hold any of the observations that a goal has `added`.
        """
        self.observations, self.added = tuple(observations), tuple(added)
        self.signals = self.observations[:signals]
        self._mapping = mapping
        self._action_parts = tuple(action_parts)
        self._roles: dict[str, tuple[CellKind, tuple[str, ...]]] = {
            # Before `action`, which would otherwise take the first of several numbers for the whole.
            **{part: ("number", (part, *_nth(_ACTION, index, 2))) for index, part in enumerate(action_parts)},
            **_ROLES,
        }
        for index, name in enumerate((*observations, *added)):
            general = _nth(_OBSERVATION, index, max(len(observations), index + 1))
            following = (f"next_{name}", f"{name}_next", *(f"next_{other}" for other in general))
            if mapping.get(name):
                following = (f"next_{mapping[name]}", f"{mapping[name]}_next", *following)
            self._roles[f"obs:{name}"] = ("number", (name, *general))
            self._roles[f"obs:next_{name}"] = ("number", following)
        self._kinds: dict[str, CellKind] = {}
        for roles in (_EVENT_ROLES, self._roles):
            for kind, names in roles.values():
                self._kinds |= dict.fromkeys(map(plain, names), kind)
        for role, (kind, _) in (_EVENT_ROLES | self._roles).items():
            if mapped := self._mapped(role):
                self._kinds[plain(mapped)] = kind
        ours = list(dict.fromkeys(role.removeprefix("obs:") for role in (*self._roles, *_EVENT_ROLES)))
        for name in mapping:
            if name not in ours:
                raise InputError(f"log.columns.{name} is nothing that a log can hold: there are {', '.join(ours)}")

    def without_mapping(self) -> "Vocabulary":
        return Vocabulary(self.observations, len(self.signals), self._action_parts, {}, self.added)

    def kind(self, column: str) -> CellKind | None:
        """None for a column that cannot be of use."""
        name = plain(column)
        return self._kinds.get(name) or ("number" if _NUMBERED.fullmatch(name) else None)

    def wants_array(self, name: str) -> bool:
        """It may also hold several numbers to a row."""
        return bool(self.kind(name)) or self.wants_parts(f"{name}_")

    def wants_parts(self, prefix: str) -> bool:
        """Some column of use has a name that starts so."""
        start = plain(prefix)
        return bool(self.kind(f"{prefix}0")) or any(name.startswith(start) for name in self._kinds)

    def is_header(self, names: Sequence[str]) -> bool:
        """These names are enough to read a log by."""
        try:
            return bool(self.event_columns(names) or self.columns(names))
        except InputError:
            return False

    def event_columns(self, names: Sequence[str]) -> dict[str, str] | None:
        """None unless this is a long log, with one row for each change of a signal."""
        plains = set(map(plain, names))
        for role in ("signal", "value"):
            if not plains & {plain(name) for name in (*_EVENT_ROLES[role][1], self._mapped(role)) if name}:
                return None
        if plains & {plain(self._mapped("action") or "action"), "actions"}:
            return None
        found = self._find(_EVENT_ROLES, names)
        if "time" not in found:
            raise self._lacks("time", names, found.values())
        return found

    def found(self, names: Sequence[str]) -> dict[str, str]:
        """From our names to the log's, with no complaint about those that it lacks."""
        return {role.removeprefix("obs:"): name for role, name in self._find(self._roles, names).items()}

    def columns(self, names: Sequence[str]) -> Columns:
        found = self._find(self._roles, names)
        is_paired = any(f"obs:next_{name}" in found for name in self.observations)
        obs = [f"obs:{name}" for name in (self.observations if is_paired else self.signals)]
        next_obs = [f"obs:next_{name}" for name in self.observations] if is_paired else []
        by_parts = bool(self._action_parts) and all(part in found for part in self._action_parts)
        needs_parts = by_parts or bool(self.added and self._action_parts and "action" not in found)
        action = list(self._action_parts) if needs_parts else ["action"]
        for role in (*obs, *next_obs, *action):
            if role not in found:
                raise self._lacks(role.removeprefix("obs:"), names, found.values())
        by_plain = {plain(name): name for name in names}
        for stems, count in ((_OBSERVATION, len(self.observations)), (_ACTION, len(action))):
            for stem in stems:
                if f"{stem}_{count}" in by_plain and by_plain.get(f"{stem}_0") in found.values():
                    self._check_surplus(stem, count, by_plain)

        def numbered(stem: str) -> tuple[str, ...]:
            count = next(index for index in range(len(names) + 1) if f"{stem}_{index}" not in by_plain)
            return tuple(by_plain[f"{stem}_{index}"] for index in range(count))

        stated = [f"obs:{name}" for name in self.added]
        next_stated = [f"obs:next_{name}" for name in self.added] if is_paired else []
        optional = (role for role in (*stated, *next_stated, *_ROLES) if role in found and role != "action")
        in_use = (*obs, *next_obs, *action, *optional)
        return Columns(
            obs=tuple(found[role] for role in obs),
            next_obs=tuple(found[role] for role in next_obs),
            stated=tuple(map(found.get, stated)),
            next_stated=tuple(map(found.get, next_stated)),
            action=tuple(found[role] for role in action),
            context=numbered("context"),
            mask=numbered("mask"),
            next_mask=numbered("next_mask"),
            roles={role: found[role] for role in in_use},
        )

    def _check_surplus(self, stem: str, count: int, names: Container[str]) -> None:
        """Columns with no names can be a goal's only if there are just as many."""
        surplus = f"it has a column {stem}_{count}, which is more than this plant's {count}"
        if not self.added or stem in _ACTION:
            raise InputError(surplus)
        whole = count + len(self.added)
        if f"{stem}_{whole - 1}" not in names or f"{stem}_{whole}" in names:
            raise InputError(f"{surplus}, but not its goal's {whole}: of a run with another goal, give the folder")

    def _mapped(self, role: str) -> str | None:
        """An observation that shares its name with a role, such as `time`, has the mapping to itself."""
        return None if role in self.observations else self._mapping.get(role.removeprefix("obs:"))

    def _find(self, roles: Mapping[str, tuple[CellKind, tuple[str, ...]]], names: Sequence[str]) -> dict[str, str]:
        """Mapped roles choose first, then observations, and no column serves twice."""
        found: dict[str, str] = {}
        for role in sorted(roles, key=lambda role: (self._mapped(role) is None, not role.startswith("obs:"))):
            mapped = self._mapped(role)
            free = [name for name in names if name not in found.values()]
            if matches := _matches(roles[role][1] if mapped is None else [mapped] if mapped else [], free):
                found[role] = matches[0]
                if len(matches) > 1:
                    ours = role.removeprefix("obs:")
                    raise InputError(f"it has {len(matches)} columns for {ours}: {', '.join(map(repr, matches))}")
            elif mapped:
                raise InputError(f"log.columns names {mapped!r}, but it has no such column: {_listed(names)}")
        return found

    @staticmethod
    def _lacks(name: str, names: Sequence[str], taken: Container[str]) -> InputError:
        guess = difflib.get_close_matches(name, [one for one in names if one not in taken], 1, 0.5) or ["COLUMN"]
        return InputError(
            f"it has no column for {name}: {_listed(names)}. Name one with --set 'log.columns.{name}={guess[0]}'"
        )


def _nth(stems: Sequence[str], index: int, count: int) -> tuple[str, ...]:
    return (*(f"{stem}_{index}" for stem in stems), *(stems if count == 1 else ()))


def _matches(candidates: Sequence[str], names: Sequence[str]) -> list[str]:
    for candidate in candidates:
        exact = [name for name in names if name == candidate]
        if found := exact or [name for name in names if plain(name) == plain(candidate)]:
            return found
    return []


def _listed(names: Sequence[str]) -> str:
    first = ", ".join(f"{name!r:.40}" for name in names[:NAMES_LISTED])
    return f"there are {first}{' and more' if len(names) > NAMES_LISTED else ''}"
