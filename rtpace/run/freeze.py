"""`rtpace freeze`: take the learned policy out of a run."""

import math
from dataclasses import replace
from pathlib import Path

from rtpace.config.phases import FallbackSection
from rtpace.core.errors import InputError
from rtpace.core.frozen import Description, FrozenPolicy
from rtpace.core.record import RunRecord
from rtpace.io import policy_file
from rtpace.io.journal import read_run
from rtpace.io.policy_c import write_c
from rtpace.measure.learned_policy import learned_policy
from rtpace.measure.phases import final_freeze

_WRITERS = {policy_file.SUFFIX: policy_file.write_policy, ".c": write_c}


def freeze(source: str | Path, file: str | Path, *, nearby: float | None = None) -> FrozenPolicy:
    """Write the policy of a run folder or policy file to a .npz or .c file. `nearby` replaces fallback.nearby."""
    source, file = Path(source), Path(file)
    if file.suffix not in _WRITERS:
        raise InputError(f"a policy is written as {' or '.join(_WRITERS)}, and {file.name} ends in neither")
    if nearby is not None and not 1 <= nearby < math.inf:
        raise InputError(f"nearby is a number of radii, 1 or more, not {nearby:g}")
    policy = policy_file.load_policy(source) if is_policy_file(source) else frozen_policy(read_run(source))
    if len(policy.actions) == 0:
        raise InputError(f"{source} has learned nothing yet, so there is no policy to freeze")
    if nearby is not None:
        policy = replace(policy, description=replace(policy.description, nearby=nearby))
    _WRITERS[file.suffix](policy, file)
    return policy


def is_policy_file(path: Path) -> bool:
    return path.suffix == policy_file.SUFFIX and not path.is_dir()


def frozen_policy(record: RunRecord, pessimism: float | None = None) -> FrozenPolicy:
    """If the run ended while exploiting, this is the policy that it ran then."""
    header, schedule = record.header, record.schedules[0]
    if frozen := final_freeze(schedule):
        record = replace(record, schedules=[replace(schedule, order=schedule.order[: frozen[1]])])
    learner = learned_policy(record, pessimism)
    points, actions, _, values, _, _ = learner.units.contents()
    fallback = FallbackSection.of(header)
    limits, nearby = fallback.limits_on(header.spec.observations), fallback.nearby if fallback.given else None
    description = Description(header.spec, header.layout, learner.rule, limits, nearby, fallback.when is not None)
    return FrozenPolicy(description, points, actions, values)
