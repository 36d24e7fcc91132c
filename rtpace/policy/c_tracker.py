"""The policy of a goal in C: the very text of the kernel that Python runs, and the tables of tracker.c.in."""

from collections.abc import Iterable
from importlib import resources

import numpy as np

from rtpace.core.arrays import Floats
from rtpace.host.text import counted
from rtpace.learners.model.tracking.policy import TrackingPolicy
from rtpace.learners.model.tracking.strategy import LoopStrategy, paths_of
from rtpace.policy.c_part import Part, filled, number, rows, wrapped

_KERNEL = ("loop_model.h", "loop_plan.h")


def tracker_part(policy: TrackingPolicy, nearby: float | None) -> Part | None:
    if policy.outlook.is_exploring:
        return None
    contexts, strategies = list(policy.strategies), list(policy.strategies.values())
    if any(contexts):
        strategies.append(LoopStrategy.blank(policy.goal, len(policy.names)))
    readings, paths, _ = paths_of(strategies[0].models).shape
    defines = {
        "PLANS": len(strategies),
        "LOOP_MAX_READINGS": readings,
        "LOOP_MAX_PATHS": paths,
        "LOOP_MAX_OUTPUTS": len(policy.goal.outputs),
        "HAS_NEARBY": nearby is not None,
    }
    code = filled(
        "tracker.c.in",
        kernel="\n".join(resources.files("rtpace.cython_ext").joinpath(name).read_text("ascii") for name in _KERNEL),
        models=_tables(one.models for one in strategies),
        aims=_tables(one.aims for one in strategies),
        drives=_tables(one.drives for one in strategies),
        kinds="\n".join(map(_kind, strategies)),
        levels=_numbers(np.array(policy.goal.levels)),
        contexts=rows(contexts),
    )
    recall_steps = max(int(one.figures.memory_steps) for one in strategies)
    return Part(f"models of {counted(readings, 'reading')}", defines, code, recall_steps, taken_name="loop")


def _kind(strategy: LoopStrategy) -> str:
    memory_steps, has_effect = int(strategy.figures.memory_steps), int(strategy.has_effect.any())
    return f"    {{{memory_steps}, {has_effect}, {rows([strategy.starts.tolist()]).strip()}}},"


def _numbers(array: Floats) -> str:
    return wrapped(map(number, array.ravel().tolist()))


def _tables(arrays: Iterable[Floats]) -> str:
    return "\n".join(f"  {{\n{_numbers(array)}\n  }}," for array in arrays)
