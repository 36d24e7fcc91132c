"""Which of a log's columns holds what."""

import difflib
import re
import unicodedata
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

from rtpace.config.schema.log import TIME_UNITS_S
from rtpace.core.errors import InputError
from rtpace.logs.tables.block import NAMES_LISTED

_OBSERVATION = ("obs", "observation", "observations", "state")
_ACTION = ("action", "actions")
_TIMES = (
    *(f"{stem}_{unit}" for stem in ("time", "timestamp") for unit in TIME_UNITS_S),
    *("t_s", "t_ms", "t_us", "t_ns"),  # t_min is more likely a temperature
    *("timestamp", "time_stamp", "datetime", "date_time", "date/time", "time", "_time", "t"),
)


def _identifiers(*stems: str) -> tuple[str, ...]:
    return tuple(stem + ending for stem in stems for ending in ("_id", "_index", "_idx", "_number", "_no", "", "_name"))


_ROLES = {
    "action": (*_ACTION, "action_0", "actions_0"),
    "reward": ("reward", "rewards", "reward_0", "rewards_0"),
    "terminated": ("terminated", "terminal", "terminals", "terminals_0", "termination", "terminations"),
    "truncated": ("truncated", "timeout", "timeouts", "timeouts_0", "truncation", "truncations"),
    "done": ("done", "dones", "dones_0"),
    "first": ("is_first", "episode_start", "episode_starts", "episode_starts_0", "new_episode"),
    "time": _TIMES,
    "plant": ("plant", *_identifiers("plant", "env", "device", "rig", "robot", "machine"), "room_id"),
    "episode": ("episode", *_identifiers("episode", "ep", "trajectory", "traj", "rollout", "trial", "run")),
    "step": ("step", "step_index", "frame_index", "timestep"),
    "quality": ("quality",),
    "missed": ("missed",),
}
_EVENT_ROLES = {
    "signal": ("_field", "entity_id", "signal"),
    "value": ("_value", "value", "state"),
    "time": ("last_changed", *_TIMES),
    "plant": (*_ROLES["plant"], *_identifiers("room", "zone")),
    "quality": _ROLES["quality"],
    "table": ("table",),
}
ROLE_NAMES = (*_ROLES, *_EVENT_ROLES)
_LABELS = ("plant", "episode", "signal", "value")
_BY_NUMBER = re.compile(r"(?:column_)?([1-9]\d{0,3})")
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
        # An action's parts come before `action`, which would otherwise take the first of them for the whole.
        self._roles = {part: (part, *_nth(_ACTION, index, 2)) for index, part in enumerate(action_parts)} | _ROLES
        for index, name in enumerate((*observations, *added)):
            general = _nth(_OBSERVATION, index, max(len(observations), index + 1))
            following = (f"next_{name}", f"{name}_next", *(f"next_{other}" for other in general))
            if mapping.get(name):
                following = (f"next_{mapping[name]}", f"{mapping[name]}_next", *following)
            self._roles |= {f"obs:{name}": (name, *general), f"obs:next_{name}": following}
        self._known = {
            plain(f"column_{name}" if name.isdecimal() else name): role
            for role, names in (*_EVENT_ROLES.items(), *self._roles.items())
            for name in filter(None, (*names, self._mapped(role)))
        }
        self.has_numbers = any(map(_BY_NUMBER.fullmatch, mapping.values()))
        """Some column is named by its place."""
        ours = list(dict.fromkeys(role.removeprefix("obs:") for role in (*self._roles, *_EVENT_ROLES)))
        for name in mapping:
            if name not in ours:
                raise InputError(f"log.columns.{name} is nothing that a log can hold: there are {', '.join(ours)}")

    def without_mapping(self) -> "Vocabulary":
        return Vocabulary(self.observations, len(self.signals), self._action_parts, {}, self.added)

    def knows(self, column: str) -> bool:
        return plain(column) in self._known or bool(_NUMBERED.fullmatch(plain(column)))

    def is_label(self, column: str) -> bool:
        """Its cells are words, even if they look like numbers."""
        return self._known.get(plain(column)) in _LABELS

    def wants_array(self, name: str) -> bool:
        """It may also hold several numbers to a row."""
        return (
            self.knows(name) or self.knows(f"{name}_0") or any(one.startswith(plain(f"{name}_")) for one in self._known)
        )

    def event_columns(self, names: Sequence[str]) -> dict[str, str] | None:
        """None unless this is a long log, with one row for each change of a signal."""
        plains = set(map(plain, names))
        for role in ("signal", "value"):
            if not (self._mapped(role) or plains & set(_EVENT_ROLES[role])):
                return None
        if plains & {"actions", *(plain(self._mapped(one) or one) for one in ("action", *self._action_parts))}:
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

    def _find(self, roles: Mapping[str, tuple[str, ...]], names: Sequence[str]) -> dict[str, str]:
        """Mapped roles choose first, then observations, and no column serves twice."""
        found: dict[str, str] = {}
        for role in sorted(roles, key=lambda role: (self._mapped(role) is None, not role.startswith("obs:"))):
            mapped = self._mapped(role)
            free = [name for name in names if name not in found.values()]
            matches = _matches(roles[role] if mapped is None else [mapped] if mapped else [], free)
            if not matches and (number := _BY_NUMBER.fullmatch(mapped or "")):
                matches = [name for name in names[int(number[1]) - 1 :][:1] if name in free]
            if matches:
                found[role] = matches[0]
                if len(matches) > 1:
                    ours = role.removeprefix("obs:")
                    choices = " or ".join(f"--set log.columns.{ours}={names.index(name) + 1}" for name in matches[:4])
                    raise InputError(
                        f"it has {len(matches)} columns for {ours} ({listed(matches)}): pick with {choices}"
                    )
            elif mapped:
                raise InputError(f"log.columns names {mapped!r}, but it has no such column: there are {listed(names)}")
        return found

    @staticmethod
    def _lacks(name: str, names: Sequence[str], taken: Container[str]) -> InputError:
        guess = difflib.get_close_matches(name, [one for one in names if one not in taken], 1, 0.5) or ["COLUMN"]
        return InputError(
            f"it has no column for {name}: there are {listed(names)}. "
            f"Name one with --set 'log.columns.{name}={guess[0]}'"
        )


def _nth(stems: Sequence[str], index: int, count: int) -> tuple[str, ...]:
    return (*(f"{stem}_{index}" for stem in stems), *(stems if count == 1 else ()))


def _matches(candidates: Sequence[str], names: Sequence[str]) -> list[str]:
    for candidate in candidates:
        exact = [name for name in names if name.rstrip() == candidate]
        if found := exact or [name for name in names if plain(name) == plain(candidate)]:
            return found
    return []


def listed(names: Sequence[str]) -> str:
    first = ", ".join(f"{name.strip()!r:.40}" for name in names[:NAMES_LISTED])
    return f"{first}{' and more' if len(names) > NAMES_LISTED else ''}"
