"""From the `device` section to a rig."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rtpace.config import Config
from rtpace.config.device import DerivedEntry, DeviceSection, Window
from rtpace.core.device.messages import BadReportError
from rtpace.core.device.rig import ACTION, Derived, Limit, RewardFunction, Rig, Windows
from rtpace.core.errors import InputError
from rtpace.core.rule import value_range
from rtpace.run.user_code import failure, load_callable

EXPIRY_PERIODS = 3


def make_rig(config: Config, folder: Path, plant: int) -> Rig:
    device, reward_range = config.device, config.plant.reward_range
    assert device is not None
    if reward_range is None:
        raise InputError("plant.reward_range is missing: a device needs its lowest and highest reward of one step")
    if device.limits and (config.learner.log_reward_floor or 1) < 1:
        raise InputError("with device.limits, learner.log_reward_floor must be 1 or more, or a limit would pay off")
    period_s = 1 / (config.entry(plant).rate_hz or config.run.rate_hz)
    names = [*device.observations, *device.derived]
    _check_limits_within_ranges(device)
    limits = (
        Limit(
            name,
            _index(names, limit.of, f"limits.{name}.of"),
            *limit.inside,
            _index(device.actions, limit.action, f"limits.{name}.action"),
            limit.rearm,
            limit.margin,
        )
        for name, limit in device.limits.items()
    )
    return Rig(
        signals=tuple(device.observations),
        actions=tuple(device.actions),
        safe_action=_index(device.actions, device.safe_action, "safe_action"),
        period_s=period_s,
        expiry_s=_expiry_s(device, period_s),
        at_next_tick=device.apply == "next",
        period_tolerance=device.period_tolerance,
        max_lag=device.max_lag,
        reward=None if device.reward is None else _guarded(load_callable(device.reward, folder, "device.reward")),
        reward_range=reward_range,
        limit_reward=value_range(reward_range, config.learner.gamma, can_terminate=True)[0],
        derived=tuple(_derived(name, entry, device.observations) for name, entry in device.derived.items()),
        ranges=_windows(device.observations, device.ranges, "ranges"),
        ready=_windows(names, device.ready, "ready"),
        limits=tuple(limits),
        min_on_s=_for_each_action(device.actions, device.min_on_s, "min_on_s"),
        min_off_s=_for_each_action(device.actions, device.min_off_s, "min_off_s"),
        resets=device.resets,
        terminates=device.terminates,
    )


def _index(names: Sequence[str], name: str, setting: str) -> int:
    if name not in names:
        raise InputError(f"device.{setting} names {name!r}, which is not one of {', '.join(names)}")
    return names.index(name)


def _check_limits_within_ranges(device: DeviceSection) -> None:
    for name, limit in device.limits.items():
        lowest, highest = device.ranges.get(limit.of, (-math.inf, math.inf))
        if (limit.below is not None and limit.below <= lowest) or (limit.above is not None and limit.above >= highest):
            raise InputError(
                f"device.limits.{name} could never act, because a reading outside device.ranges.{limit.of} "
                f"[{lowest:g}, {highest:g}] counts as a sensor fault: make the range wider than the limit"
            )


def _expiry_s(device: DeviceSection, period_s: float) -> float:
    if device.expiry_s is None:
        return EXPIRY_PERIODS * period_s
    least_s = (2.5 if device.apply == "next" else 1.5) * period_s
    if device.expiry_s < least_s * (1 - 1e-9):
        raise InputError(f"device.expiry_s must be {least_s:g} or more, or each command expires before the next acts")
    return device.expiry_s


def _derived(name: str, entry: DerivedEntry, signals: list[str]) -> Derived:
    is_action = entry.of == ACTION and ACTION not in signals
    if is_action and entry.kind != "past":
        raise InputError(f'device.derived.{name}: of the action, only kind = "past" can be taken')
    if entry.wrap and entry.kind != "rate":
        raise InputError(f'device.derived.{name}: only kind = "rate" has a wrap')
    signal = None if is_action else _index(signals, entry.of, f"derived.{name}.of")
    return Derived(name, entry.kind, signal, entry.ticks, entry.wrap)


def _windows(names: Sequence[str], given: Mapping[str, Window], setting: str) -> Windows:
    for name, (lowest, highest) in given.items():
        if lowest > highest:
            raise InputError(f"device.{setting}.{name} must be [lowest, highest], not [{lowest:g}, {highest:g}]")
    return {_index(names, name, setting): window for name, window in given.items()}


def _for_each_action(actions: Sequence[str], given: Mapping[str, float], setting: str) -> tuple[float, ...]:
    by_index = {_index(actions, name, setting): seconds for name, seconds in given.items()}
    return tuple(by_index.get(index, 0.0) for index in range(len(actions)))


def _guarded(reward: Callable[..., Any]) -> RewardFunction:
    """One odd reading must not end a month's run, so a failure spoils only that step."""

    def guarded(before: dict[str, float], action: str, after: dict[str, float]) -> float:
        try:
            return float(reward(before, action, after))
        except Exception as error:
            raise BadReportError("bad reward", str(failure("device.reward", error))) from error

    return guarded
