"""A Gymnasium environment as a plant."""

import math
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers
from numpy.typing import ArrayLike

from rtpace.core.arrays import Floats
from rtpace.core.errors import InputError
from rtpace.core.models import FiniteModel
from rtpace.core.plant import Outcome, Plant
from rtpace.core.spec import MAX_OBSERVATIONS

Env = gymnasium.Env[Any, Any]

MAX_STATES = 2**53
"""A state's index travels as a float."""
MASK_KEY = "action_mask"
_MAX_NAMES = 4096  # far past a plant's limits: an image is refused before its pixels are named

# Any other wrapper may change rewards, observations or actions, and the table beneath it would then be wrong.
_NEUTRAL_WRAPPERS = (
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.TimeLimit,
)


class GymPlant(Plant):
    """Resets the environment once when it is made, to see whether it gives action masks."""

    masks_any_observation = False
    ignores_time_limits = False
    """The run then ends the episodes, however deep among the wrappers a TimeLimit sits."""

    def __init__(self, env: Env) -> None:
        if env.spec is not None:
            self.episode_steps = env.spec.max_episode_steps
        self._time_limits = [layer for layer in _wrappers_of(env) if isinstance(layer, wrappers.TimeLimit)]
        self.env = env
        self.period_s = getattr(env.unwrapped, "dt", None)  # as the classic and MuJoCo environments call it
        parts = env.observation_space.spaces if isinstance(env.observation_space, spaces.Dict) else {}
        self._observes_masks = MASK_KEY in parts
        self._space = _without_mask(parts, spaces.Dict) if self._observes_masks else env.observation_space
        self._declare_observations(self._space)
        self._declare_actions(env.action_space)
        self._reset(0)
        self._asks_for_masks = env.has_wrapper_attr("action_masks")
        self._masks = self._asks_for_masks or self._mask is not None
        self._table = self._read_table()
        if (table := self._table) is not None:
            self.reward_range = (float(table.reward.min(initial=0)), float(table.reward.max(initial=0)))
            columns = (table.state, table.action, table.next_state, table.reward, table.terminated)
            self._possible = set(zip(*(column.tolist() for column in columns), strict=True))

    def reset(self, rng: np.random.Generator) -> ArrayLike:
        return self._reset(int(rng.integers(2**32)))

    def step(self, observation: Floats, action: Any, rng: np.random.Generator) -> Outcome:
        space = self.env.action_space
        if isinstance(space, spaces.Box):
            command = action.astype(space.dtype).reshape(space.shape)
        else:
            command = action + self._first_action
        outcome = self._step_unlimited(command) if self.ignores_time_limits else self.env.step(command)
        _check_outcome(outcome, "step", ("observation", "reward", "terminated", "truncated", "info"))
        reached, reward, terminated, truncated, info = outcome
        following: Any = self._reach(reached, info)
        if self._mask is not None and not self._masks:
            raise InputError(f"step gives an {MASK_KEY} but reset does not: put it in the info of both")
        if self._table and (observation[0], action, following[0], reward, terminated) not in self._possible:
            self._table = None  # it leaves something out, such as Taxi's fickle passenger, so its TCE would be untrue
        return following, reward, terminated, truncated  # type: ignore[return-value]

    def _step_unlimited(self, command: Any) -> Any:
        """The environment may be the user's own object, so it gets its limits back."""
        limits = [layer._max_episode_steps for layer in self._time_limits]
        for layer in self._time_limits:
            layer._max_episode_steps = sys.maxsize
        try:
            return self.env.step(command)
        finally:
            for layer, limit in zip(self._time_limits, limits, strict=True):
                layer._max_episode_steps = limit

    def allowed_actions(self, observation: Floats) -> ArrayLike | None:
        mask: ArrayLike | None = self.env.get_wrapper_attr("action_masks")() if self._asks_for_masks else self._mask
        return mask

    @property
    def masks_actions(self) -> bool:
        return self._masks

    def model(self) -> FiniteModel | None:
        return self._table

    def flatten(self, observation: Any) -> ArrayLike:
        """From the environment's observation to the plant's."""
        space = self._space
        if self._observes_masks:
            observation = _without_mask(observation, dict)
        if isinstance(space, spaces.Box):
            return np.ravel(observation)
        if self.states is None:
            return np.asarray(spaces.flatten(space, observation))
        index = 0
        for digit, (first, count) in zip(_digit_values(space, observation), self._digits, strict=True):
            if not first <= digit < first + count:
                raise InputError(f"the observation {observation!r:.80} is not in {space}")
            index = index * count + digit - first
        return (index,)

    def _reset(self, seed: int) -> ArrayLike:
        outcome = self.env.reset(seed=seed)
        _check_outcome(outcome, "reset", ("observation", "info"))
        return self._reach(*outcome)

    def _reach(self, observation: Any, info: dict[str, Any]) -> ArrayLike:
        self._mask: ArrayLike | None = (observation if self._observes_masks else info).get(MASK_KEY)
        return self.flatten(observation)

    def _declare_observations(self, space: spaces.Space[Any]) -> None:
        self._digits = _digits(space)
        states = math.prod(count for _, count in self._digits)
        if self._digits and states <= MAX_STATES and (_is_plain(space) or spaces.flatdim(space) > MAX_OBSERVATIONS):
            self.observations, self.states = ("state",), states
        elif space.is_np_flattenable:
            self.observations = _numbered("obs", spaces.flatdim(space), space)
            if len(self.observations) > MAX_OBSERVATIONS and any(map(_digits, _parts(space).values())):
                raise InputError(
                    f"{space!s:.200} has {len(self.observations)} observations, with a flag for each discrete value, "
                    f"and the limit is {MAX_OBSERVATIONS}: put its indices in a Box, and name them in metric.discrete"
                )
        else:
            raise InputError(f"the observations must be a fixed count of numbers, not {space}")

    def _declare_actions(self, space: spaces.Space[Any]) -> None:
        if isinstance(space, spaces.Discrete):
            self.actions, self._first_action = _numbered("action", int(space.n), space), int(space.start)
        elif isinstance(space, spaces.Box) and space.is_bounded() and np.issubdtype(space.dtype, np.floating):
            self.actions = _numbered("action", space.low.size, space)
            self.action_range = (space.low.ravel().tolist(), space.high.ravel().tolist())
        else:
            raise InputError(f"the actions must be Discrete, or a Box of floats with finite bounds, not {space}")

    def _read_table(self) -> FiniteModel | None:
        """`P[state][action]` lists (probability, next state, reward, terminated), as in the toy-text environments."""
        if any(type(layer) not in _NEUTRAL_WRAPPERS for layer in _wrappers_of(self.env)):
            return None
        env = self.env.unwrapped
        table, states, actions = getattr(env, "P", None), env.observation_space, env.action_space
        if not (
            isinstance(table, dict) and isinstance(states, spaces.Discrete) and isinstance(actions, spaces.Discrete)
        ):
            return None
        mask_of: Callable[[int], Any] | None = getattr(env, "action_mask", None) if self._masks else None
        first_state, first_action = int(states.start), int(actions.start)
        try:
            rows = [
                (state - first_state, action - first_action, probability, reached - first_state, reward, terminated)
                for state, choices in table.items()
                for action, outcomes in choices.items()
                if not callable(mask_of) or mask_of(state)[action - first_action]
                for probability, reached, reward, terminated in outcomes
            ]
            return FiniteModel.from_rows(int(states.n), int(actions.n), rows)
        except (AttributeError, TypeError, ValueError):
            return None  # P is a common name, and this one means something else


def _check_outcome(outcome: Any, method: str, parts: tuple[str, ...]) -> None:
    """An environment that was written for the older Gym returns fewer parts."""
    if not (isinstance(outcome, tuple | list) and len(outcome) == len(parts) and isinstance(outcome[-1], Mapping)):
        raise InputError(
            f"a Gymnasium environment's {method} must return ({', '.join(parts)}), "
            f"where info is a dict, not {outcome!r:.200}"
        )


def _without_mask(parts: dict[str, Any], join: Callable[[dict[str, Any]], Any]) -> Any:
    """The rest of an observation, or of its space. A single part stands alone, so that it can be a finite state."""
    rest = {key: part for key, part in parts.items() if key != MASK_KEY}
    return next(iter(rest.values())) if len(rest) == 1 else join(rest)


def _wrappers_of(env: Env) -> Iterator[Env]:
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env


def _is_plain(space: spaces.Space[Any]) -> bool:
    """Other finite spaces are flattened while that fits, since their flags then let similar states share."""
    parts = space.spaces if isinstance(space, spaces.Tuple) else (space,)
    return isinstance(space, spaces.MultiDiscrete) or all(isinstance(part, spaces.Discrete) for part in parts)


def _digits(space: spaces.Space[Any]) -> list[tuple[int, int]]:
    """The first value and the count of values of each part of a finite space. Empty for any other space."""
    if isinstance(space, spaces.Discrete):
        return [(int(space.start), int(space.n))]
    if isinstance(space, spaces.MultiDiscrete):
        return list(zip(space.start.ravel().tolist(), space.nvec.ravel().tolist(), strict=True))
    if isinstance(space, spaces.MultiBinary):
        return [(0, 2)] * math.prod(space.shape)
    parts = [_digits(part) for part in _parts(space).values()]
    return [digit for part in parts for digit in part] if all(parts) else []


def _digit_values(space: spaces.Space[Any], observation: Any) -> list[Any]:
    if parts := _parts(space):
        if len(observation) != len(parts):
            raise InputError(f"the observation {observation!r:.80} is not in {space}")
        return [value for key, part in parts.items() for value in _digit_values(part, observation[key])]
    return list(np.ravel(observation).tolist())


def _parts(space: spaces.Space[Any]) -> dict[Any, spaces.Space[Any]]:
    if isinstance(space, spaces.Tuple):
        return dict(enumerate(space.spaces))
    return space.spaces if isinstance(space, spaces.Dict) else {}


def _numbered(stem: str, count: int, space: spaces.Space[Any]) -> tuple[str, ...]:
    if count > _MAX_NAMES:
        raise InputError(f"{space!s:.80} has {count:,} parts, and rtpace is for plants with a few")
    return tuple(f"{stem}_{index}" for index in range(count))
