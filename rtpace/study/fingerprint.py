"""What a study's results depend on beyond its configuration, in a form that is the same in every process."""

import ast
import hashlib
import inspect
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType
from typing import Any

from rtpace.config.groups import comparable

_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


def named_files(node: Any, folder: Path) -> Iterator[Path]:
    """The user's files that a configuration names, as "file.py:Name" or "module:Name"."""
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from named_files(child, folder)
    elif isinstance(node, str) and ":" in node:
        for place in node.split(":")[:-1]:
            path = folder / (place if place.endswith(".py") else f"{place.replace('.', '/')}.py")
            if _content(path) is not None:  # else an installed module, or text that names no code
                yield path


def file_digests(paths: Iterable[Path]) -> list[str]:
    return sorted({hashlib.sha256(_content(path) or b"").hexdigest() for path in paths})


def imported_files(named: set[Path], folder: Path) -> set[Path]:
    """The modules beside the configuration that these files import, directly or not."""
    found, waiting = set(named), list(named)
    while waiting:
        for stem in _imports(waiting.pop(), folder):
            for path in {stem.with_name(f"{stem.name}.py"), stem / "__init__.py"} - found:
                if _content(path) is not None:
                    found.add(path)
                    waiting.append(path)
    return found - named


def _imports(path: Path, folder: Path) -> Iterator[Path]:
    try:
        nodes = list(ast.walk(ast.parse(_content(path) or b"")))
    except (SyntaxError, ValueError):
        return
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, package = getattr(node, "level", 0), getattr(node, "module", None) or ""
            root = path.joinpath(*[".."] * level).resolve() if level else folder
            for alias in node.names:
                parts = f"{package}.{alias.name}".strip(".").split(".")
                yield from (root.joinpath(*parts[: depth + 1]) for depth in range(len(parts)))


def _content(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except (OSError, ValueError):
        return None


def describe_objects(values: list[Any]) -> list[str]:
    """The data in objects from Python, with the user's classes and functions and the global values that they read."""
    texts, seen, waiting = [_text(comparable(values))], set(), list(values)
    while waiting:
        value = waiting.pop()
        if id(value) in seen or not _is_users(value):
            continue
        seen.add(id(value))
        if not (inspect.isfunction(value) or isinstance(value, type)):
            waiting += [type(value), *filter(callable, getattr(value, "__dict__", {}).values())]
        else:
            uses = _uses(value)
            texts.append(_text(comparable(uses)))
            waiting += [*uses.values(), *getattr(value, "__bases__", ())]
    return sorted(texts)


def _uses(code: Any) -> dict[str, Any]:
    if isinstance(code, type):
        own = {name: part for name, part in vars(code).items() if name == "__init__" or not name.startswith("__")}
        return {name: getattr(part, "fget", getattr(part, "__func__", part)) for name, part in own.items()}
    names = _names(code.__code__)
    uses = {name: value for name, value in code.__globals__.items() if name in names}
    for module in [value for value in uses.values() if inspect.ismodule(value) and _is_users(value)]:
        uses |= {f"{module.__name__}.{name}": value for name, value in vars(module).items() if name in names}
    return uses


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _is_users(value: Any) -> bool:
    name = value.__name__ if inspect.ismodule(value) else str(getattr(value, "__module__", "builtins"))
    is_library = name.partition(".")[0] in (*sys.stdlib_module_names, "rtpace")
    file = Path(getattr(sys.modules.get(name), "__file__", None) or "")
    return not is_library and _LIBRARY_FOLDERS.isdisjoint(file.parts)


def _text(value: Any) -> str:
    if isinstance(value, CodeType):  # without its line numbers
        return _text((value.co_code, value.co_names, value.co_consts))
    if isinstance(value, tuple | frozenset):
        parts = map(_text, value)
        return f"({','.join(parts if isinstance(value, tuple) else sorted(parts))})"
    return str(value.__name__) if isinstance(value, type) or inspect.ismodule(value) else repr(value)
