"""Libraries that only some formats need."""

from importlib import import_module
from typing import Any

from rtpace.core.errors import InputError


def needs(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(f"this format needs {error.name or module}: pip install 'rtpace[{extra}]'") from None
