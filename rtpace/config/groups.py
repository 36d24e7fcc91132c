"""Which of a run's plants may learn from each other. Plants in different groups share nothing."""

import contextlib
import inspect
import random
import zlib
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from rtpace.config.header import Groups, numbered_groups, stated_groups
from rtpace.config.plant_kinds import attributes_of
from rtpace.config.plants import default_parameters
from rtpace.config.schema.whole import Config
from rtpace.core.arrays import Floats
from rtpace.core.plant import Plant

_MAX_DEPTH = 10
_MAX_LISTED = 1000

Traits = dict[str, Hashable]
"""What makes a plant the one that it is, by name, in a form that can be compared."""


def plant_groups(config: Config, traits: Sequence[Traits], contexts: Sequence[Floats]) -> Groups:
    """Also keeps apart the plants that differ in something that their contexts do not show.

    A label or a context in the configuration is the user's word on how that plant relates to the others.
    """
    stated = stated_groups(config)
    if config.metric.unrelated:
        return stated
    entries = [config.entry(index) for index in range(len(traits))]
    unlabelled = [index for index, entry in enumerate(entries) if entry.group is None]
    unshown: set[str] = set()
    for context in {tuple(contexts[index].tolist()) for index in unlabelled}:
        alike = [index for index in unlabelled if tuple(contexts[index].tolist()) == context]
        if not all(entries[index].context for index in alike):
            unshown.update(name for index in alike for name, _ in traits[index].items() ^ traits[alike[0]].items())
    kinds = [frozenset(item for item in own.items() if item[0] in unshown) for own in traits]
    return numbered_groups(
        [kind if entry.group is None else entry.group for entry, kind in zip(entries, kinds, strict=True)]
    )


def traits_of(config: Config, plants: Sequence[Plant], given: Sequence[Plant]) -> list[Traits]:
    """Their parameters, of which one that repeats its default makes no difference.

    Objects `given` from Python have no parameters to go by, so their class and attributes stand in.
    """
    if given:
        kinds = [attributes_of(plant) if len(given) > 1 else {} for plant in given]
    else:
        kinds = [default_parameters(plants[0]) | own for own in config.plant_parameters]
    traits = [{name: comparable(value) for name, value in kind.items()} for kind in kinds]
    return [traits[index % len(traits)] for index in range(len(plants))]


def comparable(value: Any, within: tuple[int, ...] = ()) -> Hashable:
    """Data counts by its content. What has none to read, such as a lock or a generator, counts by its type."""
    if isinstance(value, np.ndarray) and value.size > _MAX_LISTED:
        return value.shape, zlib.crc32(value.tobytes())
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, int | float | complex):
        return value if value == value else "nan"
    if value is None or isinstance(value, str | bytes | type) or inspect.ismodule(value):
        return value
    if id(value) in within or len(within) >= _MAX_DEPTH:
        return type(value).__qualname__
    within = (*within, id(value))
    if isinstance(value, Mapping):
        return frozenset((comparable(key, within), comparable(part, within)) for key, part in value.items())
    if isinstance(value, set | frozenset):
        return frozenset(comparable(part, within) for part in value)
    if isinstance(value, list | tuple):
        return tuple(comparable(part, within) for part in value)
    if inspect.isfunction(value):
        held = []
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # not assigned yet
                held.append(cell.cell_contents)
        return value.__code__, comparable([held, value.__defaults__], within)
    # This is what `copy` reads of an object. Paths, dates and partial functions have nothing in their __dict__.
    with contextlib.suppress(Exception):
        if not isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            return type(value).__qualname__, comparable(value.__reduce_ex__(2)[1:3], within)
    return type(value).__qualname__
