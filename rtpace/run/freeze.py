"""`rtpace freeze`: take the learned policy out of a run."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rtpace.config.phases import MAX_NEARBY, FallbackSection
from rtpace.core.errors import InputError
from rtpace.core.fallback import Limit
from rtpace.core.frozen import Description, FrozenPolicy
from rtpace.core.record import RunRecord
from rtpace.io import policy_file
from rtpace.io.journal import read_run
from rtpace.io.policy_c import is_frozen_c, write_c
from rtpace.measure.learned_policy import learned_policy, solve
from rtpace.measure.phases import final_freeze
from rtpace.run.setup import PlantSource, Setup, check_same_plant, prepare

_WRITERS = {policy_file.SUFFIX: policy_file.write_policy, ".c": write_c}


def freeze(source: str | Path, file: str | Path, *, nearby: float | None = None) -> FrozenPolicy:
    """Write the policy of a run folder or policy file to a .npz or .c file. `nearby` replaces fallback.nearby."""
    source, file = Path(source), Path(file)
    if file.suffix not in _WRITERS:
        raise InputError(f"a policy is written as {' or '.join(_WRITERS)}, and {file.name} ends in neither")
    _check_replaceable(file)
    if nearby is not None and not 1 <= nearby <= MAX_NEARBY:
        raise InputError(f"nearby is a number of radii, from 1 to {MAX_NEARBY:g}, not {nearby:g}")
    policy = policy_file.load_policy(source) if is_policy_file(source) else frozen_policy(read_run(source))
    if len(policy.actions) == 0:
        raise InputError(f"{source} has learned nothing yet, so there is no policy to freeze")
    if nearby is not None:
        policy = replace(policy, description=replace(policy.description, nearby=nearby))
    _WRITERS[file.suffix](policy, file)
    return policy


def _check_replaceable(file: Path) -> None:
    """A firmware's own source, or an archive of data, may well have the name that a policy is given."""
    is_policy = is_frozen_c if file.suffix == ".c" else policy_file.is_policy_archive
    try:
        if file.is_file() and file.stat().st_size and not is_policy(file):
            raise InputError(f"{file} exists and is not a frozen policy: choose another name, or remove it")
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror or error}") from None


def is_policy_file(path: Path) -> bool:
    return path.suffix == policy_file.SUFFIX and not path.is_dir()


def frozen_policy(record: RunRecord, pessimism: float | None = None) -> FrozenPolicy:
    """If the run ended while exploiting, this is the policy that it ran then."""
    header, schedule = record.header, record.schedules[0]
    if frozen := final_freeze(schedule):
        record = replace(record, schedules=[replace(schedule, order=schedule.order[: frozen.samples])])
    if frozen and pessimism in (None, header.config["learner"]["pessimism"]):
        learner = solve(record, frozen.rule)
    else:
        learner = learned_policy(record, pessimism)
    points, actions, _, values, _, _ = learner.units.contents()
    fallback = FallbackSection.of(header)
    limits, nearby = fallback.limits_on(header.spec.observations), fallback.nearby if fallback.given else None
    description = Description(header.spec, header.layout, learner.rule, limits, nearby, fallback.when is not None)
    return FrozenPolicy(description, points, actions, values)


def setup_for(policy: FrozenPolicy, plant: PlantSource, settings: Mapping[str, Any] | None) -> Setup:
    """The plant, handing over where the policy file says. It supplies only the fallback's code."""
    about = policy.description
    limits = {about.spec.observations[limit.source]: _limit_entry(limit) for limit in about.limits}
    own = {"fallback": None} if about.nearby is None else {"fallback.nearby": about.nearby, "fallback.limits": limits}
    setup = prepare(plant, {**own, **(settings or {})})
    if about.nearby is not None and not setup.config.fallback.given:
        raise InputError("this policy hands over to a fallback: give the plant fallback.controller or fallback.action")
    if about.has_when != (setup.config.fallback.when is not None):
        raise InputError(f"this policy was learned {'with' if about.has_when else 'without'} fallback.when")
    check_same_plant(setup, about.spec, about.layout)
    return setup


def _limit_entry(limit: Limit) -> dict[str, float]:
    sides = {"low": limit.low, "high": limit.high, "margin": limit.margin}
    return {name: value for name, value in sides.items() if math.isfinite(value)}
