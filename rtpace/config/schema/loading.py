"""From a parsed file and overrides to a checked configuration, or to a message that says what is wrong."""

import contextlib
import copy
import difflib
import re
from collections.abc import Mapping, Sequence
from types import UnionType
from typing import Any, get_args, get_origin

from pydantic import ValidationError

from rtpace.config.schema.whole import Config, config_type
from rtpace.core.errors import InputError
from rtpace.core.settings import DEFAULT_ALGORITHM, PAPERS_ALGORITHM, PENDING_ACTION, Section, python_object_name
from rtpace.learners.registry import ALGORITHMS, installed

# Overriding one of a pair drops the file's other, so that `--steps` is not cut short by a preset's episodes.
_RIVALS = {
    "run.episodes": "steps",
    "run.steps": "episodes",
    "run.delay": "update_every",
    "run.update_every": "delay",
}
_METRIC_FOR_ALL = ("features", "unrelated")


def make_config(
    document: Mapping[str, Any], overrides: Mapping[str, Any] | None = None, default: str | None = None
) -> Config:
    """Check a parsed file. If it and the overrides name no algorithm, that is `default`, or follows from the rest."""
    overrides = dotted(overrides or {})
    algorithm = named_algorithm(document, overrides) or default or suited_algorithm(document, overrides)
    root = config_type(algorithm)
    try:
        return Config.model_validate(_laid_over(document, overrides, algorithm))
    except ValidationError as error:
        raise InputError(_explain(root, error)) from None


def named_algorithm(document: Mapping[str, Any], overrides: Mapping[str, Any]) -> str | None:
    settings = dotted(overrides)
    in_file = _table(settings if "learner" in settings else document, "learner").get("algorithm")
    name = settings.get("learner.algorithm", in_file)
    return str(name) if name else None


def suited_algorithm(document: Mapping[str, Any], overrides: Mapping[str, Any]) -> str:
    """The papers' learner, if it would be given a setting that the model learner has no use for."""
    tree, defaults = _laid_over(document, overrides, PAPERS_ALGORITHM), config_type(PAPERS_ALGORITHM).model_fields
    shared = {"learner": {*_known_keys(config_type(DEFAULT_ALGORITHM), ["learner"])} - {"q_bound"}}
    for section, keys in (shared | {"metric": {*_METRIC_FOR_ALL}}).items():
        fields = getattr(defaults[section].annotation, "model_fields", {})
        for key, value in _table(tree, section).items():
            # A run's stored configuration spells out every default, and what a device has set by itself.
            idle = [fields[key].default, [PENDING_ACTION]] if key in fields else []
            if key not in keys and (f"{section}.{key}" in overrides or repr(value) not in map(repr, idle)):
                return PAPERS_ALGORITHM
    return DEFAULT_ALGORITHM


def _table(tree: Mapping[str, Any], section: str) -> dict[str, Any]:
    return table if isinstance(table := tree.get(section), dict) else {}


def _laid_over(document: Mapping[str, Any], settings: Mapping[str, Any], algorithm: str) -> dict[str, Any]:
    """The file, with the table that is named after the algorithm laid over it, and then the dotted settings."""
    tree, overrides, root = _copy_tables(document), dict(settings), config_type(algorithm)
    with contextlib.suppress(InputError):  # settings that only the file's algorithm has do not outlast a switch
        written_for = config_type(named_algorithm(document, {}) or PAPERS_ALGORITHM)
        for key in {*_known_keys(written_for, ["learner"])} - {*_known_keys(root, ["learner"])}:
            _table(tree, "learner").pop(key, None)
            if overrides.get(f"learner.{key}") is None:  # clearing it may be what brought the switch
                overrides.pop(f"learner.{key}", None)
    tables = _beyond_sections(tree, overrides)
    algorithms = [name for name in tables if name in ALGORITHMS or name in installed().names]
    for path in [path for path in overrides if path.partition(".")[0] in algorithms]:
        _assign(root, tree, path, overrides.pop(path))
    per_algorithm = {name: _replacements(name, tree.pop(name)) for name in algorithms if name in tree}
    for path, value in per_algorithm.get(algorithm, {}).items():
        _assign(root, tree, path, value)
    for path, value in overrides.items():
        if path in _RIVALS and f"run.{_RIVALS[path]}" not in overrides:
            _assign(root, tree, f"run.{_RIVALS[path]}", None)
        _assign(root, tree, path, value)
    if isinstance(tree.setdefault("learner", {}), dict):
        tree["learner"]["algorithm"] = algorithm
    return dict(tree)


def _beyond_sections(document: Mapping[str, Any], overrides: Mapping[str, Any]) -> list[str]:
    return sorted({path.partition(".")[0] for path in (*document, *overrides)} - Config.model_fields.keys())


def as_stored(config: Config) -> dict[str, Any]:
    return config.model_dump(mode="json", fallback=python_object_name)


def other_algorithms(config: Config, document: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Tables that turn the configuration in force into the one that each other algorithm would have had."""
    overrides = dotted(overrides)
    if not _beyond_sections(document, overrides):
        return {}
    in_force = dotted(as_stored(config))
    tables: dict[str, Any] = {}
    for algorithm in ALGORITHMS:
        with contextlib.suppress(InputError):
            other = dotted(as_stored(make_config(document, {**overrides, "learner.algorithm": algorithm})))
            for path, value in other.items():
                if "." in path and path != "learner.algorithm" and value != in_force.get(path):
                    section, _, key = path.partition(".")
                    tables.setdefault(algorithm, {}).setdefault(section, {})[key] = value
    return tables


def dotted(settings: Mapping[str, Any]) -> dict[str, Any]:
    """{"run": {"seed": 1}} changes one setting, as {"run.seed": 1} does, and leaves the rest of the section alone."""
    flat: dict[str, Any] = {}
    for path, value in settings.items():
        if not isinstance(path, str) or "" in path.split("."):
            raise InputError(f"{path!r} is not a setting: write section.key, such as run.episodes")
        if isinstance(value, Mapping) and "." not in path:
            flat |= {f"{path}.{key}": inner for key, inner in value.items()}
        else:
            flat[path] = value
    return flat


def _replacements(algorithm: str, sections: Any) -> dict[str, Any]:
    """Names are checked even when another algorithm is in use, so that a misspelling does not lie in wait."""
    if not isinstance(sections, dict) or not all(isinstance(section, dict) for section in sections.values()):
        raise InputError(f"[{algorithm}] holds tables that replace settings, such as [{algorithm}.metric]")
    root = config_type(algorithm)
    for section, values in sections.items():
        for place in ([section], *([section, key] for key in values)):
            if place[-1] not in _known_keys(root, place[:-1]):
                raise InputError(f"in [{algorithm}], {'.'.join(place)} is not a setting{_suggestion(root, place)}")
    return dotted(sections)


def _copy_tables(node: Any) -> Any:
    """Not a deep copy: a parameter passed from Python may be a handle on hardware."""
    if isinstance(node, Mapping):
        return {key: _copy_tables(value) for key, value in node.items()}
    return [_copy_tables(item) for item in node] if isinstance(node, list) else node


def _assign(root: type[Config], tree: dict[str, Any], path: str, value: Any) -> None:
    """None restores the default."""
    *parents, key = path.split(".")
    node: Any = tree
    try:
        for parent in parents:
            node = node[int(parent)] if isinstance(node, list) else node.setdefault(parent, {})
        if isinstance(node, list):
            node[int(key)] = value
        elif value is None and (key in node or key in _known_keys(root, parents)):
            node.pop(key, None)
        else:
            node[key] = copy.copy(value) if isinstance(value, dict | list) else value
    except (AttributeError, IndexError, TypeError, ValueError):
        raise InputError(f"{path} is not a setting: {'.'.join(parents)} has no such part") from None


def _section_at(root: type[Config], place: Sequence[Any]) -> type[Section] | None:
    """The section that a path leads to. A list or table of sections takes one more part, the index or name."""
    kind: Any = root
    for part in place:
        if get_origin(kind) in (list, dict):
            kind = get_args(kind)[-1]
        elif field := getattr(kind, "model_fields", {}).get(part):
            kind = get_args(field.annotation)[0] if get_origin(field.annotation) is UnionType else field.annotation
        else:
            return None
    return kind if isinstance(kind, type) and issubclass(kind, Section) else None


def _known_keys(root: type[Config], parents: Sequence[Any]) -> list[str]:
    section = _section_at(root, parents)
    return [field.alias or name for name, field in section.model_fields.items()] if section else []


def _explain(root: type[Config], error: ValidationError) -> str:
    problems: dict[str, str] = {}
    # A value that fits no member of a union fails once for each. The deepest complaint is the useful one.
    for problem in sorted(error.errors(), key=lambda problem: (problem["type"] == "missing", -len(problem["loc"]))):
        parts = [str(part) for part in problem["loc"]]
        place = parts[: 1 + max(depth for depth in range(len(parts) + 1) if _section_at(root, parts[:depth]))]
        path = ".".join(place)
        if problem["type"] == "extra_forbidden":
            text = f"{path} is not a setting{_suggestion(root, place)}"
        elif problem["type"] == "missing" and len(problem["loc"]) == len(place):
            text = f"{path} is missing"
        elif problem["type"] == "missing":
            text = f"{path} is incomplete: {problem['input']!r:.80}"
        elif problem["type"] == "model_type":
            text = f"{path} must be a table of settings"
        elif problem["type"] == "value_error":
            text = problem["msg"].removeprefix("Value error, ")
        else:
            given = "" if path == "run.broker" else f", not {problem['input']!r:.80}"
            message = _in_a_files_words(problem["msg"])
            text = f"{path}: {message[0].lower()}{message[1:]}{given}"
        problems.setdefault(path, text)
    return "; ".join(list(problems.values())[:5])


def _in_a_files_words(message: str) -> str:
    message = message.replace("valid dictionary", "table").replace("valid tuple", "list")
    return re.sub(r"\b(0\.0{6,}1|10{12,})\b", lambda long: f"{float(long[0]):g}", message)


def _suggestion(root: type[Config], place: list[str]) -> str:
    if len(place) > 1 and place[-1] in Config.model_fields:
        return f" (did you mean the section [{place[-1]}]?)"
    everywhere = [f"{section}.{key}" for section in Config.model_fields for key in _known_keys(root, [section])]
    nearby = difflib.get_close_matches(place[-1].lower(), _known_keys(root, place[:-1]), 1)
    elsewhere = [path for path in everywhere if path.endswith(f".{place[-1]}")]
    guesses = elsewhere or [".".join([*place[:-1], key]) for key in nearby]
    return f" (did you mean {guesses[0]}?)" if guesses else f" (there are: {', '.join(_known_keys(root, place[:-1]))})"
