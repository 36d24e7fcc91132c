"""What a reference's policy earns in one episode on the plant's model, without discount."""

import numpy as np

from rtpace.core.arrays import Floats
from rtpace.core.models import FiniteModel, GridModel, Model, PlannerModel
from rtpace.measure.references import ExactReference, GridReference, PlannerReference, Reference
from rtpace.measure.references.lattice import outcomes_of

MAX_STEPS = 3000
GRID_EPISODES = 64
MAX_PLANNED_STARTS = 16


def reference_return(model: Model, reference: Reference, starts: Floats, episode_steps: int | None) -> float | None:
    """The mean over these first states. None if episodes go on past MAX_STEPS."""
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
