"""`rtpace freeze`: take the learned policy out of a run."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rtpace.config.derived import Derivation
from rtpace.config.header import Header
from rtpace.config.outputs import outputs_of
from rtpace.config.rig import derived_of
from rtpace.config.safety import action_text, safety_of, sides_text
from rtpace.config.schema.phases import FALLBACKS, MAX_NEARBY
from rtpace.config.setup import PlantSource, Setup, acting_as, as_frozen_with, check_same_plant, prepare
from rtpace.core.errors import InputError
from rtpace.core.goal.definition import Goal
from rtpace.core.policy import Policy
from rtpace.core.safety import Limit
from rtpace.core.settings import LearnerSettings
from rtpace.core.snapshot import Snapshot
from rtpace.host.whole_files import check_replaceable
from rtpace.journal.learned import learned_policy
from rtpace.journal.store.journal import Journal
from rtpace.learners.model.tracking.policy import TrackingPolicy
from rtpace.policy import c_export
from rtpace.policy.file import KIND, SUFFIX, load_policy, write_policy
from rtpace.policy.frozen import Description, FrozenPolicy

_WRITERS = {SUFFIX: (write_policy, KIND), ".c": (c_export.write_c, c_export.KIND)}


def freeze(source: str | Path, file: str | Path, *, nearby: float | None = None) -> FrozenPolicy:
    """Write the policy of a run folder or policy file to a .npz or .c file. `nearby` replaces fallback.nearby."""
    source, file = Path(source), Path(file)
    if file.suffix not in _WRITERS:
        raise InputError(f"a policy is written as {' or '.join(_WRITERS)}, and {file.name} ends in neither")
    write, kind = _WRITERS[file.suffix]
    check_replaceable(file, kind)
    if nearby is not None and not 1 <= nearby <= MAX_NEARBY:
        raise InputError(f"nearby is a number of radii, from 1 to {MAX_NEARBY:g}, not {nearby:g}")
    policy = load_policy(source) if is_policy_file(source) else frozen_policy(Journal(source))
    if _is_empty(policy.held.policy):
        outlook = policy.held.policy.outlook
        why = f": {outlook.remarks[0]}" if outlook and outlook.remarks else ""
        raise InputError(f"{source} has learned nothing yet, so there is no policy to freeze{why}")
    if nearby is not None:
        policy = replace(policy, description=replace(policy.description, nearby=nearby))
    write(policy, file)
    return policy


def _is_empty(policy: Policy) -> bool:
    """A model in which no output has an effect would only keep them at rest."""
    if isinstance(policy, TrackingPolicy):
        return not any(strategy.has_effect.any() for strategy in policy.strategies.values())
    return policy.size == 0


def is_policy_file(path: Path) -> bool:
    return path.suffix == SUFFIX and not path.is_dir()


def frozen_policy(journal: Journal, settings: LearnerSettings | None = None) -> FrozenPolicy:
    learned = learned_policy(journal, settings)
    arrays = learned.learner.policy.arrays()
    return FrozenPolicy(description_of(journal.header), Snapshot(1, 1, True, {}, learned.units, arrays, learned.epoch))


def description_of(header: Header) -> Description:
    config = header.config
    safety, derivation, outputs = safety_of(config, header.spec.observations), None, None
    if device := config.device:
        rates_hz = {config.rate_hz(plant) for plant in range(config.plant_count)}
        period_s = 1 / min(rates_hz) if len(rates_hz) == 1 else None
        derivation = Derivation(period_s, derived_of(device), device.apply == "next", device.has_minimum_times)
        outputs = outputs_of(config, 1 / max(rates_hz))
    nearby = config.fallback.nearby if safety.has_fallback else None
    own = header.spec, header.layout, safety.limits, nearby, safety.has_when
    return Description(*own, safety.ranges, safety.safe_action, derivation, outputs)


def usage_notes(about: Description) -> list[str]:
    """What the policy does by itself, and what is left to its caller."""
    names, actions = about.spec.own_observations, about.action_names
    notes = [
        f"Limit {limit.name}: {action_text(actions, limit.action)} "
        f"when {names[limit.source]} is {sides_text(limit.low, limit.high)}"
        + (", and then the safe action until it is re-armed" if limit.latches else "")
        for limit in about.limits
        if limit.action is not None
    ]
    if about.derivation:
        notes += about.derivation.sentences(names, actions if about.outputs else ())
    if about.spec.goal:
        notes += _goal_notes(about, about.spec.goal)
    if from_code := [name for name in about.needs if name != "outputs"]:
        notes.append(f"It holds none of your Python code, so its caller must pass: {', '.join(from_code)}")
    if "outputs" in about.needs:
        notes.append("It keeps to the slew limits, so its caller must pass the values in force as: outputs")
    return notes


def _goal_notes(about: Description, goal: Goal) -> list[str]:
    pace = f"Ask the policy once every {goal.period_s:.9g} s, with {', '.join(about.spec.own_observations)}."
    notes = [] if about.derivation else [pace]
    notes += [
        f"It holds {track.name} at {track.to:g} until it is set otherwise"
        + (": it has no clock, so the schedule is left out." if track.schedule else ".")
        for track in goal.tracks
        if track.to is not None
    ]
    names = ", ".join(output.name for output in goal.outputs)
    return [*notes, f"If anything but its answer has acted, as after a hand-over, pass {names} as: outputs"]


def setup_for(policy: FrozenPolicy, plant: PlantSource, settings: Mapping[str, Any] | None) -> Setup:
    """The plant, handing over where the policy file says. It supplies only the fallback's code."""
    about = policy.description
    limits = {about.spec.observations[limit.source]: _limit_entry(limit) for limit in about.safety.hand_overs}
    own = {"fallback": None} if about.nearby is None else {"fallback.nearby": about.nearby, "fallback.limits": limits}
    setup = acting_as(prepare(plant, {**own, **(settings or {})}), about.spec, policy.held.epoch.recipe.name)
    if about.spec.goal and not setup.config.goal:
        raise InputError("this policy has a goal: give the plant a [goal] that tracks the same readings")
    setup = as_frozen_with(setup, about.layout)
    if about.nearby is not None and not setup.config.fallback.given:
        raise InputError(f"this policy hands over to a fallback: give the plant {FALLBACKS}")
    if about.has_when != (setup.config.fallback.when is not None):
        raise InputError(f"this policy was learned {'with' if about.has_when else 'without'} fallback.when")
    check_same_plant(setup, about.spec, about.layout)
    return setup


def _limit_entry(limit: Limit) -> dict[str, float]:
    sides = {"low": limit.low, "high": limit.high, "margin": limit.margin}
    return {name: value for name, value in sides.items() if math.isfinite(value)}
