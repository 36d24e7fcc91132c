"""The references that a page measures a run against, solved from the plants' models."""

import numpy as np

from rtpace.config.header import Header
from rtpace.config.setup import Setup, prepare_again
from rtpace.config.trust import is_trusted
from rtpace.core.arrays import Floats, Records
from rtpace.core.errors import RtpaceError
from rtpace.core.models import FiniteModel, GridModel, Model, PlannerModel
from rtpace.host.user_code import failure
from rtpace.journal.scoring import plant_models
from rtpace.measure.references import ExactReference, GridReference, PlannerReference, Reference, reference_for
from rtpace.measure.references.cache import ReferenceCache
from rtpace.measure.references.lattice import outcomes_of

MAX_MODELS = 8
"""Plants with different parameters each need a solution."""
MAX_STEPS = 3000
GRID_EPISODES = 64
MAX_PLANNED_STARTS = 16


class References:
    """Whatever goes wrong with the plant's code costs only the reference, and `problem` then says why."""

    def __init__(self, header: Header, setup: Setup | None = None) -> None:
        self.kind: str | None = None
        """None if there is no reference."""
        self.problem: str | None = None
        self._solved: list[tuple[Model, Reference]] = []
        self._episode_steps: int | None = None
        if header.config.device or header.config.tce.reference == "learned":
            return
        try:
            if setup is None and not is_trusted(header):
                raise RtpaceError("the run names code that you have not run from here before, so it is not loaded")
            self._solve(setup or prepare_again(header), header.gamma)
        except Exception as error:
            self.give_up(error)

    def _solve(self, setup: Setup, gamma: float) -> None:
        kind, models = plant_models(setup)
        different = [model for model in models[: len(setup.config.plants) or 1] if model is not None]
        if len(different) > MAX_MODELS:
            raise RtpaceError(f"there are more than {MAX_MODELS} different plants")
        self._solved = [(model, reference_for(model, gamma, ReferenceCache())) for model in different]
        self._episode_steps = setup.stations[0].episode_steps
        self.kind = kind if different else None

    def give_up(self, error: Exception) -> None:
        self.kind, self.problem = None, f"There is no reference policy: {failure('its model', error)}."

    @property
    def solutions(self) -> list[Reference]:
        """They repeat, if there are more plants."""
        return [reference for _, reference in self._solved]

    def mean_return(self, starts: Records) -> float | None:
        """Of episodes that begin as these steps do."""
        if self.kind is None or not len(starts):
            return None
        total = 0.0
        try:
            for place, (model, reference) in enumerate(self._solved):
                if len(states := np.array(starts["obs"][starts["plant"] % len(self._solved) == place])):
                    if (earned := reference_return(model, reference, states, self._episode_steps)) is None:
                        return None
                    total += earned * len(states)
        except Exception as error:
            self.give_up(error)
            return None
        return total / len(starts)


def reference_return(model: Model, reference: Reference, starts: Floats, episode_steps: int | None) -> float | None:
    """Its policy's mean return on the model, from these first states. None if episodes go on past MAX_STEPS."""
    steps = min(episode_steps or MAX_STEPS, MAX_STEPS)
    if isinstance(model, FiniteModel) and isinstance(reference, ExactReference):
        earned, unfinished = _on_table(model, reference, starts, steps)
    elif isinstance(model, GridModel) and isinstance(reference, GridReference):
        earned, unfinished = _on_grid(model, reference, starts, steps)
    elif isinstance(model, PlannerModel) and isinstance(reference, PlannerReference) and steps == episode_steps:
        earned, unfinished = _planned(model, reference, starts, steps), True
    else:
        return None
    return None if unfinished and steps != episode_steps else earned


def _on_table(model: FiniteModel, reference: ExactReference, starts: Floats, steps: int) -> tuple[float, bool]:
    """The expectation itself, from how likely each state is at each step."""
    rows = np.flatnonzero(model.action == reference.policy[model.state])
    chances = np.bincount(starts[:, 0].astype(np.int64), minlength=model.states) / len(starts)
    earned = 0.0
    for _ in range(steps):
        flows = chances[model.state[rows]] * model.probability[rows]
        earned += float(flows @ model.reward[rows])
        chances = np.zeros(model.states)
        np.add.at(chances, model.next_state[rows], np.where(model.terminated[rows], 0.0, flows))
    return earned, bool(chances.sum() > 1e-6)


def _on_grid(model: GridModel, reference: GridReference, starts: Floats, steps: int) -> tuple[float, bool]:
    rng, earned = np.random.default_rng(0), 0.0
    states = np.tile(starts, (-(-GRID_EPISODES // len(starts)), 1))
    episodes = len(states)
    for _ in range(steps):
        actions, going_on = reference.policy(states), []
        for action in np.unique(actions).tolist():
            outcomes = outcomes_of(model, states[actions == action], action)
            chances, following, rewards, terminated = (np.array(part) for part in zip(*outcomes, strict=True))
            count = rewards.shape[1]
            drawn = rng.choice(len(chances), count, p=chances / chances.sum()), np.arange(count)
            earned += float(rewards[drawn].sum())
            going_on.append(following[drawn][terminated[drawn] == 0])
        if not len(states := np.concatenate(going_on)):
            break
    return earned / episodes, bool(len(states))


def _planned(model: PlannerModel, reference: PlannerReference, starts: Floats, steps: int) -> float:
    """Only the first half of each plan is followed, because the discount leaves its end careless."""
    states, counts = np.unique(starts[-MAX_PLANNED_STARTS:], axis=0, return_counts=True)
    earned = np.zeros(len(states))
    while steps:
        plans = reference.plan(states)[1]
        for actions in plans.T[: min(steps, -(-plans.shape[1] // 2))]:
            states, rewards = model.advance(states, np.ascontiguousarray(actions))
            earned, steps = earned + rewards, steps - 1
    return float(np.average(earned, weights=counts))
