"""A frozen policy as a file: a NumPy archive of plain arrays, one of them JSON. docs/policies.md has the layout."""

import dataclasses
import json
import zipfile
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from rtpace.core.errors import InputError
from rtpace.host.faults import log
from rtpace.host.whole_files import FileKind, has_array, replacing
from rtpace.policy.frozen import Description, FrozenPolicy

FORMAT = 2
"""Version 1 is the same without a device's limits, which a reader of it would drop silently."""
SUFFIX = ".npz"
KIND = FileKind("a frozen policy", has_array("rtpace_policy"))
MAX_BYTES = 2**31
"""Unpacked."""


def write_policy(policy: FrozenPolicy, path: Path) -> None:
    description = np.frombuffer(json.dumps(dataclasses.asdict(policy.description)).encode(), np.uint8)
    with replacing(path, KIND) as scratch, scratch.open("wb") as file:
        np.savez_compressed(
            file,
            rtpace_policy=FORMAT,
            description=description,
            points=policy.points,
            actions=policy.actions,
            values=policy.values,
        )


def load_policy(path: str | Path) -> FrozenPolicy:
    """Read what `rtpace freeze` wrote. It runs no code, so the file may come from anyone."""
    if Path(path).is_dir():
        raise InputError(f"{path} is a folder: `rtpace freeze RUN policy{SUFFIX}` makes a policy file from a run")
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise InputError(f"{path} unpacks to more than {MAX_BYTES >> 30} GiB, the limit for a policy")
        with np.load(path, allow_pickle=False) as arrays:
            if not 1 <= (version := int(arrays["rtpace_policy"])) <= FORMAT:
                raise InputError(f"{path} has format {version}, and this rtpace reads {FORMAT}: upgrade rtpace")
            description = TypeAdapter(Description).validate_python(json.loads(arrays["description"].tobytes()))
            policy = FrozenPolicy(description, arrays["points"], arrays["actions"], arrays["values"])
        _check(policy)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except Exception:  # zipfile and NumPy meet a damaged file with a dozen unrelated exceptions
        raise InputError(f"{path} is not an rtpace policy, or it is damaged") from None
    if version == 1 and description.spec.can_terminate:  # as every device with a limit can
        log.warning("%s is of format 1, which holds no device.limits: if its run had any, freeze the run again", path)
    return policy


def _is_sound(about: Description) -> bool:
    """Whether its limits and derived values name observations and actions that exist."""
    derived = about.derivation.derived if about.derivation else ()
    sources = [*(limit.source for limit in about.limits), *(one.signal or 0 for one in derived)]
    actions = [about.safe_action, *(limit.action for limit in about.safety.trips)]
    is_device = bool(about.ranges or about.safety.trips or about.safe_action is not None)
    return (
        all(source in range(about.layout.observations) for source in sources)
        and len(about.ranges) + len(derived) <= about.layout.observations
        and (not is_device or (bool(about.ranges) and all(one in range(len(about.spec.actions)) for one in actions)))
    )


def _check(frozen: FrozenPolicy) -> None:
    about, units = frozen.description, frozen.policy.units
    layout, rule = about.layout, about.rule
    if (
        (rule.optimistic or rule.random_share or rule.bonus or rule.approximation or not rule.frozen)
        or (units.space.inputs != (layout.features or layout.observations) + layout.contexts)
        or (units.space.actions != len(about.spec.actions) or units.count == 0)
        or len(about.spec.action_values or about.spec.actions) != len(about.spec.actions)
        or len(about.spec.observations) != layout.observations
        or not _is_sound(about)
    ):
        raise ValueError("the parts do not fit together")
