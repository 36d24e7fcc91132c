"""Both papers' learners: from the `learner` and `metric` settings to their recipes."""

import math
from dataclasses import replace
from typing import Any, ClassVar, Self

from rtpace.core.arrays import Records
from rtpace.core.errors import InputError
from rtpace.core.learner import Task
from rtpace.core.metric import HORIZON
from rtpace.core.spec import PlantSpec, value_range
from rtpace.learners.nearby.units import Reading
from rtpace.learners.pac import tuning
from rtpace.learners.pac.metrics import metric_of, settings_for
from rtpace.learners.pac.settings import MAX_NEIGHBOURS, PacSettings, settings_of
from rtpace.learners.pac.units import NOISE_BONUS, UnitRecipe, reach_of, suits_a_model, with_finite_bonus

TOLERANCE_SHARE = 1e-3
"""By default, values are solved to within this share of the reward range."""
FINITE_SAMPLES_PER_UNIT = 4096
AUTOMATIC_NEIGHBOURS = 4
"""With one, a coarse metric finds loops that the plant does not have, and the controller never settles."""


class Concurrent(UnitRecipe):
    """The learner of the 2016 paper. The others change what it is given."""

    name: ClassVar = "concurrent"
    has_own_neighbours: ClassVar = False
    """Such a learner also has no automatic metric."""
    finite_samples_per_unit: ClassVar = FINITE_SAMPLES_PER_UNIT

    @classmethod
    def configure(cls, task: Task) -> Self:
        learner, settings, spec = settings_of(task), task.metric, task.spec
        if (settings.lipschitz is None) != (settings.radius is None):
            missing = "lipschitz" if settings.lipschitz is None else "radius"
            raise InputError(
                f"metric.{missing} is missing: give both lipschitz and radius, or neither to have them chosen"
            )
        if learner.approximation and cls is not Cpace:
            raise InputError("learner.approximation needs --algorithm cpace: the other learners take exact neighbours")
        tabular = settings.radius is None and spec.states is not None
        automatic = _left_open(task, tabular)
        if (has_open_metric := "radius" in automatic) and cls.has_own_neighbours:
            raise InputError(
                f"the automatic metric does not tune the {cls.name} learner: give metric.lipschitz and "
                "metric.radius, such as those in the metric.toml of a run with --algorithm concurrent"
            )
        lipschitz, radius = settings.lipschitz or 1.0, settings.radius or 0.0
        lowest, highest, reward_width = _value_bounds(learner, None if has_open_metric else spec.reward_range, spec)
        k = learner.samples_per_unit or (cls.finite_samples_per_unit if tabular else 1)
        bonus = learner.exploration_bonus or 0.0
        reading = Reading(
            metric_of(task, tabular),
            lowest,
            highest,
            neighbours=1 if cls.has_own_neighbours else _neighbours(learner, k, bonus, has_open_metric),
            slope=lipschitz,
            free_radius=radius,
            bonus=bonus,
            samples_per_unit=k,
        )
        if tabular and k > 1 and learner.exploration_bonus is None:
            # No one ε_b suits both the state-actions whose outcomes differ much and those whose outcomes hardly do.
            noise_bonus = 0.0 if learner.samples_per_unit else NOISE_BONUS
            reading = with_finite_bonus(replace(reading, noise_bonus=noise_bonus), reward_width)
        reach = 0.0 if has_open_metric else reach_of(radius, lipschitz, highest - lowest + reading.bonus)
        return cls(
            replace(reading, reach=reach),
            learner.gamma,
            radius,
            learner.max_units,
            _tolerance(learner, lowest, highest, reward_width),
            lipschitz,
            local_model=_wants_model(learner, has_open_metric) and suits_a_model(task),
            reward_log_floor=learner.log_reward_floor or 0.0,
            automatic=automatic,
        )

    def tuned(self, task: Task, records: Records) -> UnitRecipe:
        return tuning.tuned(self, task.layout, records)

    def is_outgrown_by(self, units: int) -> bool:
        return "radius" in self.automatic and units >= 2 * tuning.COARSE_UNITS

    def pinned(self, task: Task) -> dict[str, dict[str, Any]]:
        reading = self.reading
        averaging = {"samples_per_unit": reading.samples_per_unit, "exploration_bonus": reading.bonus}
        learner = {
            **({} if reading.noise_bonus else averaging),  # giving either would bring the paper's bonus
            "q_min": reading.lowest,
            "q_max": reading.highest,
            "tolerance": self.tolerance,
            **({"log_reward_floor": self.reward_log_floor} if self.reward_log_floor else {}),
        }
        if "radius" not in self.automatic:
            return {"learner": learner}
        return {
            "learner": learner | {"neighbours": reading.neighbours, "local_model": self.local_model},
            "metric": settings_for(self.metric, task.input_names, self.radius, self.lipschitz),
        }


class Cpace(Concurrent):
    """The learner of the 2013 paper: every stored sample is a unit, and Q averages k neighbours."""

    name: ClassVar = "cpace"
    has_own_neighbours: ClassVar = True
    finite_samples_per_unit: ClassVar = MAX_NEIGHBOURS

    @classmethod
    def configure(cls, task: Task) -> Self:
        recipe, learner, rewards = super().configure(task), settings_of(task), task.spec.reward_range
        reading = recipe.reading
        reach = min(HORIZON, (reading.highest - reading.lowest) / recipe.lipschitz)
        if recipe.automatic:
            raise InputError("C-PACE needs bounds on the values: give plant.reward_range, or learner.q_min and q_max")
        if learner.exploration_bonus:
            raise InputError("C-PACE has no exploration bonus: set exploration_bonus = 0 in a [cpace.learner] table")
        if reading.samples_per_unit > MAX_NEIGHBOURS:
            raise InputError(f"C-PACE averages at most {MAX_NEIGHBOURS} neighbours: lower learner.samples_per_unit")
        if recipe.radius > reach:
            raise InputError(f"metric.radius is beyond C-PACE's search radius, (Qmax − Qmin) / lipschitz = {reach:g}")
        highest_reward = -math.inf if rewards is None else _as_learned(rewards, learner)[1]
        highest = max(reading.highest, highest_reward + recipe.gamma * reading.highest)
        own = Reading(reading.metric, reading.lowest, highest, reading.samples_per_unit, recipe.lipschitz, reach=reach)
        return replace(recipe, reading=replace(own, approximation=learner.approximation))


def _left_open(task: Task, tabular: bool) -> tuple[str, ...]:
    """The settings to choose from the samples: nearly all with no metric, the value bounds with no reward range."""
    learner = settings_of(task)

    def unset(*names: str) -> tuple[str, ...]:
        return tuple(name for name in names if getattr(learner, name) is None)

    bounds = unset("q_min", "q_max", "tolerance")
    if task.metric.radius is None and not tabular:
        in_reward_units = ("q_min", "q_max", "q_bound", "tolerance", "exploration_bonus", "log_reward_floor")
        scale = ["log_reward_floor"] if unset(*in_reward_units) == in_reward_units else []
        return ("radius", *([] if task.metric.weights else ["weights"]), *scale, *bounds)
    if task.spec.reward_range is not None or not unset("q_min", "q_max"):
        return ()
    return bounds + unset("exploration_bonus") if tabular else bounds


def _tolerance(learner: PacSettings, lowest: float, highest: float, reward_width: float) -> float:
    tolerance = learner.tolerance or TOLERANCE_SHARE * (1 - learner.gamma) * min(reward_width, highest - lowest) or 1.0
    if tolerance < 1e-13 * max(abs(lowest), abs(highest)):
        raise InputError(f"learner.tolerance ({tolerance:g}) is below the rounding error of values near {highest:g}")
    return tolerance


def _neighbours(learner: PacSettings, samples_per_unit: int, bonus: float, automatic: bool) -> int:
    """Noise is averaged either within a unit or over units."""
    within_units = bonus > 0 or samples_per_unit > 1
    if within_units and (learner.neighbours or 1) > 1:
        raise InputError("learner.neighbours above 1 needs samples_per_unit = 1 and no exploration_bonus")
    return learner.neighbours or (AUTOMATIC_NEIGHBOURS if automatic and not within_units else 1)


def _wants_model(learner: PacSettings, automatic: bool) -> bool:
    if learner.local_model and learner.pessimism:
        raise InputError("learner.pessimism has no effect with learner.local_model: give one or the other")
    return automatic and not learner.pessimism if learner.local_model is None else learner.local_model


def _value_bounds(
    learner: PacSettings, rewards: tuple[float, float] | None, spec: PlantSpec
) -> tuple[float, float, float]:
    """Qmin, Qmax and the width of the rewards. While a bound is unknown they are equal, so all actions tie."""
    lowest, highest, reward_width = learner.q_min, learner.q_max, None
    if rewards is not None:
        rewards = _as_learned(rewards, learner)
        reward_width = rewards[1] - rewards[0]
        implied = value_range(rewards, learner.gamma, spec.can_terminate)
        lowest, highest = implied[0] if lowest is None else lowest, implied[1] if highest is None else highest
    if lowest is None or highest is None:
        known = lowest or highest or 0.0
        return known, known, 0.0
    if highest <= lowest:
        raise InputError(f"learner.q_max ({highest:g}) must be above the lowest possible value ({lowest:g})")
    return lowest, highest, reward_width or (1 - learner.gamma) * (highest - lowest)


def _as_learned(rewards: tuple[float, float], learner: PacSettings) -> tuple[float, float]:
    floor = learner.log_reward_floor
    if floor is None:
        return rewards
    if floor >= rewards[1]:
        raise InputError(f"learner.log_reward_floor ({floor:g}) is above every reward, which leaves nothing to learn")
    return math.log10(max(rewards[0], floor)), math.log10(rewards[1])
