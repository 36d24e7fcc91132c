"""What a learner and a controller must agree on before either uses the other's work."""

import dataclasses
import json
import zlib
from collections.abc import Mapping
from typing import Literal

from rtpace.config.header import Header
from rtpace.core.settings import Code

_MAX_SHOWN_CHARACTERS = 160

Terms = dict[str, str]
Role = Literal["controller", "learner"]


def terms_of(header: Header) -> Terms:
    """The metric is left out: a snapshot carries the learner's own."""
    spec, config = header.spec, header.config
    sizes = dataclasses.asdict(header.layout)
    del sizes["action_values"]  # the actions say it
    values = {
        "the observations": spec.observations,
        "the actions": f"continuous, {spec.box}" if spec.box else spec.actions,
        "the actions' values": (spec.box.low, spec.box.high) if spec.box else spec.action_values,
        "learner.gamma": header.gamma,
        "the reward's range": spec.reward_range,
        "learner.log_reward_floor": header.epoch.recipe.reward_log_floor or None,
        "can_terminate": spec.can_terminate,
        "plant.class": object_name(config.plant.factory),
        "features, contexts or masks": sizes,
        "run.seed": header.seed,  # it breaks the ties that `replay --verify` checks
    }
    if device := config.device:
        shared = device.model_dump(include={"derived", "apply", "limits"})
        if device.outputs:  # a plug may be swapped for another
            rules = {"range", "safe", "slew_per_s"}
            shared["outputs"] = {name: one.model_dump(include=rules) for name, one in device.outputs.items()}
        values |= {f"device.{key}": value for key, value in shared.items()}
        values |= {"device.reward": object_name(device.reward), "run.rate_hz": config.run.rate_hz}
    if goal := config.goal:
        plans = header.epoch.recipe.policy().new_recall() is not None
        values |= {f"goal.track.{name}": entry.source for name, entry in goal.track.items()}
        values |= {"whether the algorithm is model": plans}
        return _as_terms(values) | ({} if plans else goal_terms(header))  # any other learns from recorded rewards
    return _as_terms(values)


def goal_terms(header: Header) -> Terms:
    """Running processes must agree on these too. A learner that restarts with others plans anew on its samples."""
    return _as_terms(header.config.goal.prices) if header.config.goal else {}


def fallback_terms(header: Header) -> Terms:
    """Running processes must agree on these too. A journal need not, so a limit can be tightened at a restart."""
    fallback = header.config.fallback
    names = {"controller": object_name(fallback.controller), "when": object_name(fallback.when)}
    return _as_terms({f"fallback.{key}": value for key, value in (fallback.model_dump() | names).items()})


def digest(terms: Terms) -> int:
    return zlib.crc32(json.dumps(terms, sort_keys=True).encode())


def differences(ours: Terms, theirs: Terms) -> str:
    """Empty if there are none."""
    names = [name for name in ours | theirs if ours.get(name) != theirs.get(name)]
    if any(name.startswith("goal.track.") for name in names):  # it adds observations, so these only follow from it
        names = [name for name in names if name not in ("the observations", "features, contexts or masks")]
    return "; ".join(f"{name}: {ours.get(name, 'none')} here, {theirs.get(name, 'none')} there" for name in names)


def _as_terms(values: Mapping[str, object]) -> Terms:
    return {name: _short(json.dumps(value, sort_keys=True)) for name, value in values.items()}


def object_name(code: Code | None) -> str | None:
    """Without its file, which may lie elsewhere on each host."""
    return None if code is None else str(code).rpartition(":")[2]


def _short(text: str) -> str:
    if len(text) <= _MAX_SHOWN_CHARACTERS:
        return text
    return f"{text[:_MAX_SHOWN_CHARACTERS]}... (checksum {zlib.crc32(text.encode()):08x})"
