"""From a parsed file and overrides to a checked configuration, or to a message that says what is wrong."""

import copy
import difflib
from collections.abc import Mapping
from typing import Any

from pydantic import (
    ValidationError,
)

from rtpace.config.learning import ALGORITHMS
from rtpace.config.schema import Config, PlantEntry
from rtpace.core.errors import InputError

# Overriding one of a pair drops the file's other, so that `--steps` is not cut short by a preset's episodes.
_RIVALS = {
    "run.episodes": "steps",
    "run.steps": "episodes",
    "run.delay": "update_every",
    "run.update_every": "delay",
}


def make_config(document: Mapping[str, Any], overrides: Mapping[str, Any] | None = None) -> Config:
    """Check a parsed file. A table named after the algorithm in use is laid over it, then the dotted overrides."""
    overrides = overrides or {}
    tree = _copy_tables(document)
    per_algorithm = {name: tree.pop(name) for name in ALGORITHMS if name in tree}
    learner = tree.get("learner")
    algorithm = overrides.get("learner.algorithm") or (isinstance(learner, dict) and learner.get("algorithm"))
    for name, sections in per_algorithm.items():
        if not isinstance(sections, dict) or not all(isinstance(section, dict) for section in sections.values()):
            raise InputError(f"[{name}] holds tables that replace settings, such as [{name}.metric]")
        if name == (algorithm or "concurrent"):
            for section, values in sections.items():
                for key, value in values.items():
                    _assign(tree, f"{section}.{key}", value)
    for path, value in overrides.items():
        if path in _RIVALS and f"run.{_RIVALS[path]}" not in overrides:
            _assign(tree, f"run.{_RIVALS[path]}", None)
        _assign(tree, path, value)
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        raise InputError(_explain(error)) from None


def _copy_tables(node: Any) -> Any:
    """Not a deep copy: a parameter passed from Python may be a handle on hardware."""
    if isinstance(node, Mapping):
        return {key: _copy_tables(value) for key, value in node.items()}
    return [_copy_tables(item) for item in node] if isinstance(node, list) else node


def _assign(tree: dict[str, Any], path: str, value: Any) -> None:
    """None restores the default."""
    *parents, key = path.split(".")
    node: Any = tree
    try:
        for parent in parents:
            node = node[int(parent)] if isinstance(node, list) else node.setdefault(parent, {})
        if isinstance(node, list):
            node[int(key)] = value
        elif value is None and (key in node or key in _known_keys(parents)):
            node.pop(key, None)
        else:
            node[key] = copy.copy(value) if isinstance(value, dict | list) else value
    except (AttributeError, IndexError, TypeError, ValueError):
        raise InputError(f"{path} is not a setting: {'.'.join(parents)} has no such part") from None


def _known_keys(parents: list[Any]) -> list[str]:
    model: Any = Config
    if parents:
        field = Config.model_fields.get(parents[0])
        model = PlantEntry if parents[0] == "plants" else field and field.annotation
    return [field.alias or name for name, field in getattr(model, "model_fields", {}).items()]


def _explain(error: ValidationError) -> str:
    problems: dict[str, str] = {}
    # A value that fits no member of a union fails once for each. The deepest complaint is the useful one.
    for problem in sorted(error.errors(), key=lambda problem: (problem["type"] == "missing", -len(problem["loc"]))):
        place = [str(part) for part in problem["loc"][: 3 if problem["loc"][:1] == ("plants",) else 2]]
        path = ".".join(place)
        if problem["type"] == "extra_forbidden":
            text = f"{path} is not a setting{_suggestion(place)}"
        elif problem["type"] == "missing" and len(problem["loc"]) == len(place):
            text = f"{path} is missing"
        elif problem["type"] == "value_error":
            text = problem["msg"].removeprefix("Value error, ")
        else:
            given = "" if path == "run.broker" else f", not {problem['input']!r:.80}"
            text = f"{path}: {problem['msg'][0].lower()}{problem['msg'][1:]}{given}"
        problems.setdefault(path, text)
    return "; ".join(list(problems.values())[:5])


def _suggestion(place: list[str]) -> str:
    everywhere = [f"{section}.{key}" for section in Config.model_fields for key in _known_keys([section])]
    nearby = difflib.get_close_matches(place[-1].lower(), _known_keys(place[:-1]), 1)
    elsewhere = [path for path in everywhere if path.endswith(f".{place[-1]}") and not path.startswith("plants.")]
    guesses = elsewhere or [".".join([*place[:-1], key]) for key in nearby]
    return f" (did you mean {guesses[0]}?)" if guesses else f" (there are: {', '.join(_known_keys(place[:-1]))})"
