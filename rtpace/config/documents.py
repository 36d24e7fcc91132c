"""Finding and parsing configuration files."""

import os
import re
import tomllib
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rtpace.core.errors import InputError
from rtpace.host.whole_files import write_bytes

MAX_FILE_BYTES = 2**20
GYM_PREFIX = "gym:"

PRESETS = Path(__file__).parents[1] / "presets"


@dataclass(frozen=True)
class Document:
    name: str
    tree: dict[str, Any]
    folder: Path
    """Paths in the file are relative to this."""


def preset_names() -> list[str]:
    return sorted(file.name.removesuffix(".toml") for file in PRESETS.iterdir() if file.name.endswith(".toml"))


def preset_text(name: str) -> str:
    if name.lower() not in preset_names():
        guess = f" (did you mean {name}.toml?)" if os.path.isfile(f"{name}.toml") else ""
        presets = ", ".join(preset_names())
        raise InputError(f"unknown plant {name!r}{guess}: give a TOML file, gym:ID or one of {presets}")
    return (PRESETS / f"{name.lower()}.toml").read_text("utf-8")


def read_document(source: str | Path) -> Document:
    """A preset's name, "gym:ID", or the path of a TOML file."""
    if isinstance(source, str) and source.startswith(GYM_PREFIX):
        # The discount is the one that is usual for these environments.
        tree = {"plant": {"class": source}, "run": {"steps": 50_000, "rate_hz": 1000}, "learner": {"gamma": 0.99}}
        return Document(source.rpartition(":")[2], tree, Path.cwd())
    path = Path(source)
    if isinstance(source, str) and (source.lower() in preset_names() or not (path.suffix or path.is_file())):
        return Document(source.lower(), tomllib.loads(preset_text(source)), Path.cwd())
    if path.suffix == ".py":
        raise InputError(f"{path} is Python: give a TOML file that names the class (`rtpace init` writes an example)")
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise InputError(f"{path} is over {MAX_FILE_BYTES:,} bytes, the limit for a configuration")
        text = content.decode("utf-8-sig")
        return Document(path.stem, tomllib.loads(text), path.resolve().parent)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}{_character_at_fault(text, str(error))}") from None


def _character_at_fault(text: str, complaint: str) -> str:
    """Curly quotes and no-break spaces look right in an editor. The whole line is not shown: it may hold a password."""
    place = re.search(r"\(at line (\d+), column (\d+)\)$", complaint)
    if place is None:
        return ""
    line, column = (int(number) - 1 for number in place.groups())
    character = text.replace("\r\n", "\n").split("\n")[line][column : column + 1]
    if not character or character.isalnum() or character == " ":
        return ""
    return f", where it has {character!r} ({unicodedata.name(character, 'a control character').lower()})"


def parse_value(text: str) -> Any:
    """A value as TOML writes it. "none" restores the default, and any other bare word is a string."""
    word = text.strip()
    if word.lower() in ("none", "true", "false"):
        return {"none": None, "true": True, "false": False}[word.lower()]
    try:
        return tomllib.loads(f"value = {word}")["value"]
    except tomllib.TOMLDecodeError:
        return word


def parse_assignment(text: str) -> tuple[str, Any]:
    path, equals, value = text.partition("=")
    if not equals or not path.strip():
        raise InputError(f"--set takes section.key=value, not {text!r}")
    path = path.strip()
    if path.endswith("action") and value.strip().lower() == "none":  # a common name for an action
        return path, value.strip()
    return path, parse_value(value)


def write_starter(folder: Path) -> list[Path]:
    """Copy the example plant and its configuration. Nothing is overwritten."""
    paths = [folder / "heater.py", folder / "heater.toml"]
    for path in paths:
        if os.path.lexists(path):
            raise InputError(f"{path} already exists: run `rtpace init` in another folder")
    for path in paths:
        write_bytes(path, (PRESETS / "starter" / path.name).read_bytes())
    return paths
