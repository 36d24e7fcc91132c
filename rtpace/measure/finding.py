"""One result of a diagnosis."""

from typing import NamedTuple


class Finding(NamedTuple):
    cause: str
    finding: str
    advice: str
