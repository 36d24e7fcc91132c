"""One tick of a plant that runs in this process."""

from collections import deque
from collections.abc import Callable
from typing import Any

from rtpace.config.header import Header
from rtpace.config.setup import Setup
from rtpace.core.actions import Action
from rtpace.core.controller import Controller, Decision, Station, Totals
from rtpace.core.errors import InputError
from rtpace.core.samples import Chooser
from rtpace.core.snapshot import HeldPolicy
from rtpace.core.states import State
from rtpace.host.stepping import GoalStepper, Stepper
from rtpace.host.stopping import Hung
from rtpace.host.timeouts import Clock
from rtpace.host.user_code import failure
from rtpace.runtime.plants.progress import RECENT_RETURNS, Progress, loops_of

_NO_DATA = Chooser.NO_DATA  # looking up a member of an enum is slow


class Scoreboard(Totals):
    """What all the plants have done so far, for the live view."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(deque(maxlen=RECENT_RETURNS))
        self._spec, self._layout = setup.header.spec, setup.header.layout
        self._total_steps = _total([station.steps for station in setup.stations])
        self._total_episodes = _total([station.episodes for station in setup.stations])

    def progress(self, state: str, elapsed_s: float, **learner: Any) -> Progress:
        return Progress(
            plant=self._spec.name,
            state=state,
            steps=self.steps,
            total_steps=self._total_steps,
            episodes=self.episodes,
            total_episodes=self._total_episodes,
            elapsed_s=elapsed_s,
            recent_returns=tuple(self.returns),
            observation_names=self._spec.observations,
            final_observation=self.final_observation,
            loops=loops_of(self._spec, self._layout.records(b"".join(self.recent_samples))),
            **learner,
        )


def _total(budgets: list[int | None]) -> int | None:
    return None if None in budgets else sum(filter(None, budgets))


class Simulation:
    """A plant and its controller. `clock_ns` times the decisions, and is `int` where there is no clock."""

    def __init__(
        self, station: Station, header: Header, held: HeldPolicy, totals: Totals, clock_ns: Clock = int, boot: int = 0
    ) -> None:
        self.controller = Controller(station, held, header.seed, boot, totals)
        stepped = station.plant, header.spec, [header.seed, station.index, boot]
        self._plant = GoalStepper(*stepped, station.set_points) if station.set_points else Stepper(*stepped)
        self._allowed_actions = self._plant.allowed_actions
        self.actuate: Callable[[Decision], Action] | None = None
        """Stands between a decision and the plant, as a device's outputs do."""
        self._spec = header.spec
        self._clock_ns = clock_ns
        self._state: State | None = None

    def tick(self, time_ns: int = 0, lateness_ns: int = 0, missed: int = 0, has_policy: bool = True) -> bytes:
        """Read, judge, decide, command and record. It returns the sample."""
        controller, plant = self.controller, self._plant
        try:
            state = self._state or self._read(plant.reset(), False)
            started_ns = self._clock_ns()
            judged = controller.arbiter.judge(state.observation.tolist())
            decision = controller.decide(state, judged, has_policy)
            if decision.chooser is _NO_DATA:
                decision = controller.ask_fallback(decision)
            timing = (time_ns, lateness_ns, self._clock_ns() - started_ns, missed)
            action = decision.action if self.actuate is None else self.actuate(decision)
            observation, reward, terminated, truncated = plant.step(state.observation, action)
            reached = self._read(observation, terminated)
        except (Exception, SystemExit, Hung) as error:
            where = f"episode {controller.episode}, step {controller.step}"
            problem = failure("its code", error)
            raise type(problem)(f"plant {controller.plant} ({self._spec.name}), {where}: {problem}") from error
        sample = controller.record(decision, reward, reached, terminated, truncated, timing)
        self._state = reached if controller.step else None
        return sample

    def _read(self, observation: Any, final: bool) -> State:
        state = self.controller.reader.read(observation, self._allowed_actions, final)
        if self._spec.states is not None:
            index = float(state.observation[0])
            if not (0 <= index < self._spec.states and index.is_integer()):
                raise InputError(f"the observation {index:g} is not the index of one of {self._spec.states} states")
        return state
