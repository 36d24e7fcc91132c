"""How the plant of an earlier run differs from this one, as far as their configurations show."""

import contextlib

import numpy as np

from rtpace.config.header import Header
from rtpace.config.plant_kinds import attributes_of
from rtpace.config.plants import changed_parameters
from rtpace.config.schema.device import DeviceSection
from rtpace.config.setup import Setup, prepare_again
from rtpace.config.terms import object_name
from rtpace.core.arrays import Floats
from rtpace.core.errors import InputError


def contexts_of(header: Header) -> list[Floats] | None:
    """A run whose plants are all alike records no context, so it takes the plants to tell."""
    with contextlib.suppress(InputError):
        return [station.reader.context for station in prepare_again(header).stations]
    return None


def other_plant(header: Header, setup: Setup) -> str | None:
    """Of two simulated plants, a difference that may change the reward and that no context accounts for."""
    then, now, plant = header.config, setup.header.config, setup.stations[0].plant
    if then.device or now.device:
        return None
    theirs, ours = (object_name(config.plant.factory) for config in (then, now))
    if theirs not in (ours, attributes_of(plant)["__class__"].__name__):
        return f"the class {theirs}, not {ours}"
    before, after = (changed_parameters(config, plant) for config in (then, now))
    stations, count = setup.stations, then.plant_count
    pairs = [(before[n % len(before)], after[n % len(stations) % len(after)]) for n in range(count)]
    if all(own == other for own, other in pairs):
        return None
    contexts = contexts_of(header)
    for index, (own, other) in enumerate(pairs):
        context = stations[index % len(stations)].reader.context
        is_shown = not np.array_equal(contexts[index], context) if contexts else len(context) > 0
        if own != other and not is_shown:
            return f"the parameters {own!r:.200}, not {other!r:.200}"
    return None


def check_same_device(then: DeviceSection, now: DeviceSection, has_goal: bool) -> None:
    """Of two `device` sections, what cannot be put right by judging the old steps again."""
    if then.reward and not (now.reward or has_goal):
        raise InputError(
            f"its rewards came from {then.reward}, and those that the device sends cannot be known for its steps: "
            "give device.reward"
        )
    if then.apply != now.apply:
        raise InputError(f'its actions were applied "{then.apply}", and device.apply is "{now.apply}"')
    for name, entry in now.derived.items():
        if then.derived.get(name, entry) != entry:
            raise InputError(f"its {name} was derived in another way than device.derived.{name} says")
