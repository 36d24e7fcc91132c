"""Plants that run in this process. cython_ext/step.pxi takes their steps, and asks here for what needs Python."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from rtpace.config.header import Header
from rtpace.config.setup import Setup
from rtpace.core.actions import Action
from rtpace.core.controller import RECENT_STEPS, Controller, Decision, Station
from rtpace.core.errors import InputError
from rtpace.core.plant import dynamics_of
from rtpace.core.safety import POLICY, Arbiter, Safety
from rtpace.core.samples import Chooser, Layout
from rtpace.core.snapshot import HeldPolicy
from rtpace.core.states import State
from rtpace.cython_ext.control import Rota, Step, Totals
from rtpace.host.stepping import GoalStepper, Stepper
from rtpace.host.stopping import Hung
from rtpace.host.user_code import failure
from rtpace.runtime.plants.progress import RECENT_RETURNS, Progress, loops_of

BATCH_STEPS = 2048

_Result = TypeVar("_Result")


class Scoreboard(Totals):
    """What all the plants have done so far, for the live view."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup.header.layout.dtype, len(setup.stations), RECENT_RETURNS, RECENT_STEPS)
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
            loops=loops_of(self._spec, self._layout.records(self.recent_samples)),
            **learner,
        )


def _total(budgets: list[int | None]) -> int | None:
    return None if None in budgets else sum(filter(None, budgets))


def _decides_in_python(station: Station, header: Header) -> bool:
    """Where the arbiter has something to judge, or the answer rests on more than the present state."""
    return station.reader.safety != Safety() or header.spec.goal is not None


def _reads_in_python(layout: Layout) -> bool:
    """Where a state is more than its observation."""
    return bool(layout.features or layout.bounds or layout.mask_bytes)


def is_compiled(station: Station, header: Header) -> bool:
    """Whether its steps run none of the user's code, and so need no GIL. Compiled dynamics take only choices."""
    needs_python = header.spec.box or _reads_in_python(header.layout) or _decides_in_python(station, header)
    return dynamics_of(station.plant) is not None and not needs_python


class Simulation(Step):
    """A plant and its controller. `Simulations` steps it."""

    def __init__(self, station: Station, header: Header, held: HeldPolicy, totals: Totals, boot: int = 0) -> None:
        self.controller = controller = Controller(station, held, header.seed, boot, totals)
        self.spec = spec = header.spec
        stepped = station.plant, spec, [header.seed, station.index, boot]
        self._plant = GoalStepper(*stepped, station.set_points) if station.set_points else Stepper(*stepped)
        self._actuate: Callable[[Decision], Action] | None = None
        dynamics = dynamics_of(station.plant) if is_compiled(station, header) else None
        layout, context = header.layout, station.reader.recorded_context
        super().__init__(
            controller, held.decider, layout, spec, context, self._plant, dynamics, _reads_in_python(layout)
        )
        if _decides_in_python(station, header):
            self.ask_arbiter()
        else:
            controller.ground = POLICY

    def guard(self, safety: Safety, actuate: Callable[[Decision], Action] | None) -> None:
        """Between episodes. `actuate` stands between a decision and the plant, as a device's outputs do."""
        self.controller.arbiter, self._actuate = Arbiter(safety), actuate
        if actuate or safety != Safety():
            self.ask_arbiter()

    def _reset(self) -> Any:
        self.controller.release_fallback()
        return self._plant.reset()

    def _read(self, observation: Any, is_final: bool) -> bytes:
        self._state: State = self.controller.reader.read(observation, self._plant.allowed_actions, is_final)
        if (states := self.spec.states) is not None:
            index = float(self._state.observation[0])
            if not (0 <= index < states and index.is_integer()):
                raise InputError(f"the observation {index:g} is not the index of one of {states} states")
        return self._state.packed

    def _decide(self, is_paused: bool, has_policy: bool) -> tuple[int, int, Chooser, Action]:
        controller, state = self.controller, self._state
        controller.arbiter.paused = is_paused
        decision = controller.decide(state, controller.arbiter.judge(state.observation.tolist()), has_policy)
        if decision.chooser is Chooser.NO_DATA:
            decision = controller.ask_fallback(decision)
        self._decision, self._command = decision, self._actuate(decision) if self._actuate else decision.action
        return decision.snapshot, decision.settled, decision.chooser, decision.action

    def _note(self, missed: int) -> None:
        self.controller.note(self._decision, self._state, missed)


class Simulations(Rota):
    """`room` is for so many records that wait to be drained."""

    def __init__(self, simulations: Sequence[Simulation], room: int = BATCH_STEPS) -> None:
        self.controllers = controllers = [simulation.controller for simulation in simulations]
        self._name = simulations[0].spec.name
        paces = [(one.station.rate_hz, one.station.start_s) for one in controllers]
        super().__init__(simulations, paces, controllers[0].totals, room, controllers[0].reader.fallback is not None)

    def attempt(self, steps: Callable[..., _Result], *arguments: int) -> _Result:
        """Every step is taken within this call, so that a failure names its plant, and a hang can be found."""
        try:
            return steps(*arguments)
        except (Exception, SystemExit, Hung) as error:
            controller, problem = self.controllers[self.next_place or 0], failure("its code", error)
            where = f"episode {controller.episode}, step {controller.step}"
            raise type(problem)(f"plant {controller.plant} ({self._name}), {where}: {problem}") from error

    def take(self, count: int, to_episode_end: bool = False) -> bytes:
        """The next samples in virtual time. There are fewer only if the budgets end, or as asked an episode."""
        batches, totals = [], self.controllers[0].totals
        until_steps, episodes = totals.steps + count, totals.episodes
        while totals.steps < until_steps and self.next_place is not None:
            self.attempt(self.run_virtually, until_steps - totals.steps, 0, to_episode_end)
            batches.append(self.drain())
            if to_episode_end and totals.episodes > episodes:
                break
        return b"".join(batches)
