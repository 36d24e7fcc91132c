"""Which configurations may have their code loaded from a run folder.

A journal names the plant's class and the user's functions. Importing them for a folder from someone else would run
whatever that person chose. So each run leaves a mark in the user's own state folder, and only marked code is loaded.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from rtpace.config.header import Header

_ONLY_TEXT = ("/plant/name", "/device/sensors/", "/device/outputs/")
_BUILT_IN = {
    "rtpace.sim.chain:Chain",
    "rtpace.sim.hiv:Hiv",
    "rtpace.sim.pendulum:Pendulum",
    "rtpace.sim.room:Room",
    "rtpace.sim.thermal:Thermal",
}


def _code_names(node: object, path: str = "") -> Iterator[tuple[str, str]]:
    """Code is always named with a colon. Looking everywhere for one also covers plant parameters and new settings."""
    if isinstance(node, dict | list):
        for key, value in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _code_names(value, f"{path}/{key}")
    elif isinstance(node, str) and ":" in node and not path.startswith(_ONLY_TEXT) and node not in _BUILT_IN:
        yield path, node


def _code_settings(header: Header, given: str = "") -> list[object] | None:
    """None if the configuration names only built-in code."""
    if not (names := sorted(one for one in _code_names(header.document) if one[0] != given)):
        return None
    config = header.config
    return [header.config_folder, names, [config.plant.parameters, *(entry.parameters for entry in config.plants)]]


def state_folder() -> Path:
    return Path(os.environ.get("RTPACE_CACHE_DIR") or platformdirs.user_state_dir("rtpace"))


def _mark(settings: list[object]) -> Path:
    return state_folder() / "trusted-1" / hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()


def remember(header: Header) -> None:
    if (settings := _code_settings(header)) is not None:
        with contextlib.suppress(OSError):  # without the mark, the user names the plant again
            _mark(settings).parent.mkdir(parents=True, exist_ok=True)
            _mark(settings).touch()


def is_trusted(header: Header, given: str = "") -> bool:
    """`given` is the path of a setting whose code the caller brings."""
    settings = _code_settings(header, given)
    return settings is None or os.path.exists(_mark(settings))
