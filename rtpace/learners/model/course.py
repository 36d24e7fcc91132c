"""The learning of one group of plants: when to plan, what to publish, and when to stop exploring.

Each plan fits the model again and improves two actors on it. The cautious one replaces the deployed one if it does
better on the model. The optimistic one acts while exploring, and its optimism fades with each plan: quickly if the new
data made the deployed actor no better.
"""

import math
from collections.abc import Generator, Iterator
from dataclasses import replace

import numpy as np

from rtpace.core.arrays import Floats, Records, Singles
from rtpace.core.learner import Recipe, Task
from rtpace.core.samples import PRIOR_PLANT
from rtpace.cython_ext.networks import Perceptron
from rtpace.learners.model.actions import Acting, Choosing, Steering
from rtpace.learners.model.experience import Experience
from rtpace.learners.model.network import Network
from rtpace.learners.model.planner import Iteration, Solution
from rtpace.learners.model.policy import Figures, Strategy
from rtpace.learners.model.trials import Rehearsal, tried
from rtpace.learners.model.world.fitting import World, fitted

FIRST_PLAN_SAMPLES = 100
GAP_RANGE = (60, 100_000)
"""Samples between two plans. Within it, the gap is a share of those so far."""
GROWTH = 0.25
SETTLED_GROWTH = 0.5
FIT_STEPS = 400
ROUNDS = 12
"""These two are for `BASE_SAMPLES`, and grow slowly with more."""
BASE_SAMPLES = 300
MAX_ATTEMPTS = 4
MAX_HORIZON = 1000
PAYING_GAIN = 0.01
"""For each step, in the model's units of reward."""
FADE_PAYING, FADE_IDLE = 0.9, 0.5
LEAST_OPTIMISM = 0.1
WATCH_SAMPLES = 64
STRIKES = 3
"""A plant has changed if it is mostly surprising in so many watches in a row, though the model was fitted between."""


class Course:
    def __init__(self, task: Task, recipe: Recipe, group: int, explores: bool, strategy: Strategy | None) -> None:
        self.strategy = strategy
        self._task, self._group, self._explores = task, group, explores
        self._acting: Acting = Steering(task.spec.box) if task.spec.box else Choosing(task.spec.choices)
        self._experience = Experience(task, recipe)
        self._figures = strategy.figures if strategy else Figures(due=FIRST_PLAN_SAMPLES if explores else 1)
        self._experience.first = int(self._figures.forgotten)
        self._world: World | None = None
        self._plans: list[Solution] = []
        """The cautious one and the optimistic one."""
        self._fitted = self._watched = self._strikes = 0
        self._usual_errors: Floats | None = None

    @property
    def is_due(self) -> bool:
        return self._experience.count >= self._figures.due

    def add(self, records: Records) -> None:
        experience = self._experience
        experience.add(records)
        if records["plant"][-1] == PRIOR_PLANT:  # a prior needs one plan, and then exploring begins
            self._figures = self._figures._replace(exploring_from=experience.count)
        if experience.count >= self._watched + WATCH_SAMPLES:
            self._watched = experience.count
            self._watch()

    def _watch(self) -> None:
        world, figures, experience = self._world, self._figures, self._experience
        if world is None or figures.optimism or self.is_due:
            return
        if self._usual_errors is None or not self._strikes:
            self._usual_errors, self._last_usual = world.errors, experience.count - WATCH_SAMPLES
        is_surprising = world.surprising_share(experience.newest(WATCH_SAMPLES), self._usual_errors) > 0.5
        self._strikes = self._strikes + 1 if is_surprising else 0
        if self._strikes == STRIKES:
            experience.first, self._strikes = self._last_usual, 0
            self._figures = Figures(forgotten=experience.first, exploring_from=experience.first)
        elif is_surprising:
            self._figures = figures._replace(due=experience.count)

    def plan(self) -> Iterator[None]:
        """Yields after each small piece of work, between which samples may be added."""
        count, (records, numbers) = self._experience.count, self._experience.samples()
        task, figures, is_fresh = self._task, self._figures, numbers >= self._fitted
        if not len(records):
            self._figures = figures._replace(due=count + GAP_RANGE[0])
            return
        effort, seed = max(1.0, len(records) / BASE_SAMPLES), hash((task.seed, self._group, count)) % 2**63
        steps = int(FIT_STEPS * effort**0.5 * max(1, 3 * is_fresh.mean()))
        world = yield from fitted(task, self._acting, records, is_fresh, self._world, steps, seed)
        deployed, (cautious, optimistic) = self._inherited(world)
        rounds, gamma = int(ROUNDS * effort**0.35), task.settings.gamma
        deployed, trial, gain = yield from self._improved(deployed, cautious, world, rounds)
        optimism = self._faded(figures.optimism, gain, world) if self._explores else figures.optimism
        if optimism and self._explores:
            yield from Iteration(optimistic, world, gamma, optimism).improve(rounds)
        else:
            optimistic = replace(cautious, actor=deployed.copy(), critic=cautious.critic.copy())
        outcomes, evidence = world.outcomes, world.evidence
        gap = GROWTH * (count - figures.exploring_from) if optimism or gain > 0 else SETTLED_GROWTH * len(records)
        self._figures = figures._replace(
            value_centre=cautious.centre * outcomes.unit + outcomes.offset / (1 - gamma),
            value_spread=cautious.spread * outcomes.unit,
            radius=evidence.cells.radius,
            optimism=optimism,
            predicted_return=trial.episode_return,
            due=count + math.ceil(min(max(gap, GAP_RANGE[0]), GAP_RANGE[1])),
        )
        actor, critic, explorer = (one.copy().layers for one in (deployed, cautious.critic, optimistic.actor))
        self.strategy = Strategy(
            evidence.encoding.table, actor, critic, explorer, evidence.cells.centres, self._figures
        )
        self._world, self._plans, self._fitted = world, [cautious, optimistic], count

    def _inherited(self, world: World) -> tuple[Network, list[Solution]]:
        """The deployed actor and the two plans, made to read the new model's features."""
        evidence, strategy = world.evidence, self.strategy
        if strategy is None:
            width, outputs, rng = len(evidence.encoding.table), self._acting.outputs, evidence.rng
            plans = [Solution(Network.drawn(width, outputs, rng), Network.drawn(width, 1, rng)) for _ in range(2)]
            return plans[0].actor.copy(), plans
        rows, figures, outcomes = evidence.drawn(512), strategy.figures, world.outcomes
        reader = Perceptron(evidence.inputs.shape[1], strategy.features, *strategy.actor)
        old: Singles = reader.features(np.ascontiguousarray(evidence.inputs[rows])).T
        new = evidence.encoding.features(evidence.states[:, rows])
        centre = (figures.value_centre - outcomes.offset / (1 - self._task.settings.gamma)) / outcomes.unit
        scale = centre, figures.value_spread / outcomes.unit
        stored = [
            Solution(Network(actor), Network(strategy.critic), *scale) for actor in (strategy.actor, strategy.explorer)
        ]
        return Network(strategy.actor).converted(old, new), [plan.converted(old, new) for plan in self._plans or stored]

    def _improved(
        self, deployed: Network, plan: Solution, world: World, rounds: int
    ) -> Generator[None, None, tuple[Network, Rehearsal, float]]:
        """The best actor, its trial, and what it gains over `deployed` in each step. It goes on while that pays."""
        gamma, gains = self._task.settings.gamma, 0.0
        horizon = min(self._task.episode_steps or MAX_HORIZON, MAX_HORIZON)
        for _ in range(MAX_ATTEMPTS):
            if not world.outcomes.is_flat:
                yield from Iteration(plan, world, gamma, 0.0).improve(rounds)
            old, new = yield from tried([deployed, plan.actor], world, horizon)
            gain = (new.score - old.score) / max(old.steps, new.steps)
            deployed, trial, gains = (plan.actor.copy(), new, gains + gain) if gain > 0 else (deployed, old, gains)
            if gain < PAYING_GAIN:
                break
        return deployed, trial, gains

    def _faded(self, optimism: float, gain: float, world: World) -> float:
        """While every step has earned the same, exploring costs nothing."""
        if not world.outcomes.is_flat:
            optimism *= FADE_PAYING if gain >= PAYING_GAIN or not world.is_aimed else FADE_IDLE
        return optimism if optimism >= LEAST_OPTIMISM else 0.0
