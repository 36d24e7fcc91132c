"""`rtpace serve`: answer observations with a frozen policy, one line of JSON for each."""

import json
from collections.abc import Iterator
from typing import Any, BinaryIO

from rtpace.core.actions import Action
from rtpace.core.errors import InputError
from rtpace.device.protocol.wire import as_reading, with_json_spelling
from rtpace.policy.frozen import FrozenPolicy

MAX_LINE_BYTES = 65_536
_KEYS = {"observation", "allowed", "features", "context", "bound", "when", "outputs", "start"}


def answers(policy: FrozenPolicy, requests: BinaryIO) -> Iterator[dict[str, Any]]:
    """A bad line gets an `error` and the safe action, or none so that the caller falls back."""
    while line := requests.readline(MAX_LINE_BYTES + 1):
        try:
            if len(line) > MAX_LINE_BYTES:
                while line and not line.endswith(b"\n"):
                    line = requests.readline(MAX_LINE_BYTES)
                raise InputError(f"the line is longer than {MAX_LINE_BYTES:,} bytes")
            yield _answer(policy, _decide(policy, _request(line)))
        except InputError as error:
            yield _answer(policy, policy.description.safe_action) | {"error": str(error)}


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


def _request(line: bytes) -> dict[str, Any]:
    try:
        request = json.loads(with_json_spelling(line), parse_int=float)
    except (ValueError, RecursionError):
        raise InputError("the line is not JSON") from None
    return request if isinstance(request, dict) else {"observation": request}


def _decide(policy: FrozenPolicy, request: dict[str, Any]) -> Action | None:
    """A device's limits are judged on whatever can be read, as they are live."""
    known = {key: value for key, value in request.items() if key in _KEYS}
    if "observation" in known:
        if policy.description.safe_action is not None and isinstance(known["observation"], list):
            known["observation"] = list(map(as_reading, known["observation"]))
        if known.pop("start", None) is True:
            policy.start()
        action = policy.decide(**known)
        if request.keys() <= _KEYS or policy.arbiter.tripped:
            return action
    raise InputError(f"a request has an observation, and no keys but {', '.join(sorted(_KEYS))}")
