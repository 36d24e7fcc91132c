"""What may stand for a plant: a Plant, a Gymnasium environment, its id, or a function that makes one."""

import functools
import importlib.util
import sys
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeGuard

from rtpace.config.documents import GYM_PREFIX
from rtpace.core.errors import InputError
from rtpace.core.plant import Plant
from rtpace.host.user_code import load_callable


def plant_maker(code: str | Callable[..., Any], folder: Path) -> Callable[..., Plant]:
    """From `plant.class` to a function of `plant.parameters`."""
    if isinstance(code, str) and code.startswith(GYM_PREFIX):
        make: Callable[..., Any] = functools.partial(_make_registered, code.removeprefix(GYM_PREFIX), folder)
    else:
        make = load_callable(code, folder, "plant.class")
        # Any run folder may name rtpace's own modules, so nothing in them but a plant is ever called.
        ours = isinstance(code, str) and code.startswith("rtpace.")
        if ours and not (isinstance(make, type) and issubclass(make, Plant)):
            raise InputError(f"plant.class: {code} is not a subclass of rtpace.Plant")
    return functools.partial(_make_plant, make)


def _make_plant(make: Callable[..., Any], /, **parameters: Any) -> Plant:
    plant = as_plant(made := make(**parameters))
    if plant is not made:  # an environment that only we hold, and that may own a window or a simulator's process
        weakref.finalize(plant, made.close)
    return plant


def take_over_environments(plants: Sequence[Plant], episode_steps: int | None) -> None:
    """An environment keeps its own state, so two plants that stepped the same one would record nonsense.

    It also ends its own episodes, which it must leave to the run if that has another length for them.
    """
    ours = list(filter(_is_environment, plants))
    if len({id(plant.env.unwrapped) for plant in ours}) < len(ours):
        raise InputError("two plants are the same environment object: make a new one for each")
    for plant in ours:
        plant.ignores_time_limits = episode_steps not in (None, plant.episode_steps)


def _is_environment(plant: Plant) -> TypeGuard[Any]:
    module = sys.modules.get("rtpace.sim.gym_plant")
    return module is not None and isinstance(plant, module.GymPlant)


def attributes_of(plant: Plant) -> dict[str, Any]:
    """Its class and what it holds. An environment's wrappers count by their arguments, as some hold clock readings."""
    if not _is_environment(plant):
        return {"__class__": type(plant), **vars(plant)}
    env, wrappers = plant.env, []
    while env is not env.unwrapped:
        wrappers.append((type(env), vars(env).get("_saved_kwargs") or vars(env) | {"env": None}))
        env = env.env
    return {"__class__": type(env), "__wrappers__": wrappers, **vars(env)}


def as_plant(made: Any) -> Plant:
    if isinstance(made, Plant):
        return made
    if "gymnasium" in sys.modules and isinstance(made, sys.modules["gymnasium"].Env):
        from rtpace.sim.gym_plant import GymPlant

        return GymPlant(made)
    raise InputError(f"a plant must be an rtpace.Plant or a gymnasium.Env, not {made!r:.80}")


def _make_registered(env_id: str, folder: Path, /, **parameters: Any) -> Any:
    if importlib.util.find_spec("gymnasium") is None:
        raise InputError(
            f"{GYM_PREFIX}{env_id} needs Gymnasium: install rtpace's `gym` extra, or pip install gymnasium"
        )
    import gymnasium

    if ":" in env_id and str(folder) not in sys.path:  # "module:Name-v0" imports the module that registers it
        sys.path.append(str(folder))
    try:
        return gymnasium.make(env_id, **parameters)
    except gymnasium.error.Error as error:
        raise InputError(f"{GYM_PREFIX}{env_id}: {error}") from None
