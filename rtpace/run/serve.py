"""`rtpace serve`: answer observations with a frozen policy, one line of JSON for each."""

import json
from collections.abc import Iterator
from typing import Any, BinaryIO

from rtpace.core.errors import InputError
from rtpace.core.frozen import FrozenPolicy

MAX_LINE_BYTES = 65_536
_KEYS = {"observation", "allowed", "features", "context", "bound", "when"}


def answers(policy: FrozenPolicy, requests: BinaryIO) -> Iterator[dict[str, Any]]:
    """A bad line gets no action and an `error`, so that the caller falls back and the next line is still served."""
    spec = policy.description.spec
    while line := requests.readline(MAX_LINE_BYTES + 1):
        try:
            if len(line) > MAX_LINE_BYTES:
                while line and not line.endswith(b"\n"):
                    line = requests.readline(MAX_LINE_BYTES)
                raise InputError(f"the line is longer than {MAX_LINE_BYTES:,} bytes")
            action = policy.decide(**_request(line))
        except InputError as error:
            yield {"action": None, "error": str(error)}
            continue
        if action is None:
            yield {"action": None}
        else:
            values = {"values": spec.action_values[action]} if spec.action_values else {}
            yield {"action": action, "name": spec.actions[action], **values}


def _request(line: bytes) -> dict[str, Any]:
    try:
        request = json.loads(line, parse_int=float)
    except (ValueError, RecursionError):
        raise InputError("the line is not JSON") from None
    if not isinstance(request, dict):
        return {"observation": request}
    if "observation" not in request or not request.keys() <= _KEYS:
        raise InputError(f"a request has an observation, and no keys but {', '.join(sorted(_KEYS))}")
    return request
