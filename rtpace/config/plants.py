"""Making a run's plants, and checking what they declare."""

import copy
import inspect
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rtpace.config.outputs import grid_of
from rtpace.config.plant_kinds import plant_maker, take_over_environments
from rtpace.config.rig import Rig
from rtpace.config.schema.whole import Config
from rtpace.core.actions import DEFAULT_LEVELS, MAX_ACTIONS, Box
from rtpace.core.errors import InputError
from rtpace.core.plant import Plant
from rtpace.core.spec import MAX_OBSERVATIONS, MAX_REWARD, PlantSpec
from rtpace.core.states import checked_vector
from rtpace.host.user_code import failure


def make_plants(config: Config, folder: Path, given: Sequence[Plant] = ()) -> list[Plant]:
    """`given` holds plants passed from Python. If the run needs more, they are copied in turn."""
    count = config.plant_count
    if given and (config.plant.parameters or any(entry.parameters for entry in config.plants)):
        raise InputError("plant parameters have no effect on a plant that is already made: pass its class")
    try:
        if given:
            plants = [*given[:count], *(copy.deepcopy(given[index % len(given)]) for index in range(len(given), count))]
        elif config.plant.factory is None:
            plants = [Rig(config, folder, index) for index in range(count)]
        else:
            make = plant_maker(config.plant.factory, folder)
            plants = [make(**config.plant.parameters | config.entry(index).parameters) for index in range(count)]
    except (Exception, SystemExit) as error:
        raise failure("making the plant", error) from error
    take_over_environments(plants, config.plant.episode_steps)
    return plants


def default_parameters(plant: Plant) -> dict[str, Any]:
    try:
        return {name: one.default for name, one in inspect.signature(type(plant)).parameters.items()}
    except (TypeError, ValueError):
        return {}


def changed_parameters(config: Config, plant: Plant) -> list[dict[str, Any]]:
    """For each entry, the parameters that do not just repeat the plant's defaults."""
    defaults = {
        name: value for name, value in default_parameters(plant).items() if isinstance(value, int | float | str)
    }
    return [
        {name: value for name, value in own.items() if value != defaults.get(name)} for own in config.plant_parameters
    ]


def common_spec(name: str, config: Config, plants: Sequence[Plant]) -> PlantSpec:
    """The plants must agree on observations and actions. The reward range covers them all."""
    try:
        specs = [_spec(name, config, plant) for plant in plants]
    except Exception as error:
        raise failure("reading the plant's attributes", error) from error
    for index, spec in enumerate(specs):
        for part in ("observations", "actions", "box", "states"):
            if getattr(spec, part) != getattr(specs[0], part):
                name = "action_range" if part == "box" else part
                raise InputError(f"plants 0 and {index} share a learner but declare different {name}")
    ends = [end for spec in specs for end in spec.reward_range or ()]
    covering = (min(ends), max(ends)) if len(ends) == 2 * len(specs) else None
    can_terminate = any(spec.can_terminate for spec in specs)
    return replace(specs[0], reward_range=covering, can_terminate=can_terminate)


def _spec(name: str, config: Config, plant: Plant) -> PlantSpec:
    observations = _names(plant, "observations", MAX_OBSERVATIONS)
    actions = _names(plant, "actions", MAX_ACTIONS)
    values: Any = plant.action_values
    box, levels = None, config.plant.action_levels
    if plant.action_range is not None:
        box, values = _box(actions, plant.action_range), None
        if grid := grid_of(box, config, plant.masks_actions):
            box, actions, values = None, grid.names, grid.values
    elif values is not None:
        if not isinstance(values, list | tuple | np.ndarray) or len(values) != len(actions):
            raise InputError(f"action_values needs a row for each of {len(actions)} actions, not {values!r:.80}")
        width = np.size(values[0])
        values = tuple(tuple(checked_vector(row, width, "one of action_values").tolist()) for row in values)
    if plant.action_range is None and levels not in (None, DEFAULT_LEVELS):  # older journals hold that for any plant
        raise InputError("plant.action_levels needs a plant with a continuous action, which declares action_range")
    declared = config.plant.reward_range or plant.reward_range
    reward_range = None if declared is None else _reward_range(declared)
    for attribute in ("states", "episode_steps"):
        value = getattr(plant, attribute)
        if value is not None and not (isinstance(value, int | np.integer) and value > 0):
            raise InputError(f"the plant's {attribute} must be a positive whole number or None, not {value!r}")
    if plant.states is not None and len(observations) != 1:
        raise InputError("a plant that declares `states` has one observation, the state's index")
    states = None if plant.states is None else int(plant.states)
    return PlantSpec(name, observations, actions, reward_range, bool(plant.can_terminate), states, values, box)


def _reward_range(declared: Any) -> tuple[float, float]:
    lowest, highest = checked_vector(declared, 2, "reward_range").tolist()
    if not lowest < highest:
        raise InputError(f"reward_range must be (lowest, highest), not ({lowest:g}, {highest:g})")
    if max(-lowest, highest) > MAX_REWARD:
        raise InputError(f"reward_range must lie within ±{MAX_REWARD:g}, not ({lowest:g}, {highest:g})")
    return lowest, highest


def _names(plant: Plant, attribute: str, limit: int) -> tuple[str, ...]:
    if not hasattr(plant, attribute):
        raise InputError(f"{type(plant).__name__} must set `{attribute}`")
    declared = getattr(plant, attribute)
    if not isinstance(declared, list | tuple) or not all(isinstance(name, str) for name in declared):
        raise InputError(f"the plant's {attribute} must be a list of names, not {declared!r:.80}")
    if not 1 <= len(declared) <= limit:
        raise InputError(f"a plant has 1 to {limit} {attribute}, not {len(declared)}")
    if len(set(declared)) < len(declared):
        raise InputError(f"the plant's {attribute} repeat a name: {declared!r:.200}")
    return tuple(declared)


def _box(names: tuple[str, ...], action_range: Any) -> Box:
    if isinstance(action_range, list | tuple | np.ndarray) and len(action_range) == 2:
        low, high = (checked_vector(corner, len(names), "a side of action_range") for corner in action_range)
        if (low < high).all():
            return Box(names, tuple(low.tolist()), tuple(high.tolist()))
    raise InputError("action_range must be (lowest values, highest values), with each lowest below its highest")
