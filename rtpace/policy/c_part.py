"""What a kind of policy brings to the C file, and the spelling of its tables."""

import textwrap
from collections.abc import Iterable
from importlib import resources
from string import Template
from typing import NamedTuple


class Part(NamedTuple):
    contents: str
    """For the file's first line."""
    defines: dict[str, float]
    code: str
    """Its tables, and `static int answer(const struct question *)`, which gives an action's index or HAND_OVER.

    For a box it gives 0, and the values through the question. It may use all that policy.c.in has before it.
    """
    recall_steps: int = 0
    """The observations that it decides on, if more than the present. The question's inputs are then the newest."""
    taken_name: str | None = None
    """Its own names start with this, so the file's cannot."""


def filled(template: str, **values: object) -> str:
    return Template(resources.files(__package__).joinpath(template).read_text("ascii")).substitute(values)


def number(value: float) -> str:
    return str(int(value)) if isinstance(value, int) else f"R({float(value)!r})".replace("inf", "INFINITY")


def rows(table: Iterable[Iterable[float]]) -> str:
    return "\n".join(f"    {{{', '.join(map(number, row))}}}," for row in table)


def wrapped(numbers: Iterable[str]) -> str:
    indent = "    "
    return textwrap.fill(
        ", ".join(numbers), 120, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
    )
