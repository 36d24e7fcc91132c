"""`rtpace serve`: answer observations with a frozen policy, one line of JSON for each."""

import json
from collections.abc import Iterator
from typing import Any, BinaryIO

from rtpace.core.actions import Action
from rtpace.core.errors import InputError
from rtpace.device.protocol.wire import as_reading, with_json_spelling
from rtpace.policy.frozen import FrozenPolicy

MAX_LINE_BYTES = 65_536
_ARGUMENTS = {"observation", "allowed", "features", "context", "bound", "when", "outputs"}
_KEYS = _ARGUMENTS | {"start"}
_GOAL_KEYS = _KEYS | {"set", "forget"}


def answers(policy: FrozenPolicy, requests: BinaryIO) -> Iterator[dict[str, Any]]:
    """A bad line gets an `error` and the safe action, or none so that the caller falls back."""
    safe_action = policy.description.safe_action
    while line := requests.readline(MAX_LINE_BYTES + 1):
        request = None
        try:
            if len(line) > MAX_LINE_BYTES:
                while line and not line.endswith(b"\n"):
                    line = requests.readline(MAX_LINE_BYTES)
                raise InputError(f"the line is longer than {MAX_LINE_BYTES:,} bytes")
            request = _request(policy, line)
            refusal = _obey(policy, request)
            yield _answer(policy, _decide(policy, request)) | refusal
        except InputError as error:
            if memory := policy.memory:  # each line is a period, even one that could not be read
                if request is None:
                    memory.observe((), None)
                memory.answer(safe_action)
            yield _answer(policy, safe_action) | {"error": str(error)}


def _answer(policy: FrozenPolicy, action: Action | None) -> dict[str, Any]:
    spec, arbiter = policy.description.spec, policy.arbiter
    if action is None:
        return {"action": None}
    name = {} if isinstance(action, tuple) else {"name": spec.actions[action]}
    further = {
        "values": action if isinstance(action, tuple) else spec.action_values and spec.action_values[action],
        "tripped": [limit.name for limit in arbiter.tripped],
        "latched": sorted(arbiter.latched),
    }
    return {"action": action, **name, **{key: value for key, value in further.items() if value}}


def _request(policy: FrozenPolicy, line: bytes) -> dict[str, Any]:
    try:
        parsed = json.loads(with_json_spelling(line), parse_int=float)
    except (ValueError, RecursionError):
        raise InputError("the line is not JSON") from None
    request = parsed if isinstance(parsed, dict) else {"observation": parsed}
    if "observation" not in request or policy.description.safe_action is None:
        _check_keys(policy, request)
    return request


def _check_keys(policy: FrozenPolicy, request: dict[str, Any]) -> None:
    keys = _GOAL_KEYS if policy.memory else _KEYS
    if not {"observation"} <= request.keys() <= keys:
        raise InputError(f"a request has an observation, and no keys but {', '.join(sorted(keys))}")


def _obey(policy: FrozenPolicy, request: dict[str, Any]) -> dict[str, str]:
    """A set point that is refused is an error, but no reason to stop holding the old one."""
    if request.get("start") is True:
        policy.start()
    if request.get("forget") is True:
        policy.forget()
    if policy.memory and (wanted := request.get("set")) is not None:
        if not (isinstance(wanted, dict) and all(isinstance(value, float) for value in wanted.values())):
            return {"error": '`set` takes a number for each name, as in {"temperature": 20}'}
        try:
            policy.set(**wanted)
        except InputError as error:
            return {"error": str(error)}
    return {}


def _decide(policy: FrozenPolicy, request: dict[str, Any]) -> Action | None:
    """A device's limits are judged on whatever can be read, as they are live."""
    known = {key: value for key, value in request.items() if key in _ARGUMENTS}
    if policy.description.safe_action is not None and isinstance(known["observation"], list):
        known["observation"] = list(map(as_reading, known["observation"]))
    action = policy.decide(**known)
    if not policy.arbiter.tripped:
        _check_keys(policy, request)
    return action
