"""A policy of units in C: the tables of units.c.in."""

import itertools
import math

import numpy as np

from rtpace.core.arrays import Floats, Ints
from rtpace.core.errors import InputError
from rtpace.learners.nearby.units import UnitPolicy
from rtpace.policy.c_part import Part, filled, rows, wrapped

MAX_UNITS = 2_000_000
LEAF_UNITS = 4


def units_part(policy: UnitPolicy, nearby: float | None) -> Part | None:
    reading, metric, count = policy.reading, policy.reading.metric, policy.size
    if reading != reading.without_optimism(reading.slope):
        return None
    if count > MAX_UNITS:
        raise InputError(f"the policy has {count:,} units, and C is written for at most {MAX_UNITS:,}")
    arrays = policy.arrays()
    points, actions, values = (arrays[name] for name in ("points", "actions", "values"))
    order = np.argsort(actions, kind="stable")
    first_units = np.searchsorted(actions[order], np.arange(metric.actions + 1)).tolist()
    split_axes = _arrange_trees(points, order, first_units)
    defines = {
        "UNITS": count,
        "LEAF_UNITS": LEAF_UNITS,
        "AXES": len(metric.axes),
        "EUCLIDEAN": metric.euclidean,
        "ACTION_AXES": len(metric.action_points[0]) if metric.action_points else 0,
        "NEIGHBOURS": reading.neighbours,
        "SLOPE": float(reading.slope),
        "FREE_RADIUS": float(reading.free_radius),
        "REACH": float(reading.reach),
        "LOWEST": float(reading.lowest),
        "HIGHEST": float(reading.highest),
        "NEARBY": math.inf if nearby is None else float(nearby * policy.radius),
    }
    code = filled(
        "units.c.in",
        axes=rows((axis.source, axis.weight, axis.log_floor, axis.period, axis.cell) for axis in metric.axes),
        action_points=rows(metric.action_points or ()),
        first_units=", ".join(map(str, first_units)),
        units=rows(np.column_stack([points, values])[order].tolist()),
        split_axes=wrapped(map(str, split_axes.tolist())),
        serial_type="uint16_t" if count <= 2**16 else "uint32_t",
        serials=wrapped(map(str, order.tolist())),
    )
    return Part(f"{count} units", defines, filled("inputs.c.in") + code)


def _arrange_trees(points: Floats, order: Ints, first_units: list[int]) -> Ints:
    """Reorders each action's part of `order` into a k-d tree, and returns the axis on which each place splits."""
    split_axes = np.zeros(len(order), np.int64)
    ranges = list(itertools.pairwise(first_units))
    while ranges:
        start, stop = ranges.pop()
        if stop - start > LEAF_UNITS:
            part, middle = order[start:stop], start + (stop - start) // 2
            split_axes[middle] = axis = np.ptp(points[part], axis=0).argmax()
            part[:] = part[np.argsort(points[part, axis], kind="stable")]
            ranges += [(start, middle), (middle + 1, stop)]
    return split_axes
