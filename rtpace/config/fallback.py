"""From the `fallback` settings to a checked fallback controller."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from rtpace.config.schema.whole import Config
from rtpace.core.errors import InputError
from rtpace.core.spec import PlantSpec
from rtpace.core.states import Fallback
from rtpace.host.user_code import load_callable


def make_fallback(config: Config, spec: PlantSpec, folder: Path) -> Fallback | None:
    settings, exploits_at_once = config.fallback, config.phases.explore_steps == 0
    if settings.controller is not None:
        controller = load_callable(settings.controller, folder, "fallback.controller")
    elif settings.action is not None:
        controller = _constant(settings.action, spec)
    elif exploits_at_once:
        raise InputError(
            "phases.explore_steps = 0 needs something to act until the learned policy is there: "
            "give fallback.controller or fallback.action"
        )
    else:
        return None
    when = None if settings.when is None else load_callable(settings.when, folder, "fallback.when")
    return Fallback(
        controller, spec.choices, when, settings.nearby, exploits_at_once, is_constant=settings.controller is None
    )


def _constant(given: str | float | list[float], spec: PlantSpec) -> Callable[..., str]:
    if spec.action_values is None and isinstance(given, float) and given.is_integer():
        given = int(given)  # the schema keeps every number as a float
    try:
        action = spec.choices.nearest(given)
    except InputError as error:
        raise InputError(f"fallback.action: {error}") from None
    if spec.action_values and not isinstance(given, str) and not np.allclose(spec.action_values[action], given):
        raise InputError(f"fallback.action: no action has the value {given}. There are: {', '.join(spec.actions):.200}")
    return lambda observation, context: spec.actions[action]
