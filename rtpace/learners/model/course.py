"""The learning of one group of plants: when to plan, what to publish, and when to stop exploring.

Each plan fits the model again and improves two actors on it. The cautious one replaces the deployed one if it does
better on the model. The optimistic one acts while exploring, and its optimism fades with each plan: quickly if the new
data made the deployed actor no better. Once that is gone, a new actor is on `Probation`, and a `Watch` begins exploring
again if the plant changes.
"""

import math
from collections.abc import Generator, Iterator
from dataclasses import replace

import numpy as np

from rtpace.core.arrays import Records, State
from rtpace.core.learner import Recipe, Task
from rtpace.core.samples import PRIOR_PLANT
from rtpace.cython_ext.networks import Perceptron
from rtpace.learners.experience import Experience
from rtpace.learners.model.actions import Acting, Choosing, Steering
from rtpace.learners.model.network import Network
from rtpace.learners.model.planner import Iteration, Solution
from rtpace.learners.model.policy import Figures, Strategy
from rtpace.learners.model.probation import Probation
from rtpace.learners.model.trials import Rehearsal, tried
from rtpace.learners.model.watch import PATIENCE_WINDOWS, WINDOW_SAMPLES, Watch
from rtpace.learners.model.world.fitting import World, fitted
from rtpace.learners.saved import MAX_COUNT, Saved

FIRST_PLAN_SAMPLES = 100
GAP_RANGE = (60, 100_000)
"""Samples between two plans. Within it, the gap is a share of those so far."""
GROWTH = 0.25
SETTLED_GROWTH = 0.6
EARLY_SHARE = 0.3
"""Of the gap: so much earlier a group plans, if another is due."""
FIT_STEPS = 400
ROUNDS = 12
"""These two are for `BASE_SAMPLES`, and grow slowly with more."""
BASE_SAMPLES = 300
MAX_ATTEMPTS = 3
LEAST_GAIN = 0.01
"""For each step, in the model's units of reward. With less, planning has done what it can."""
PAYING_GAIN = 0.25
FADES = (0.58, 0.95)
"""The share of the optimism that is left after a plan with no gain, and after one with that much."""
AIMLESS_FADE = 0.9
"""In their place, while no state has been better than another."""
MAX_PERIODS = 3
LEAST_OPTIMISM = 0.1


class Course:
    def __init__(self, task: Task, recipe: Recipe, group: int, explores: bool, strategy: Strategy | None) -> None:
        self._task, self._group, self._explores = task, group, explores
        self._acting: Acting = Steering(task.spec.box) if task.spec.box else Choosing(task.spec.choices)
        self._experience = Experience(task, recipe)
        self._world: World | None = None
        self._fitted = 0
        self._changed_at = 0
        """The count of samples at which the operator said that the plant had changed, until that is acted on."""
        self._begin(strategy)

    def _begin(self, strategy: Strategy | None) -> None:
        self.strategy = strategy
        self._figures = strategy.figures if strategy else Figures(due=FIRST_PLAN_SAMPLES if self._explores else 1)
        self._experience.first, self._watched = int(self._figures.forgotten), int(self._figures.planned)
        self._solutions: list[Solution] = []
        """The cautious one and the optimistic one."""
        self._watch = Watch(None, self._watched) if self._explores and not self._figures.optimism else None
        self._probation = Probation(self._experience)

    def take_up(self, strategy: Strategy) -> None:
        own = self.strategy
        if own is None or not np.array_equal(own.figures, strategy.figures, equal_nan=True):
            if strategy.figures.forgotten > self._figures.forgotten:
                self._changed_at = 0
            self._begin(strategy)

    def relearn(self) -> None:
        if self._experience.count > self._figures.forgotten:  # or else it took up a strategy from after this change
            self._changed_at = self._experience.count

    def allow_for_losses(self) -> None:
        figures = self._figures
        if (lost := figures.planned - self._experience.count) > 0:
            counts = ("due", "forgotten", "exploring_from", "planned")
            self._figures = figures._replace(**{name: max(getattr(figures, name) - lost, 0) for name in counts})
            self._experience.first, self._watched = int(self._figures.forgotten), self._experience.count
            self._watch = self._watch and Watch(None, self._watched)

    def state(self) -> State:
        """Not the model, which is large, and is fitted again for each plan anyway."""
        return {"group": self._group, "experience": self._experience.state()}

    def progress(self) -> State:
        return {
            "figures": {name: float(value) for name, value in self._figures._asdict().items()},
            "solutions": [solution.state() for solution in self._solutions],
            "watch": self._watch and self._watch.state(),
            "watched": self._watched,
            "probation": self._probation.state(),
            "changed_at": self._changed_at,
        }

    def restore(self, saved: Saved) -> None:
        """The state may be of a course that explored, while this one does not, or the other way round."""
        self._experience.restore(saved.part("experience"))
        figures = Figures(*(saved.part("figures").number(name, may_be_nan=True) for name in Figures._fields))
        saved.check("figures", figures.are_sound and figures.forgotten <= MAX_COUNT)
        self._figures = figures if self.strategy or self._explores else figures._replace(due=1)
        self._experience.first = int(figures.forgotten)
        self._solutions = [Solution.restored(one, self._acting.outputs) for one in saved.parts("solutions")]
        saved.check("solutions", len(self._solutions) in (0, 2))
        if saved.has("watch") and self._explores:
            self._watch, self._watched = Watch.restored(saved.part("watch"), self._task), saved.count("watched")
        self._probation.restore(saved.part("probation"), self._experience.recipe)
        self._changed_at = saved.count("changed_at")

    @property
    def is_due(self) -> bool:
        count, watch = self._experience.count, self._watch
        if watch and (watch.is_alarmed or (watch.world is None and count >= self._watched + WINDOW_SAMPLES)):
            return True
        return count >= self._figures.due or self._probation.has_failed or self._is_told_to_forget

    @property
    def _is_told_to_forget(self) -> bool:
        """Only once there is enough for a model. A frozen strategy stays."""
        has_enough = 0 < self._changed_at <= self._experience.count - FIRST_PLAN_SAMPLES
        return has_enough and (self._explores or self.strategy is None)

    @property
    def is_nearly_due(self) -> bool:
        figures = self._figures
        return self.is_due or figures.due - self._experience.count <= EARLY_SHARE * (figures.due - figures.planned)

    def add(self, records: Records) -> None:
        experience = self._experience
        experience.add(records)
        if records["plant"][-1] == PRIOR_PLANT:  # a prior needs one plan, and exploring begins after it
            self._figures = self._figures._replace(exploring_from=max(experience.count, self._figures.exploring_from))
        if self._watch and experience.count >= self._watched + WINDOW_SAMPLES and not self.is_due:
            self._watch.look(experience.newest(WINDOW_SAMPLES).records, experience.count - WINDOW_SAMPLES)
            self._probation.look()
            self._watched = experience.count

    def plan(self) -> Iterator[None]:
        """Yields after each small piece of work, between which samples may be added."""
        if self._probation.has_failed:
            proven = self._probation.revert()
            self._figures = proven.figures._replace(planned=self._figures.planned, due=self._figures.due)
            self.strategy = replace(proven, figures=self._figures)
            return
        if is_told := self._is_told_to_forget:
            self._forget(self._changed_at)
        elif self._watch and self._watch.world is None:
            yield from self._watch_again(self._watch)
            return
        count, watch, last_count = self._experience.count, self._watch, self._fitted
        is_alarmed, is_anew = watch is not None and watch.is_alarmed, self.strategy is None or is_told
        # At its own pace it may have missed some plans, and optimism fades as if it had made them.
        periods = min(max(1.0, (count - last_count) / max(1.0, self._figures.due - last_count)), MAX_PERIODS)
        world = yield from self._fit(count)
        if watch and world and is_alarmed and watch.finds_change(world):
            self._forget(watch.since)
            world, is_anew = (yield from self._fit(count)), True
        if world is None:
            self._figures, self._watch = self._figures._replace(due=count + GAP_RANGE[0]), None
            return
        rounds = int(ROUNDS * _effort(world.evidence.records) ** 0.35 * (2 if is_anew else 1))
        yield from self._solve(world, count, rounds, 1.0 if is_anew else periods)
        if self._figures.optimism:
            self._watch = None
        elif watch is None or is_alarmed or not watch.is_suspicious:
            self._watch = Watch(world, count)

    def _forget(self, first: int) -> None:
        """The actors and the model's networks stay, as what the next ones begin from."""
        self._experience.first, self._fitted, self._changed_at, self._watch = first, 0, 0, None
        self._figures = Figures(forgotten=first, exploring_from=first)

    def _watch_again(self, watch: Watch) -> Iterator[None]:
        """The plant may have changed since the watch last looked, so the newest samples are judged at once."""
        experience = self._experience
        watch.world = yield from self._fit(watch.fitted)
        unseen, self._watched = experience.count - self._watched, experience.count
        if self._probation.last_snapshot < 0:
            self._probation.hand_over()
        if watch.world is None:
            self._watch = None
            return
        for back in range(min(unseen // WINDOW_SAMPLES, PATIENCE_WINDOWS), 0, -1):
            since = back * WINDOW_SAMPLES
            watch.look(experience.newest(since).records[:WINDOW_SAMPLES], experience.count - since)

    def _fit(self, count: int) -> Generator[None, None, World | None]:
        """None if there is no sound sample."""
        records, numbers = self._experience.samples()
        records, is_fresh = records[numbers < count], numbers[numbers < count] >= self._fitted
        if not len(records):
            return None
        steps = int(FIT_STEPS * _effort(records) ** 0.5 * (3 if is_fresh.all() else 1))
        seed = [self._task.seed, self._group, count]
        self._world = yield from fitted(self._task, self._acting, records, is_fresh, self._world, steps, seed)
        self._fitted = count
        return self._world

    def _solve(self, world: World, count: int, rounds: int, periods: float) -> Iterator[None]:
        evidence, rewards, gamma = world.evidence, world.rewards, self._task.settings.gamma
        inherited, (cautious, optimistic) = self._inherited(world)
        deployed, rehearsal, gain = yield from self._best(inherited, cautious, world, rounds)
        optimism = self._faded(gain, world, periods)
        if optimism and self._explores:
            yield from Iteration(optimistic, world, gamma, optimism).improve(rounds)
        else:
            optimistic = replace(cautious, actor=deployed.copy(), critic=cautious.critic.copy())
        if self._figures.optimism or deployed is not inherited:
            self._probation.begin(None if self._figures.optimism else self.strategy, rehearsal, rewards.unit)
        growth = GROWTH if optimism or gain >= LEAST_GAIN else SETTLED_GROWTH
        gap = growth * (count - (self._figures.exploring_from if optimism else self._figures.forgotten))
        self._figures = figures = self._figures._replace(
            value_centre=cautious.centre * rewards.unit + rewards.offset / (1 - gamma),
            value_spread=cautious.spread * rewards.unit,
            radius=evidence.cells.radius,
            optimism=optimism,
            predicted_return=rehearsal.episode_return,
            planned=count,
            due=count + math.ceil(min(max(gap, GAP_RANGE[0]), GAP_RANGE[1])),
        )
        actor, critic, explorer = (one.copy().layers for one in (deployed, cautious.critic, optimistic.actor))
        self.strategy = Strategy(evidence.encoding.table, actor, critic, explorer, evidence.cells.centres, figures)
        self._solutions = [cautious, optimistic]

    def _best(
        self, deployed: Network, cautious: Solution, world: World, rounds: int
    ) -> Generator[None, None, tuple[Network, Rehearsal, float]]:
        """The actor to deploy, how it did on the model, and what it gains over the present one in each step."""
        gains, is_exploring = 0.0, self._explores and self._figures.optimism > 0
        for _ in range(MAX_ATTEMPTS):
            if not world.rewards.is_flat:
                yield from Iteration(cautious, world, self._task.settings.gamma, 0.0).improve(rounds)
            best, new = yield from tried([deployed, cautious.actor], world, self._task)
            gain = (new.score - best.score) / max(best.steps, new.steps)
            # While data is scarce, the actor that has seen more of it gets the benefit of the doubt.
            if gain > (-LEAST_GAIN if is_exploring and not gains else 0):
                deployed, best, gains = cautious.actor.copy(), new, gains + max(gain, 0)
            if gain < LEAST_GAIN:
                break
        return deployed, best, gains

    def _inherited(self, world: World) -> tuple[Network, list[Solution]]:
        """The deployed actor, made to read the new model's features, and the two solutions to go on from."""
        evidence, strategy, rewards = world.evidence, self.strategy, world.rewards
        if strategy is None:
            solutions = [Solution.fitting(world, None) for _ in range(2)]
            return solutions[0].actor.copy(), solutions
        rows, figures = evidence.drawn(512), strategy.figures
        old = Perceptron(evidence.inputs.shape[1], strategy.features, *strategy.actor).features(evidence.inputs[rows])
        deployed = Network(strategy.actor).converted(old.T, evidence.encoding.features(evidence.states[:, rows]))
        centre = (figures.value_centre - rewards.offset / (1 - self._task.settings.gamma)) / rewards.unit
        stored = (
            Solution(Network(actor), Network(strategy.critic), centre, figures.value_spread / rewards.unit)
            for actor in (strategy.actor, strategy.explorer)
        )
        return deployed, [Solution.fitting(world, earlier) for earlier in self._solutions or stored]

    def _faded(self, gain: float, world: World, periods: float) -> float:
        """While every step has earned the same, exploring costs nothing."""
        optimism = self._figures.optimism
        if self._explores and not world.rewards.is_flat:
            fade = float(np.interp(gain, (0, PAYING_GAIN), FADES)) if world.is_aimed else AIMLESS_FADE
            optimism *= fade**periods
        return optimism if optimism >= LEAST_OPTIMISM else 0.0


def _effort(records: Records) -> float:
    return max(1.0, len(records) / BASE_SAMPLES)
