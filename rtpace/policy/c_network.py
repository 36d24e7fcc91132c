"""The model learner's policy in C: the tables of network.c.in. Only the deployed actors are written."""

import math
from collections.abc import Iterable

import numpy as np

from rtpace.core.arrays import Singles
from rtpace.core.errors import InputError
from rtpace.host.text import counted
from rtpace.learners.model.policy import NetworkPolicy
from rtpace.policy.c_part import Part, filled, number, rows, wrapped

MAX_NUMBERS = 10_000_000


def network_part(policy: NetworkPolicy, nearby: float | None) -> Part | None:
    if policy.outlook.is_exploring:
        return None
    features: list[tuple[float, ...]] = []
    networks, arrays, count, widest = [], [], 0, 1
    for group, strategy in policy.strategies.items():
        widths = [len(strategy.features), *(layer.shape[1] for layer in strategy.actor)]
        centres = strategy.centres[: 0 if nearby is None else None]
        reach = float((nearby or 0) * strategy.figures.radius)
        networks.append((group, *widths[:3], len(features), count, len(centres), reach * reach))
        features += [(int(source), *rest, bool(is_wave)) for source, *rest, is_wave in strategy.features.tolist()]
        arrays += (own := [*strategy.actor, centres])
        count, widest = count + sum(array.size for array in own), max(widest, *widths)
    if count > MAX_NUMBERS:
        raise InputError(f"the policy has {count:,} numbers, and C is written for at most {MAX_NUMBERS:,}")
    defines: dict[str, float] = {
        "NETWORKS": len(networks),
        "WIDEST": widest,
        "IS_GROUPED": policy.is_grouped,
        "HAS_NEARBY": nearby is not None,
    }
    code = filled(
        "network.c.in",
        networks=rows(networks),
        features=rows(features),
        numbers=_floats(arrays),
        box=rows(zip(policy.box.low, policy.box.high, strict=True)) if policy.box else "",
        unlearned=wrapped(map(number, _unlearned(policy))) if policy.is_grouped else "",
    )
    return Part(counted(len(networks), "network"), defines, filled("inputs.c.in") + code)


def _floats(arrays: Iterable[Singles]) -> str:
    """Nine digits tell any two floats apart."""
    return wrapped(f"{x:.8e}f" for array in arrays for x in array.ravel().tolist())


def _unlearned(policy: NetworkPolicy) -> Iterable[float]:
    """What Python gives a group with no network, in any state: a box's values, or the choices in order."""
    inputs, left, order = np.full(policy.inputs, -1.0), np.ones(policy.outputs, bool), []
    while left.any():
        action = policy.decide(inputs, np.packbits(left, bitorder="little").tobytes(), math.inf, 0, 0)
        if isinstance(action, tuple):
            return action
        order.append(action)
        left[action] = False
    return order
