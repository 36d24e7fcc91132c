"""From samples to a rule."""

from dataclasses import replace

import numpy as np

from rtpace.core.arrays import Floats, Records
from rtpace.core.automatic.axes import measured_axis
from rtpace.core.metric import HORIZON
from rtpace.core.rule import FINITE_BONUS_SHARE, Rule, reach_of, value_range
from rtpace.core.samples import Layout
from rtpace.cython_ext.kernels import Units, floored_log10

P = dict(c=0.3, q=0.5, k=4, K=1, tol=1e-2, head=0.5, decay=0.0, free=1.0, euclid=True)  # noqa: C408


def tuned_rule(start: Rule, layout: Layout, records: Records) -> Rule:
    """Fill in what `start` leaves open."""
    if not start.automatic:
        return start
    rewards = floored_log10(records["reward"], start.reward_log_floor) if start.reward_log_floor else records["reward"]
    span = float(np.ptp(rewards) or abs(rewards[0]) or 1)
    rule = _with_bounds(replace(start, tuned_on=len(records)), rewards, span)
    if "radius" in start.automatic:
        rule = _with_metric(rule, layout, records, span)
    if not start.optimistic:
        return rule
    return replace(rule, reach=reach_of(rule.radius, rule.lipschitz, rule.highest - rule.lowest + rule.bonus))


def _with_bounds(rule: Rule, rewards: Floats, span: float) -> Rule:
    lowest, highest = value_range((float(rewards.min()), float(rewards.max()) + P["head"] * span), rule.gamma, True)
    lowest = lowest if "q_min" in rule.automatic else rule.lowest
    highest = max(highest, lowest + span) if "q_max" in rule.automatic else rule.highest
    lowest = min(lowest, highest - span) if "q_min" in rule.automatic else lowest
    return replace(
        rule,
        lowest=lowest,
        highest=highest,
        tolerance=P["tol"] * span if "tolerance" in rule.automatic else rule.tolerance,
        bonus=FINITE_BONUS_SHARE * span if "exploration_bonus" in rule.automatic else rule.bonus,
    )


def _with_metric(start: Rule, layout: Layout, records: Records, span: float) -> Rule:
    before, after = layout.inputs(records), layout.inputs(records, "next_")
    axes = start.metric.axes
    if "weights" in start.automatic:
        measured = (measured_axis(axis, before[:, axis.source], after[:, axis.source]) for axis in axes)
        axes = tuple(axis for axis in measured if axis.weight) or axes
    metric = replace(start.metric, axes=axes, euclidean=P["euclid"])
    rule = replace(start, metric=metric, reach=HORIZON)
    space = metric.space()
    index, old = Units(space, rule), 2 * len(records) // 3
    none = np.empty(0, np.int32)
    index.apply(space.points(before[:old]), records["action"][:old].copy(), none, np.empty(0), none, none)
    gaps = index.nearest(before[old:], records["action"][old:])[1]
    gaps = gaps[(gaps > 0) & (gaps < HORIZON)]
    radius = float(np.quantile(gaps, P["q"])) if len(gaps) else 0.1
    step = float(np.median(np.linalg.norm(space.points(after) - space.points(before), axis=1))) or 1
    lipschitz = P["c"] * span / step * (len(records) / 1000) ** -P["decay"]
    return replace(
        rule,
        radius=radius,
        free_radius=radius * P["free"],
        lipschitz=lipschitz,
        slope=lipschitz if start.optimistic else 0.0,
        samples_per_unit=P["k"] if "samples_per_unit" in start.automatic else start.samples_per_unit,
        neighbours=P["K"],
    )
