"""From the `metric` settings to a metric, and back."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rtpace.core.errors import InputError
from rtpace.core.learner import Task
from rtpace.core.metric import APART, Coordinate, Metric
from rtpace.core.settings import LOG_FLOOR, index_of
from rtpace.core.spec import PlantSpec


def metric_of(task: Task, tabular: bool) -> Metric:
    settings, spec, layout, grouped, names = task.metric, task.spec, task.layout, task.is_grouped, task.input_names
    weights = _for_each(names, settings.weights, 1.0, "weights")
    periods = _for_each(names, settings.periods, 0.0, "periods")
    floor = settings.log_floor
    floors = _for_each(names, floor, LOG_FLOOR, "log_floor") if isinstance(floor, dict) else [floor] * len(names)
    logged = names if settings.log10 is True else settings.log10 or ()
    logarithmic = {index_of(names, name, "metric.log10") for name in logged}
    discrete = {index_of(names, name, "metric.discrete") for name in settings.discrete}
    axes = []
    for source, name in enumerate(names):
        if periods[source] and source in logarithmic:
            raise InputError(f"{name} cannot be in both metric.periods and metric.log10")
        weight = APART if tabular or source in discrete else weights[source]
        if weights[source]:
            axes.append(Coordinate(source, weight, floors[source] if source in logarithmic else 0.0, periods[source]))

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
    action_points = _action_points(settings.action_weights, spec)
    return Metric(layout.input_count, tuple(axes), euclidean, len(spec.actions), action_points)


def _action_points(weights: list[float] | None, spec: PlantSpec) -> tuple[tuple[float, ...], ...] | None:
    if weights is None:
        return None
    if spec.action_values is None:
        raise InputError("metric.action_weights needs a plant with action_values or an action_range")
    if len(weights) != (width := len(spec.action_values[0])):
        raise InputError(f"metric.action_weights has {len(weights)} numbers, for actions of {width}")
    return tuple(map(tuple, (np.array(spec.action_values) * weights).tolist()))


def _for_each(names: Sequence[str], given: list[float] | dict[str, float], default: float, key: str) -> list[float]:
    if isinstance(given, dict):
        by_source = {index_of(names, name, f"metric.{key}"): value for name, value in given.items()}
        return [by_source.get(source, default) for source in range(len(names))]
    if len(given) != len(names):
        raise InputError(f"metric.{key} has {len(given)} numbers, for {len(names)} inputs: {', '.join(names)}")
    return given


def settings_for(metric: Metric, names: Sequence[str], radius: float, lipschitz: float) -> dict[str, Any]:
    axes = {names[axis.source]: axis for axis in metric.axes if axis.source < len(names)}
    discrete = [name for name, axis in axes.items() if axis.weight == APART]
    floors = {name: axis.log_floor for name, axis in axes.items() if axis.log_floor}
    by_source = {axis.source: axis.weight for axis in metric.axes}
    contexts = [by_source.get(source, 0.0) for source in range(len(names), metric.inputs)]
    settings: dict[str, Any] = {
        "norm": "euclidean" if metric.euclidean else "max",
        "radius": radius,
        "lipschitz": lipschitz,
        "weights": {name: axes[name].weight if name in axes else 0.0 for name in names if name not in discrete},
        "periods": {name: axis.period for name, axis in axes.items() if axis.period},
        "log10": list(floors),
        "log_floor": floors,
        "discrete": discrete,
        "context_weights": [weight for weight in contexts if weight != APART],  # what is apart is the plant's group
    }
    return {key: value for key, value in settings.items() if value not in ([], {})}
