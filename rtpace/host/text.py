"""Words and numbers in messages."""

import json
import re
from datetime import timedelta
from typing import Any


def printable(text: str) -> str:
    """The text with "?" for whatever a terminal would obey rather than show."""
    return "".join(character if character.isprintable() else "?" for character in text)


def toml_literal(value: Any) -> str:
    """On one line, with an escape for whatever a terminal would obey."""
    if isinstance(value, dict):
        keys = (key if re.fullmatch(r"[\w-]+", key, re.ASCII) else toml_literal(key) for key in value)
        return "{ " + ", ".join(map("{} = {}".format, keys, map(toml_literal, value.values()))) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(toml_literal, value))}]"
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    text = json.dumps(value, ensure_ascii=False).encode(errors="replace").decode()
    return "".join(one if one.isprintable() else f"\\U{ord(one):08x}" for one in text)


def clock_text(seconds: float) -> str:
    return str(timedelta(seconds=round(min(seconds, timedelta.max.days * 86_400))))


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'s' * (count != 1)}"
