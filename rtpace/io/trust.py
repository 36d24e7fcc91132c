"""Which configurations may have their code loaded from a run folder.

A journal names the plant's class and the user's functions. Importing them for a folder from someone else would run
whatever that person chose. So each run leaves a mark in the user's own state folder, and only marked code is loaded.
"""

import contextlib
import hashlib
import json
import os
from pathlib import Path

import platformdirs

from rtpace.core.record import Header


def _code_settings(header: Header) -> list[object] | None:
    """None if the configuration names only built-in code."""
    config = header.config
    parameters = [config["plant"]["parameters"], *(entry["parameters"] for entry in config["plants"])]
    functions = [config["metric"]["features"], config["learner"]["q_bound"]]
    module = config["plant"]["class"].partition(":")[0]
    built_in = module.startswith("rtpace.sim.") and module.removeprefix("rtpace.sim.").isidentifier()
    names_code = any(":" in value for table in parameters for value in table.values() if isinstance(value, str))
    if built_in and not names_code and not any(functions) and not module.endswith(".py"):
        return None
    return [header.config_folder, config["plant"]["class"], parameters, functions]


def _mark(settings: list[object]) -> Path:
    folder = Path(os.environ.get("RTPACE_CACHE_DIR") or platformdirs.user_state_dir("rtpace"), "trusted-1")
    return folder / hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()


def remember(header: Header) -> None:
    if (settings := _code_settings(header)) is not None:
        with contextlib.suppress(OSError):  # without the mark, the user names the plant again
            _mark(settings).parent.mkdir(parents=True, exist_ok=True)
            _mark(settings).touch()


def is_trusted(header: Header) -> bool:
    settings = _code_settings(header)
    return settings is None or os.path.exists(_mark(settings))
