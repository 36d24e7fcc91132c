"""From the `learner` and `metric` settings to the rule that the kernels follow."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rtpace.config import Config
from rtpace.config.learning import MAX_NEIGHBOURS, MetricSection
from rtpace.core.errors import InputError
from rtpace.core.metric import APART, HORIZON, Axis, Metric
from rtpace.core.record import PlantSpec
from rtpace.core.rule import Rule, value_range
from rtpace.core.samples import Layout

TOLERANCE_SHARE = 1e-3
"""By default, values are solved to within this share of the reward range."""
FINITE_SAMPLES_PER_UNIT = 256
FINITE_BONUS_SHARE = 0.05
"""Of Qmax − Qmin. With no bonus, a few unlucky samples can hide the best action of a noisy finite MDP for ever."""


def make_rule(config: Config, spec: PlantSpec, layout: Layout, grouped: bool) -> Rule:
    """`grouped` says that the last context value is a group of plants."""
    learner, settings = config.learner, config.metric
    tabular = spec.states is not None and settings.lipschitz is None and settings.radius is None
    lipschitz, radius = (1.0, 0.0) if tabular else (settings.lipschitz, settings.radius)
    if lipschitz is None or radius is None:
        missing = "lipschitz" if lipschitz is None else "radius"
        raise InputError(f"metric.{missing} is missing: docs/configuration.md says how to choose it")

    floor = learner.log_reward_floor
    lowest_reward, highest_reward = (math.log10(max(r, floor)) if floor else r for r in spec.reward_range)
    if lowest_reward == highest_reward:
        raise InputError(f"learner.log_reward_floor ({floor:g}) is above every reward, which leaves nothing to learn")
    lowest, highest = value_range((lowest_reward, highest_reward), learner.gamma, spec.can_terminate)
    highest = highest if learner.q_max is None else learner.q_max
    if highest <= lowest:
        raise InputError(f"learner.q_max ({highest:g}) must be above the lowest possible value ({lowest:g})")
    width = highest - lowest
    tolerance = learner.tolerance or TOLERANCE_SHARE * (1 - learner.gamma) * min(highest_reward - lowest_reward, width)
    if tolerance < 1e-13 * max(abs(lowest), abs(highest)):
        raise InputError(f"learner.tolerance ({tolerance:g}) is below the rounding error of values near {highest:g}")

    k = learner.samples_per_unit or (FINITE_SAMPLES_PER_UNIT if tabular else 1)
    bonus = learner.exploration_bonus
    if bonus is None:
        bonus = FINITE_BONUS_SHARE * width if tabular and k > 1 else 0.0
    rule = Rule(
        metric=_metric(settings, spec, layout, grouped, tabular),
        gamma=learner.gamma,
        tolerance=tolerance,
        radius=radius,
        lipschitz=lipschitz,
        slope=lipschitz,
        free_radius=radius,
        reach=min(HORIZON, radius + (width + bonus) / lipschitz),  # from there on, Q is Qmax anyway
        lowest=lowest,
        highest=highest,
        max_units=learner.max_units,
        samples_per_unit=k,
        bonus=bonus,
        reward_log_floor=floor or 0.0,
    )
    if learner.approximation and learner.algorithm != "cpace":
        raise InputError("learner.approximation needs --algorithm cpace: the other learners take exact neighbours")
    match learner.algorithm:
        case "concurrent":
            return rule
        case "cpace":
            return _cpace(rule, config, highest_reward)
        case "discretised":
            return _discretised(rule)
        case "epsilon-greedy":
            return replace(rule.without_optimism(), random_share=learner.random_share)
        case "random":
            return replace(rule.without_optimism(), random_share=1.0)


def _cpace(rule: Rule, config: Config, highest_reward: float) -> Rule:
    reach = min(HORIZON, (rule.highest - rule.lowest) / rule.lipschitz)
    if config.learner.exploration_bonus:
        raise InputError("C-PACE has no exploration bonus: set exploration_bonus = 0 in a [cpace.learner] table")
    if rule.samples_per_unit > MAX_NEIGHBOURS:
        raise InputError(f"C-PACE averages at most {MAX_NEIGHBOURS} neighbours: lower learner.samples_per_unit")
    if rule.radius > reach:
        raise InputError(f"metric.radius is beyond C-PACE's search radius, (Qmax − Qmin) / lipschitz = {reach:g}")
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
    return replace(rule, metric=replace(rule.metric, axes=axes, action_points=None), radius=0.0, free_radius=0.0)


def input_names(spec: PlantSpec, layout: Layout) -> tuple[str, ...]:
    return tuple(f"feature_{index}" for index in range(layout.features)) or spec.observations


def _metric(settings: MetricSection, spec: PlantSpec, layout: Layout, grouped: bool, tabular: bool) -> Metric:
    names = input_names(spec, layout)
    weights = _for_each(names, settings.weights, 1.0, "weights")
    periods = _for_each(names, settings.periods, 0.0, "periods")
    logarithmic = names * settings.log10 if isinstance(settings.log10, bool) else settings.log10
    _check_names(names, logarithmic, "log10")
    _check_names(names, settings.discrete, "discrete")
    axes = []
    for source, name in enumerate(names):
        if periods[source] and name in logarithmic:
            raise InputError(f"{name} cannot be in both metric.periods and metric.log10")
        weight = APART if tabular or name in settings.discrete else weights[source]
        if weights[source]:
            axes.append(Axis(source, weight, settings.log_floor if name in logarithmic else 0.0, periods[source]))

    contexts = layout.contexts - grouped
    # A feature function has already seen the context, so by default it does not enter twice.
    context_weights = settings.context_weights or [0.0 if layout.features else 1.0] * contexts
    if len(context_weights) != contexts:
        raise InputError(f"metric.context_weights has {len(context_weights)} numbers, for a context of {contexts}")
    axes += [
        Axis(len(names) + index, APART if tabular else weight) for index, weight in enumerate(context_weights) if weight
    ]
    if not axes:
        raise InputError("metric.weights are all 0, so every state would look the same")
    if grouped:
        axes.append(Axis(len(names) + contexts, APART))
    if tabular and settings.action_weights is not None:
        raise InputError("metric.action_weights needs metric.lipschitz and metric.radius")
    euclidean = settings.norm == "euclidean"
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
