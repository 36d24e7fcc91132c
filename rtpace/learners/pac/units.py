"""Value iteration on units, as both papers and the baselines do it."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from rtpace.core.arrays import Arrays, Flags, Floats, Records, State
from rtpace.core.errors import InputError
from rtpace.core.learner import Learner, Recipe, Task
from rtpace.core.metric import HORIZON
from rtpace.core.samples import Layout
from rtpace.cython_ext.kernels import SampleSet, floored_log10
from rtpace.learners.model.recipe import ModelRecipe
from rtpace.learners.nearby.units import CHANGES, Reading, ReadingRecipe, UnitPolicy
from rtpace.learners.pac.settings import PacSettings, settings_of
from rtpace.learners.saved import Saved

FINITE_BONUS_SHARE = 0.3
"""Of the reward range, for a finite plant whose k is given."""
TRIAL_BONUS_SHARE = 16.0
"""Of the reward range. It outweighs bad luck in a unit's first samples, which may be too few to show their noise."""
NOISE_BONUS = 2.0
HOPE_SHARE = 0.25
"""Of the reward range. So much more a unit is taken to earn after a change, until it has been tried again."""


def reach_of(radius: float, lipschitz: float, width: float) -> float:
    """The distance from which on Q is Qmax anyway, if values and bonus span `width`."""
    return min(HORIZON, radius + width / lipschitz)


def with_finite_bonus(reading: Reading, reward_width: float) -> Reading:
    """Size whichever kind of bonus the reading has."""
    if reading.noise_bonus:
        return replace(reading, trial_bonus=TRIAL_BONUS_SHARE * reward_width)
    return replace(reading, bonus=FINITE_BONUS_SHARE * reward_width)


def suits_a_model(task: Task) -> bool:
    """The model learner reads every input as a quantity, and knows no bound on a state's value."""
    return task.spec.states is None and not task.layout.bounds and not task.metric.categories


@dataclass(frozen=True)
class UnitRecipe(ReadingRecipe):
    settings: ClassVar = PacSettings
    arithmetic: ClassVar = 3  # 1 learned from suspect samples too, and 2 solved without sweeps
    relearns: ClassVar = True

    tolerance: float
    lipschitz: float
    local_model: bool = False
    """Its learned policy is the model learner's plan on its samples."""
    reward_log_floor: float = 0.0
    automatic: tuple[str, ...] = ()

    def learner(self, task: Task) -> "UnitLearner":
        return UnitLearner(self, task.layout)

    def learned(self, task: Task) -> Recipe:
        return self._without_optimism(task, settings_of(task).pessimism)

    def reference(self, task: Task, value_range: tuple[float, float]) -> Recipe:
        own = self
        if self.reward_log_floor:
            (lowest, highest), reading = value_range, self.reading
            tolerance = self.tolerance * (highest - lowest) / (reading.highest - reading.lowest or highest - lowest)
            reading = replace(reading, lowest=lowest, highest=highest)
            own = replace(self, reading=reading, tolerance=tolerance, reward_log_floor=0.0)
        return own._without_optimism(task, 0.0)

    def _without_optimism(self, task: Task, pessimism: float) -> Recipe:
        if pessimism and self.local_model:
            raise InputError(
                "learner.pessimism has no effect on a run with learner.local_model: give it from the start"
            )
        if self.local_model and suits_a_model(task):  # an earlier version's recipe did not ask that
            return ModelRecipe.configure(task).learned(task)
        return replace(self, reading=self.reading.without_optimism(-pessimism * self.lipschitz))

    def as_learned(self, rewards: Floats) -> Floats:
        return floored_log10(rewards, self.reward_log_floor) if self.reward_log_floor else rewards

    def vouches_for(self, rewards: Floats, terminated: Flags) -> Flags:
        """By the user's own bounds on the values. A plan has no use for those."""
        if self.local_model or {"q_min", "q_max"} & set(self.automatic):
            return super().vouches_for(rewards, terminated)
        rewards, lowest, highest = self.as_learned(rewards), self.reading.lowest, self.reading.highest
        values, slack = np.where(terminated, rewards, rewards / (1 - self.gamma)), 1e-9 * (highest - lowest)
        return (lowest - slack <= values) & (values <= highest + slack)


class UnitLearner(Learner):
    """Algorithm 2 of the 2016 paper."""

    recipe: UnitRecipe

    def __init__(self, recipe: UnitRecipe, layout: Layout) -> None:
        self.samples = SampleSet(recipe.metric.space(), recipe, layout)
        super().__init__(recipe, UnitPolicy(recipe.reading, recipe.radius, self.samples.solver.units))

    def ingest(self, records: Records) -> Flags:
        """Lines 4 to 12."""
        updating = self.samples.ingest(records)
        self.refused, self.kept = self.samples.refused, self.samples.kept
        return updating

    def work(self, budget: int) -> tuple[int, bool]:
        """Lines 13 to 19."""
        solver = self.samples.solver
        return solver.iterate(budget), solver.converged

    def changes(self) -> Arrays:
        return dict(zip(CHANGES, self.samples.solver.take_changes(), strict=True))

    def relearn(self) -> None:
        reading = self.recipe.reading
        width = (1 - self.recipe.gamma) * (reading.highest - reading.lowest)
        self.samples.outdate(HOPE_SHARE * width if reading.optimistic else 0.0)

    def state(self) -> State:
        return {**self.samples.solver.progress(), "refused": self.refused}

    def restore(self, state: State) -> None:
        """The units, their index and all pointers have followed from the samples, so no index is read from a file."""
        saved = Saved(state)
        flags = ("stale", "moved", "unsent_values", "unsent_counts")
        cursors = ("stale_cursor", "moved_cursor")
        counts = ("passes", "next_jump_pass", "counted_pass", "moves_in_pass", "work_in_pass", "sent_units")
        self.samples.solver.resume(
            **{name: saved.array(name, np.float64, None, is_finite=False) for name in ("values", "next_values")},
            **{name: saved.array(name, np.bool_, None).view(np.uint8) for name in flags},
            **{name: saved.count(name) for name in cursors + counts},
            under_way=saved.flag("under_way"),
        )
        self.refused = self.samples.refused = saved.count("refused")
