"""From the `learner` and `metric` settings to the rule that the kernels follow."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rtpace.config.schema.learning import LOG_FLOOR, MAX_NEIGHBOURS, LearnerSection, MetricSection
from rtpace.config.schema.whole import Config
from rtpace.core.errors import InputError
from rtpace.core.samples import Layout
from rtpace.core.spec import PlantSpec, value_range
from rtpace.learners.nearby.local_model import MAX_AXES
from rtpace.learners.nearby.metric import APART, HORIZON, Coordinate, Metric
from rtpace.learners.pac.rule import ARITHMETIC, FINITE_BONUS_SHARE, Rule, reach_of

TOLERANCE_SHARE = 1e-3
"""By default, values are solved to within this share of the reward range."""
FINITE_SAMPLES_PER_UNIT = 4096
AUTOMATIC_NEIGHBOURS = 4
"""With one, a coarse metric finds loops that the plant does not have, and the controller never settles."""


def make_rule(config: Config, spec: PlantSpec, layout: Layout, grouped: bool) -> Rule:
    """`grouped` says that the last context value is a group of plants."""
    learner, settings = config.learner, config.metric
    if (settings.lipschitz is None) != (settings.radius is None):
        missing = "lipschitz" if settings.lipschitz is None else "radius"
        raise InputError(f"metric.{missing} is missing: give both lipschitz and radius, or neither to have them chosen")
    if learner.approximation and learner.algorithm != "cpace":
        raise InputError("learner.approximation needs --algorithm cpace: the other learners take exact neighbours")
    tabular = settings.radius is None and spec.states is not None
    automatic = _left_open(config, spec, tabular)
    lipschitz, radius = settings.lipschitz or 1.0, settings.radius or 0.0
    lowest, highest, reward_width = _value_bounds(learner, None if "radius" in automatic else spec.reward_range, spec)
    width = highest - lowest
    tolerance = learner.tolerance or TOLERANCE_SHARE * (1 - learner.gamma) * min(reward_width, width) or 1.0
    if tolerance < 1e-13 * max(abs(lowest), abs(highest)):
        raise InputError(f"learner.tolerance ({tolerance:g}) is below the rounding error of values near {highest:g}")

    finite_k = MAX_NEIGHBOURS if learner.algorithm == "cpace" else FINITE_SAMPLES_PER_UNIT
    k = learner.samples_per_unit or (finite_k if tabular else 1)
    bonus = learner.exploration_bonus
    if bonus is None:
        bonus = FINITE_BONUS_SHARE * reward_width if tabular and k > 1 else 0.0
    metric = _metric(settings, spec, layout, grouped, tabular)
    rule = Rule(
        metric=metric,
        gamma=learner.gamma,
        tolerance=tolerance,
        radius=radius,
        lipschitz=lipschitz,
        slope=lipschitz,
        free_radius=radius,
        reach=0.0 if "radius" in automatic else reach_of(radius, lipschitz, width + bonus),
        lowest=lowest,
        highest=highest,
        max_units=learner.max_units,
        samples_per_unit=k,
        bonus=bonus,
        neighbours=_neighbours(learner, k, bonus, "radius" in automatic),
        local_model=_has_local_model(learner, metric, "radius" in automatic),
        reward_log_floor=learner.log_reward_floor or 0.0,
        automatic=automatic,
        echoes=_echoes(config, layout),
        arithmetic=ARITHMETIC,
    )
    match learner.algorithm:
        case "concurrent":
            return rule
        case "cpace":
            return _cpace(rule, config, spec)
        case "discretised":
            return _discretised(rule)
        case "epsilon-greedy":
            return replace(rule.without_optimism(), random_share=learner.random_share)
        case "random":
            return replace(rule.without_optimism(), random_share=1.0)


def _echoes(config: Config, layout: Layout) -> tuple[int, ...]:
    if not config.device:
        return ()
    derived = config.device.derived.values()
    ticks = tuple(
        max((one.ticks - (one.kind == "mean") for one in derived if one.of == signal), default=0)
        for signal in config.device.observations
    )
    return (max(ticks, default=0),) * layout.features or ticks  # a feature may read any signal


def _left_open(config: Config, spec: PlantSpec, tabular: bool) -> tuple[str, ...]:
    """The settings to choose from the samples: nearly all with no metric, the value bounds with no reward range."""
    learner, settings = config.learner, config.metric
    bounds = [name for name in ("q_min", "q_max") if getattr(learner, name) is None]
    tolerance = ["tolerance"] * (learner.tolerance is None)
    if settings.radius is None and not tabular:
        if learner.algorithm in ("cpace", "discretised"):
            raise InputError(
                f"the automatic metric does not tune the {learner.algorithm} learner: give metric.lipschitz and "
                "metric.radius, such as those in the metric.toml of a run with the default learner"
            )
        weights = ["weights"] * (not settings.weights)
        in_reward_units = (learner.q_min, learner.q_max, learner.q_bound, learner.tolerance, learner.exploration_bonus)
        free_scale = all(value is None for value in (*in_reward_units, learner.log_reward_floor))
        scale = ["log_reward_floor"] * free_scale
        return ("radius", *weights, *scale, *bounds, *tolerance)
    if spec.reward_range is not None or not bounds:
        return ()
    if learner.algorithm == "cpace":
        raise InputError("C-PACE needs bounds on the values: give plant.reward_range, or learner.q_min and q_max")
    return (*bounds, *tolerance, *["exploration_bonus"] * (tabular and learner.exploration_bonus is None))


def _neighbours(learner: LearnerSection, samples_per_unit: int, bonus: float, automatic: bool) -> int:
    """Noise is averaged either within a unit or over units. C-PACE and the discretised learner set their own."""
    within_units = bonus > 0 or samples_per_unit > 1
    if within_units and (learner.neighbours or 1) > 1 and learner.algorithm not in ("cpace", "discretised"):
        raise InputError("learner.neighbours above 1 needs samples_per_unit = 1 and no exploration_bonus")
    return learner.neighbours or (AUTOMATIC_NEIGHBOURS if automatic and not within_units else 1)


def _has_local_model(learner: LearnerSection, metric: Metric, automatic: bool) -> bool:
    if learner.local_model and len(metric.axes) > MAX_AXES:
        raise InputError(f"learner.local_model works with up to {MAX_AXES} inputs, and there are {len(metric.axes)}")
    if learner.local_model and learner.pessimism:
        raise InputError("learner.pessimism has no effect with learner.local_model: give one or the other")
    by_default = automatic and len(metric.axes) <= MAX_AXES and not learner.pessimism
    return by_default if learner.local_model is None else learner.local_model


def _value_bounds(
    learner: LearnerSection, rewards: tuple[float, float] | None, spec: PlantSpec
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


def _as_learned(rewards: tuple[float, float], learner: LearnerSection) -> tuple[float, float]:
    floor = learner.log_reward_floor
    if floor is None:
        return rewards
    if floor >= rewards[1]:
        raise InputError(f"learner.log_reward_floor ({floor:g}) is above every reward, which leaves nothing to learn")
    return math.log10(max(rewards[0], floor)), math.log10(rewards[1])


def _cpace(rule: Rule, config: Config, spec: PlantSpec) -> Rule:
    reach = min(HORIZON, (rule.highest - rule.lowest) / rule.lipschitz)
    if config.learner.exploration_bonus:
        raise InputError("C-PACE has no exploration bonus: set exploration_bonus = 0 in a [cpace.learner] table")
    if rule.samples_per_unit > MAX_NEIGHBOURS:
        raise InputError(f"C-PACE averages at most {MAX_NEIGHBOURS} neighbours: lower learner.samples_per_unit")
    if rule.radius > reach:
        raise InputError(f"metric.radius is beyond C-PACE's search radius, (Qmax − Qmin) / lipschitz = {reach:g}")
    highest_reward = -math.inf if spec.reward_range is None else _as_learned(spec.reward_range, config.learner)[1]
    return replace(
        rule,
        cpace=True,
        neighbours=rule.samples_per_unit,
        samples_per_unit=1,
        bonus=0.0,
        free_radius=0.0,
        reach=reach,
        highest=max(rule.highest, highest_reward + rule.gamma * rule.highest),
        approximation=config.learner.approximation,
    )


def _discretised(rule: Rule) -> Rule:
    """Cells as wide as a unit's known region, with nothing shared between them."""
    axes = tuple(
        axis if axis.weight == APART else replace(axis, cell=2 * rule.radius / axis.weight, weight=APART)
        for axis in rule.metric.axes
    )
    metric = replace(rule.metric, axes=axes, action_points=None)
    return replace(rule, metric=metric, radius=0.0, free_radius=0.0, neighbours=1, local_model=False)


def input_names(spec: PlantSpec, layout: Layout) -> tuple[str, ...]:
    return tuple(f"feature_{index}" for index in range(layout.features)) or spec.observations


def _metric(settings: MetricSection, spec: PlantSpec, layout: Layout, grouped: bool, tabular: bool) -> Metric:
    names = input_names(spec, layout)
    weights = _for_each(names, settings.weights, 1.0, "weights")
    periods = _for_each(names, settings.periods, 0.0, "periods")
    floor = settings.log_floor
    floors = _for_each(names, floor, LOG_FLOOR, "log_floor") if isinstance(floor, dict) else [floor] * len(names)
    logarithmic = names * settings.log10 if isinstance(settings.log10, bool) else settings.log10
    _check_names(names, logarithmic, "log10")
    _check_names(names, settings.discrete, "discrete")
    axes = []
    for source, name in enumerate(names):
        if periods[source] and name in logarithmic:
            raise InputError(f"{name} cannot be in both metric.periods and metric.log10")
        weight = APART if tabular or name in settings.discrete else weights[source]
        if weights[source]:
            axes.append(Coordinate(source, weight, floors[source] if name in logarithmic else 0.0, periods[source]))

    contexts = layout.contexts - grouped
    # A feature function has already seen the context, so by default it does not enter twice.
    context_weights = settings.context_weights or [0.0 if layout.features else 1.0] * contexts
    if len(context_weights) != contexts:
        raise InputError(f"metric.context_weights has {len(context_weights)} numbers, for a context of {contexts}")
    axes += [
        Coordinate(len(names) + index, APART if tabular else weight)
        for index, weight in enumerate(context_weights)
        if weight
    ]
    if not axes:
        raise InputError("metric.weights are all 0, so every state would look the same")
    if grouped:
        axes.append(Coordinate(len(names) + contexts, APART))
    if settings.radius is None and settings.action_weights is not None:
        raise InputError("metric.action_weights needs metric.lipschitz and metric.radius")
    euclidean = settings.norm == "euclidean" if settings.norm else settings.radius is None and not tabular
    inputs = len(names) + layout.contexts
    return Metric(inputs, tuple(axes), euclidean, len(spec.actions), _action_points(settings.action_weights, spec))


def _action_points(weights: list[float] | None, spec: PlantSpec) -> tuple[tuple[float, ...], ...] | None:
    if weights is None:
        return None
    if spec.action_values is None:
        raise InputError("metric.action_weights needs a plant with action_values or an action_range")
    if len(weights) != len(spec.action_values[0]):
        raise InputError(
            f"metric.action_weights has {len(weights)} numbers, for actions of {len(spec.action_values[0])}"
        )
    return tuple(map(tuple, (np.array(spec.action_values) * weights).tolist()))


def _for_each(names: Sequence[str], given: list[float] | dict[str, float], default: float, key: str) -> list[float]:
    if isinstance(given, dict):
        _check_names(names, list(given), key)
        return [given.get(name, default) for name in names]
    if len(given) != len(names):
        raise InputError(f"metric.{key} has {len(given)} numbers, for {len(names)} inputs: {', '.join(names)}")
    return given


def _check_names(names: Sequence[str], given: Sequence[str], key: str) -> None:
    for name in given:
        if name not in names:
            raise InputError(f"metric.{key} names {name!r}, which is not one of {', '.join(names)}")
