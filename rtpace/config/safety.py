"""From the `device` and `fallback` settings to what the arbiter is given."""

from collections.abc import Mapping, Sequence

from rtpace.config.schema.device import DeviceSection, Window
from rtpace.config.schema.whole import Config
from rtpace.core.errors import InputError
from rtpace.core.safety import Limit, Safety

MAX_MAGNITUDE = 1e30
"""Far from overflow in any distance or derived rate, and below the largest float that sensors use for "no reading"."""


def safety_of(config: Config, observations: Sequence[str]) -> Safety:
    device, fallback = config.device, config.fallback
    hand_overs, has_when = fallback.limits_on(observations), fallback.when is not None
    if device is None:
        return Safety(hand_overs, has_fallback=fallback.given, has_when=has_when)
    safe_action = index_of(device.actions, device.safe_action, "safe_action")
    given = windows_of(device.observations, device.ranges, "ranges")
    widest = -MAX_MAGNITUDE, MAX_MAGNITUDE
    ranges = tuple(
        (max(lowest, widest[0]), min(highest, widest[1]))
        for lowest, highest in (given.get(index, widest) for index in range(len(device.observations)))
    )
    trips = tuple(_trip(device, name, safe_action) for name in device.limits)
    return Safety(trips + hand_overs, ranges, safe_action, fallback.given, has_when)


def _trip(device: DeviceSection, name: str, safe_action: int) -> Limit:
    entry = device.limits[name]
    source = index_of([*device.observations, *device.derived], entry.of, f"limits.{name}.of")
    if window := device.ranges.get(entry.of):
        lowest, highest = window
        if (entry.below is not None and entry.below <= lowest) or (entry.above is not None and entry.above >= highest):
            raise InputError(
                f"device.limits.{name} could never act on a sound reading, because one outside "
                f"device.ranges.{entry.of} [{lowest:g}, {highest:g}] counts as a sensor fault: "
                "make the range wider than the limit"
            )
    action = safe_action if entry.action is None else index_of(device.actions, entry.action, f"limits.{name}.action")
    return Limit(source, *entry.inside, entry.margin, name, action, latches=not entry.rearm)


def check_may_command(config: Config) -> None:
    device = config.device
    if device and not (device.shadow or device.limits or config.fallback.limits or device.no_limits):
        raise InputError(
            "this device has no limit, and a learner tries every action in every state: add one, such as "
            f'device.limits.too_high = {{ of = "{device.observations[0]}", above = 80, rearm = false }}. '
            "An earlier folder's steps then come along with --prior. "
            "If no action can harm the rig, say so with device.no_limits = true"
        )


def suspended_by_stop(config: Config) -> list[str]:
    """The protective actions, other than the safe action, that a stopped plant does not get."""
    device, fallback = config.device, config.fallback
    if device and device.shadow:
        return []
    suspended = [
        f"limit {name} ({limit.action} when {limit.of} is {sides_text(*limit.inside)})"
        for name, limit in (device.limits.items() if device else ())
        if device and limit.action not in (None, device.safe_action)
    ]
    if guarded := [*fallback.limits, *["fallback.when"] * (fallback.when is not None)]:
        suspended.append(f"the fallback ({', '.join(guarded)})")
    return suspended


def sides_text(low: float, high: float) -> str:
    return " or ".join(f"{word} {end:g}" for word, end in (("below", low), ("above", high)) if abs(end) < float("inf"))


def index_of(names: Sequence[str], name: str, setting: str) -> int:
    if name not in names:
        raise InputError(f"device.{setting} names {name!r}, which is not one of {', '.join(names)}")
    return names.index(name)


def windows_of(names: Sequence[str], given: Mapping[str, Window], setting: str) -> dict[int, Window]:
    for name, (lowest, highest) in given.items():
        if lowest > highest:
            raise InputError(f"device.{setting}.{name} must be [lowest, highest], not [{lowest:g}, {highest:g}]")
    return {index_of(names, name, setting): window for name, window in given.items()}
