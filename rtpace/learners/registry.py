"""The algorithms by name."""

import pkgutil
from functools import cache
from typing import TYPE_CHECKING, cast

from rtpace.core.errors import InputError

if TYPE_CHECKING:  # `--help` lists the names, and need not load NumPy for that
    from importlib.metadata import EntryPoints

    from rtpace.core.learner import Recipe

ENTRY_POINTS = "rtpace.learners"
"""The group in which another package registers its recipes."""

_CONFIGURABLE = {
    "model": "model.recipe:ModelRecipe",
    "concurrent": "pac.variants:Concurrent",
    "cpace": "pac.variants:Cpace",
    "random": "baselines:Random",
    "epsilon-greedy": "baselines:EpsilonGreedy",
    "discretised": "baselines:Discretised",
}
_RECIPES = _CONFIGURABLE | {"plan": "pac.planned:Plan", "tracking": "model.tracking.recipe:TrackingRecipe"}

ALGORITHMS = tuple(_CONFIGURABLE)


def installed() -> "EntryPoints":
    from importlib.metadata import entry_points  # slow, and seldom needed

    return entry_points(group=ENTRY_POINTS)


@cache
def recipe_type(name: str) -> "type[Recipe]":
    """Only what is installed can be named, so a name from a file or the network loads no code of its own choice."""
    if name in _RECIPES:
        return cast("type[Recipe]", pkgutil.resolve_name(f"{__package__}.{_RECIPES[name]}"))
    if name not in (others := installed()).names:
        names = ", ".join([*ALGORITHMS, *sorted(others.names)])
        raise InputError(f"learner.algorithm is {name!r:.80}, not one of those installed: {names}")
    try:
        return cast("type[Recipe]", others[name].load())
    except Exception as error:
        raise InputError(f"loading the algorithm {name} raised {type(error).__name__}: {error}") from error
