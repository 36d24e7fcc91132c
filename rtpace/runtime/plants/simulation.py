"""One tick of a plant that runs in this process."""

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from rtpace.config.setup import Setup, Station
from rtpace.core.errors import InputError
from rtpace.core.snapshot import HeldPolicy
from rtpace.core.spec import PlantSpec
from rtpace.core.states import State
from rtpace.host.stopping import Hung
from rtpace.host.user_code import failure
from rtpace.runtime.plants.progress import RECENT_RETURNS, Progress


class Scoreboard:
    """What all the plants have done so far, for the live view."""

    def __init__(self, setup: Setup) -> None:
        self._spec = setup.header.spec
        self._total_steps = _total([station.steps for station in setup.stations])
        self._total_episodes = _total([station.episodes for station in setup.stations])
        self.steps = 0
        self.episodes = 0
        self.returns: deque[float] = deque(maxlen=RECENT_RETURNS)
        self.final_observation: tuple[float, ...] = ()

    def progress(self, phase: str, elapsed_s: float, **learner: Any) -> Progress:
        return Progress(
            plant=self._spec.name,
            phase=phase,
            steps=self.steps,
            total_steps=self._total_steps,
            episodes=self.episodes,
            total_episodes=self._total_episodes,
            elapsed_s=elapsed_s,
            recent_returns=tuple(self.returns),
            observation_names=self._spec.observations,
            final_observation=self.final_observation,
            **learner,
        )


def _total(budgets: list[int | None]) -> int | None:
    return None if None in budgets else sum(filter(None, budgets))


class Simulation:
    """A plant and its controller. `clock_ns` times the decisions, and is `int` where there is no clock."""

    def __init__(
        self,
        station: Station,
        spec: PlantSpec,
        policy: HeldPolicy,
        seed: int,
        scoreboard: Scoreboard,
        clock_ns: Callable[[], int] = int,
        boot: int = 0,
    ) -> None:
        self.station = station
        self.controller = station.controller(policy, seed, boot)
        self.finished = False
        self.last_return = 0.0
        self._spec = spec
        self._reward_limits = spec.reward_limits
        self._scoreboard = scoreboard
        self._clock_ns = clock_ns
        self._rng = np.random.default_rng([seed, station.index, boot])
        self._state: State | None = None
        self._return = 0.0
        self._vectors = None if station.plant.action_range is None else spec.action_values

    def tick(self, time_ns: int = 0, lateness_ns: int = 0, missed: int = 0, has_policy: bool = True) -> bytes:
        """Decide, step the plant, and return the sample record."""
        station, controller = self.station, self.controller
        try:
            state = self._state or self._read(station.plant.reset(self._rng), False)
            started_ns = self._clock_ns()
            decision = controller.decide(state, has_policy)
            timing = (time_ns, lateness_ns, self._clock_ns() - started_ns, missed)
            command = decision.action if self._vectors is None else np.array(self._vectors[decision.action])
            outcome = station.plant.step(state.observation, command, self._rng)
            reward, terminated, truncated = self._check(outcome)
            reached = self._read(outcome[0], terminated)
        except (Exception, SystemExit, Hung) as error:
            where = f"plant {station.index} ({self._spec.name}), episode {controller.episode}, step {controller.step}"
            problem = failure("its code", error)
            raise type(problem)(f"{where}: {problem}") from error
        truncated = not terminated and (truncated or controller.step + 1 == station.episode_steps)
        sample = controller.record(decision, reward, reached, terminated, truncated, timing)
        self._state = reached
        self._return += reward
        self._scoreboard.steps += 1
        if terminated or truncated:
            self._end_episode(reached)
        self.finished = controller.sequence == station.steps or controller.episode == station.episodes
        return sample

    def _end_episode(self, reached: State) -> None:
        self.last_return, self._return, self._state = self._return, 0.0, None
        self._scoreboard.episodes += 1
        self._scoreboard.returns.append(self.last_return)
        self._scoreboard.final_observation = tuple(reached.observation.tolist())

    def _read(self, observation: Any, final: bool) -> State:
        station = self.station
        state = station.reader.read(observation, station.plant.allowed_actions, final)
        if self._spec.states is not None:
            index = float(state.observation[0])
            if not (0 <= index < self._spec.states and index.is_integer()):
                raise InputError(f"the observation {index:g} is not the index of one of {self._spec.states} states")
        return state

    def _check(self, outcome: Any) -> tuple[float, bool, bool]:
        if not isinstance(outcome, tuple | list) or len(outcome) not in (3, 4):
            raise InputError(f"step must return (observation, reward, terminated), not {outcome!r:.200}")
        try:
            reward = float(outcome[1])
        except (TypeError, ValueError):
            raise InputError(f"the reward is not a number: {outcome[1]!r:.80}") from None
        lowest, highest = self._reward_limits
        if not lowest <= reward <= highest:
            if reward != reward:
                raise InputError("the reward is NaN")
            lowest, highest = self._spec.declared_rewards
            raise InputError(f"the reward {reward} is outside the reward_range [{lowest:g}, {highest:g}]")
        terminated = outcome[2] is not False and _checked_flag(outcome[2], "terminated")
        if terminated and not self._spec.can_terminate:
            raise InputError("step terminated the episode, but the plant declares can_terminate = False")
        return reward, terminated, len(outcome) == 4 and _checked_flag(outcome[3], "truncated")


def _checked_flag(value: Any, name: str) -> bool:
    """A reward or an info table in a flag's place would otherwise end every episode at its first step."""
    try:
        return (False, True).index(value) == 1
    except ValueError:
        raise InputError(
            f"{name} must be True or False, not {value!r:.80}: "
            "step returns (observation, reward, terminated), with truncated as an optional fourth"
        ) from None
