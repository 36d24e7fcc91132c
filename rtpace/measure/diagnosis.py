"""Likely reasons why a run does not learn, each with the setting to change. docs/tuning.md lists them."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rtpace.config.header import Header
from rtpace.core.arrays import Flags, Ints, Records
from rtpace.core.messages import Publication
from rtpace.core.policy import Policy
from rtpace.core.samples import PRIOR_PLANT, Chooser
from rtpace.core.spec import value_range
from rtpace.cython_ext.kernels import floored_log10, stream_key
from rtpace.learners.nearby.metric import APART
from rtpace.learners.nearby.prediction import prediction_errors
from rtpace.learners.pac.rule import Rule
from rtpace.learners.screen.suspects import Glitch, Suspects, suspects, without
from rtpace.measure.phases import exploiting, final_freeze
from rtpace.measure.record import RunRecord, Schedule
from rtpace.measure.tce import episode_ends, sum_ahead

MIN_STEPS = 5000
"""Before this, a healthy run has the same symptoms."""
RECENT_STEPS = 2000
NEW_UNIT_SHARE = 0.98
NEW_UNIT_SHARE_IF_TIED = 0.9
"""Applies if some choices were random, for want of a unit nearby."""
FEW_UNITS_PER_ACTION = 8
TIED_SHARE = 0.5
SOME_TIED_SHARE = 0.1
"""Enough where there is another sign too."""
UNCONVERGED_SHARE = 0.9
GLITCHES_NAMED = 3
HIDDEN_STATE_SIGNS = ((0.25, 1 / 3), (0.8, 0.6))
"""The least share of a change that the state leaves unexplained, and the most of that which the step before leaves.

The step before also helps a little on a fully observed plant, because a linear fit misses its curvature.
"""


class Finding(NamedTuple):
    cause: str
    finding: str
    advice: str


def diagnose(record: RunRecord) -> list[Finding]:
    """From what the first learner did, and the steps that it was taught by."""
    order = record.full_order()
    found = suspects(record.final_rule, record.header.layout, record.steps, order)
    suspect = np.zeros(len(record.steps), bool)
    suspect[order] = found.flags
    return [*_bad_readings(record, order, found), *_not_learning(record, order, suspect)]


def _bad_readings(record: RunRecord, order: Ints, found: Suspects) -> Iterator[Finding]:
    count = int(found.flags.sum())
    if not count:
        return
    by_source: dict[int | None, list[Glitch]] = {}
    for glitch in found.glitches:
        by_source.setdefault(glitch.source, []).append(glitch)
    parts = []
    for source, glitches in sorted(by_source.items(), key=lambda item: -len(item[1])):
        named = [f"{one.value:g} at {_place(record, order[one.row])}" for one in glitches[:GLITCHES_NAMED]]
        more = f", and {len(glitches) - len(named):,} more" * (len(glitches) > len(named))
        parts.append(f"{'The reward' if source is None else _name(record, source)} was {'; '.join(named)}{more}.")
    yield Finding(
        "bad_readings",
        f"{count:,} of {len(order):,} samples {'is' if count == 1 else 'are'} suspect, and left out of what is "
        f"learned. {' '.join(parts)}",
        "Unless the plant can really do that, check the sensors, their wiring and the reward. "
        "The samples stay in the journal.",
    )


def _place(record: RunRecord, row: int) -> str:
    step = record.steps[row]
    place = f"episode {step['episode']}, step {step['step']}"
    if step["plant"] == PRIOR_PLANT:
        return f"{place} of the log"
    return f"plant {step['plant']}, {place}" if len(record.plant_rows) > 1 else place


def _not_learning(record: RunRecord, order: Ints, suspect: Flags) -> list[Finding]:
    schedule = record.schedules[0]
    explored = (record.steps["plant"] != PRIOR_PLANT) & ~exploiting(record)
    if explored.sum() < MIN_STEPS or not schedule.publications:
        return []
    recent = np.zeros(len(record.steps), bool)
    recent[order[explored[order]][-RECENT_STEPS:]] = True
    rule, sound = record.final_rule, without(record.steps, suspect)
    # One cause brings the signs of those after it, so only the root is named.
    roots = (
        _flat_observation(record)
        or _unit_count(record, rule, recent)
        or _flat_reward(sound)
        or _at_the_bound(record.header, rule, sound, recent[~suspect])
    )
    return [*filter(None, (roots, _unconverged(record.steps[recent], rule))), *_hidden_state(record, rule, sound)]


def _flat_observation(record: RunRecord) -> Finding | None:
    """A table of one state, or a plant whose episodes take one step, may have nothing to observe."""
    steps = record.steps
    is_one_choice = record.header.spec.states is not None or (steps["terminated"] | steps["truncated"]).all()
    if is_one_choice or np.ptp(steps["obs"], axis=0).any():
        return None
    return Finding(
        "flat_observation",
        "Every step had the same observation, so the learner cannot tell states apart.",
        "Check the sensors, and what the plant returns as its observation.",
    )


def _flat_reward(steps: Records) -> Finding | None:
    if steps["terminated"].any() or np.ptp(steps["reward"]) > 0:
        return None
    return Finding(
        "flat_reward",
        f"Every step earned the same reward, {steps['reward'][0]:g}, and no episode terminated.",
        "Check the reward. If the goal was just never reached, run for longer, raise plant.episode_steps, or reward "
        "progress.",
    )


def _unit_count(record: RunRecord, rule: Rule, recent: Flags) -> Finding | None:
    schedule, steps = record.schedules[0], record.steps
    frozen = final_freeze(schedule)
    samples = frozen.samples if frozen else len(schedule.order)
    lines = list(_while_exploring(schedule))
    if not lines or all(axis.weight == APART and not axis.cell for axis in rule.metric.axes):
        return None
    units, pinned = lines[-1].units, "radius" not in rule.automatic
    share = (units + lines[-1].refused) / max(samples, 1)
    is_tied = _ties(record.header, rule, steps[recent]) >= SOME_TIED_SHARE * recent.sum()
    if (
        share >= (NEW_UNIT_SHARE_IF_TIED if is_tied else NEW_UNIT_SHARE) and not rule.cpace
    ):  # C-PACE is meant to keep most samples
        return Finding(
            "new_units",
            f"{share:.0%} of the samples made a new unit, so the learner hardly ever meets a state that it knows.",
            "Raise metric.radius, or leave out radius and lipschitz to have them chosen. "
            * pinned
            + "Give observations that do not matter 0 in metric.weights, and name those that span decades in "
            "metric.log10.",
        )
    if units <= FEW_UNITS_PER_ACTION * rule.metric.actions:
        states = len(np.unique(record.header.layout.inputs(steps[-MIN_STEPS:]), axis=0))
        if states > 10 * units:
            return Finding(
                "few_units",
                f"All samples fell into {units} units, for {rule.metric.actions} actions, so the learner cannot "
                "tell states apart.",
                "Lower metric.radius, or raise the metric.weights of the observations that matter.",
            )
    return None


def _while_exploring(schedule: Schedule) -> Iterator[Publication]:
    frozen = False
    for line in schedule.publications:
        frozen = line.rule.frozen if line.rule else frozen
        if not frozen:
            yield line


def _at_the_bound(header: Header, rule: Rule, steps: Records, recent: Flags) -> Finding | None:
    if not rule.optimistic or not recent.any():
        return None
    rewards = floored_log10(steps["reward"], rule.reward_log_floor) if rule.reward_log_floor else steps["reward"]
    lowest, highest = value_range((rewards.min(), rewards.max()), rule.gamma, bool(steps["terminated"].any()))
    last = episode_ends(steps)
    earned = sum_ahead(rewards, last, rule.gamma)
    unplayed = sum_ahead(rule.gamma * (last & ~steps["terminated"]), last, rule.gamma)
    # Where the best return follows anyway, it is right that values are at the bound.
    poor = earned + unplayed * highest < highest - 0.1 * (highest - lowest)
    share = _ties(header, rule, steps[recent & poor]) / recent.sum()
    given, most = header.config["learner"], float((earned + unplayed * lowest).max())
    if share >= SOME_TIED_SHARE and given["q_max"] is not None and most > given["q_max"]:
        advice = f"Raise learner.q_max, or leave it out: a discounted return of {most:.3g} was really earned."
    elif share >= TIED_SHARE:
        suspects = {
            "raise learner.q_bound": given["q_bound"] is not None,
            "raise learner.q_max": given["q_max"] is not None,
            "lower learner.q_min": given["q_min"] is not None,
            "lower learner.exploration_bonus": rule.bonus > 0,
            "lower metric.lipschitz": rule.radius > 0 and "radius" not in rule.automatic,
            "run for longer": True,
        }
        advice = f"{', or '.join(change for change, applies in suspects.items() if applies).capitalize()}."
    else:
        return None
    return Finding(
        "at_the_bound",
        f"On about {min(share, 1):.0%} of the last steps the values of all actions sat at the bound, so the choice "
        "was random.",
        advice,
    )


def _ties(header: Header, rule: Rule, steps: Records) -> float:
    """Estimates on how many of these steps all actions tied, without rebuilding a snapshot.

    An empty policy ties everywhere, so it shows which action the tie-break picks. Other steps agree only by chance.
    """
    steps = steps[(steps["chooser"] == Chooser.POLICY) & (steps["snapshot"] > 0)]  # snapshot 0 has no values yet
    empty, inputs, ties = Policy(rule).units, np.zeros(rule.metric.inputs), 0.0
    fields = (steps[name].tolist() for name in ("plant", "boot", "sequence", "action", "mask"))
    for plant, boot, sequence, action, mask in zip(*fields, strict=True):
        choices = int.from_bytes(bytes(mask)).bit_count() or rule.metric.actions
        if choices > 1:
            picked = empty.decide(inputs, bytes(mask), math.inf, stream_key(header.seed, plant, boot), sequence)
            ties += (choices * (picked == action) - 1) / (choices - 1)
    return ties


def _unconverged(recent: Records, rule: Rule) -> Finding | None:
    share = float(np.mean(recent["snapshot"] != recent["settled"]))
    if share < UNCONVERGED_SHARE:
        return None
    return Finding(
        "never_converges",
        f"{share:.0%} of the last steps were taken on values that had not converged.",
        f"Raise learner.tolerance (now {rule.tolerance:.3g}), or lower learner.gamma (a horizon of "
        f"{1 / (1 - rule.gamma):,.0f} steps) or run.rate_hz.",
    )


def _hidden_state(record: RunRecord, rule: Rule, steps: Records) -> Iterator[Finding]:
    errors = prediction_errors(rule, record.header.layout, steps)
    if errors is None:
        return
    blind, from_state, from_history = errors
    signs = [(from_state > least * blind) & (from_history < most * from_state) for least, most in HIDDEN_STATE_SIGNS]
    hidden = np.any(signs, axis=0) & (blind > 0)
    if hidden.any():
        axis = int(np.where(hidden, from_history / np.where(hidden, from_state, 1), np.inf).argmin())
        yield Finding(
            "hidden_state",
            f"The observations are not the whole state: knowing the step before removes "
            f"{1 - from_history[axis] / from_state[axis]:.0%} of the error in predicting "
            f"{_name(record, rule.metric.axes[axis].source)}.",
            "Observe what is missing, such as a speed or the last action, and keep it in metric.weights and "
            "metric.features.",
        )


def _name(record: RunRecord, source: int) -> str:
    """A context never changes, so the input is a feature or an observation."""
    header = record.header
    return f"feature_{source}" if header.layout.features else header.spec.observations[source]
