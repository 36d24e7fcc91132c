"""From the `device` and `fallback` settings to who may act: the arbiter's limits, and the fallback."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rtpace.config.goal import pid_fallback
from rtpace.config.schema.device import MAX_MAGNITUDE, DeviceSection, Window
from rtpace.config.schema.phases import FALLBACKS
from rtpace.config.schema.whole import Config
from rtpace.core.actions import Action, Box
from rtpace.core.errors import InputError
from rtpace.core.safety import Limit, Safety
from rtpace.core.settings import index_of
from rtpace.core.spec import PlantSpec
from rtpace.core.states import Fallback
from rtpace.host.user_code import load_callable


def safety_of(config: Config, observations: Sequence[str]) -> Safety:
    device, fallback = config.device, config.fallback
    hand_overs, has_when = fallback.limits_on(observations), fallback.when is not None
    if device is None:
        return Safety(hand_overs, has_fallback=fallback.given, has_when=has_when)
    safe_action = _protective(device, None, "device.safe_action")
    given = windows_of(device.observations, device.ranges, "device.ranges")
    widest = -MAX_MAGNITUDE, MAX_MAGNITUDE
    ranges = tuple(
        (max(lowest, widest[0]), min(highest, widest[1]))
        for lowest, highest in (given.get(index, widest) for index in range(len(device.observations)))
    )
    trips = tuple(_trip(device, name) for name in device.limits)
    return Safety(trips + hand_overs, ranges, safe_action, fallback.given, has_when)


def _trip(device: DeviceSection, name: str) -> Limit:
    entry = device.limits[name]
    source = index_of([*device.observations, *device.derived], entry.of, f"device.limits.{name}.of")
    if window := device.ranges.get(entry.of):
        lowest, highest = window
        if (entry.below is not None and entry.below <= lowest) or (entry.above is not None and entry.above >= highest):
            raise InputError(
                f"device.limits.{name} could never act on a sound reading, because one outside "
                f"device.ranges.{entry.of} [{lowest:g}, {highest:g}] counts as a sensor fault: "
                "make the range wider than the limit"
            )
    action = _protective(device, entry.action, f"device.limits.{name}.action")
    return Limit(source, *entry.inside, entry.margin, name, action, latches=not entry.rearm)


def _protective(device: DeviceSection, given: str | dict[str, float] | None, setting: str) -> Action:
    """Whatever is not given is safe."""
    if not device.outputs:
        if not isinstance(name := device.safe_action if given is None else given, str):
            raise InputError(f"{setting} must be one of {', '.join(device.actions)}: values need device.outputs")
        return index_of(device.actions, name, setting)
    if isinstance(given, str):
        raise InputError(f"{setting} must be a table of values, such as {{ {next(iter(device.outputs))} = 0 }}")
    values = given or {}
    for name, value in values.items():
        index_of(list(device.outputs), name, setting)
        lowest, highest = device.outputs[name].ends
        if device.outputs[name].is_switch and value not in (0, 1):
            raise InputError(f"{setting}.{name} is {value:g}, and a switch takes 0 or 1")
        if not lowest <= value <= highest:
            raise InputError(f"{setting}.{name} is {value:g}, outside its range [{lowest:g}, {highest:g}]")
    return tuple(values.get(name, output.safe_value) for name, output in device.outputs.items())


def action_text(names: Sequence[str], action: Action) -> str:
    """`names` are those of the actions, or of the outputs."""
    if isinstance(action, tuple):
        return " ".join(f"{name}={value:g}" for name, value in zip(names, action, strict=True))
    return names[action]


def make_fallback(config: Config, spec: PlantSpec, folder: Path) -> Fallback | None:
    settings, exploits_at_once = config.fallback, config.phases.explore_steps == 0
    actions = spec.box or spec.choices
    if settings.controller is not None:
        controller = load_callable(settings.controller, folder, "fallback.controller")
    elif settings.action is not None:
        controller = _constant_values(settings.action, spec.box) if spec.box else _constant(settings.action, spec)
    elif settings.pid:
        controller, actions = pid_fallback(settings.pid, spec)
    elif exploits_at_once:
        raise InputError(
            f"phases.explore_steps = 0 needs something to act until the learned policy is there: give {FALLBACKS}"
        )
    else:
        return None
    when = None if settings.when is None else load_callable(settings.when, folder, "fallback.when")
    return Fallback(controller, actions, when, settings.nearby, exploits_at_once, settings.controller is None)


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


def _constant_values(given: str | float | list[float], box: Box) -> Callable[..., Any]:
    values = np.array(box.values_in(given) if isinstance(given, str) else given, ndmin=1)
    if len(values) != len(box.names) or not box.holds(values):
        raise InputError(f"fallback.action is {given!r:.80}, where the action is continuous: {box}")
    return lambda observation, context: values


def check_may_command(config: Config) -> None:
    device = config.device
    if device and not (device.shadow or device.limits or config.fallback.limits or device.no_limits):
        raise InputError(
            "this device has no limit, and a learner tries every action in every state: add one, such as "
            f'device.limits.too_high = {{ of = "{device.observations[0]}", above = 80, rearm = false }}. '
            "An earlier folder's steps then come along with --prior. "
            "If no action can harm the rig, say so with device.no_limits = true"
        )
    for name, output in device.outputs.items() if device and not device.shadow else ():
        if output.kind and not (output.has_timer or output.protected_by):
            raise InputError(
                f"rtpace can arm no off-timer in {name} ({output.kind} {output.topic}), so it would stay as it is if "
                "rtpace or the network died. Give it a timer or a cut-out of its own, and say so, as in "
                f'device.outputs.{name}.protected_by = "an auto-off after 10 minutes"'
            )


def suspended_by_stop(config: Config) -> list[str]:
    """The protective actions, other than the safe action, that a stopped plant does not get."""
    device, fallback = config.device, config.fallback
    if device and device.shadow:
        return []
    suspended = []
    if device:
        names, safe_action = device.actions or list(device.outputs), _protective(device, None, "device.safe_action")
        suspended = [
            f"limit {name} ({action_text(names, action)} when {limit.of} is {sides_text(*limit.inside)})"
            for name, limit in device.limits.items()
            if (action := _protective(device, limit.action, f"device.limits.{name}.action")) != safe_action
        ]
    if guarded := [*fallback.limits, *([] if fallback.when is None else ["fallback.when"])]:
        suspended.append(f"the fallback ({', '.join(guarded)})")
    return suspended


def sides_text(low: float, high: float) -> str:
    return " or ".join(f"{word} {end:g}" for word, end in (("below", low), ("above", high)) if abs(end) < math.inf)


def windows_of(names: Sequence[str], given: Mapping[str, Window], setting: str) -> dict[int, Window]:
    for name, (lowest, highest) in given.items():
        if lowest > highest:
            raise InputError(f"{setting}.{name} must be [lowest, highest], not [{lowest:g}, {highest:g}]")
    return {index_of(names, name, setting): window for name, window in given.items()}
