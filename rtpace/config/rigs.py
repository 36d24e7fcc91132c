"""From the `device` section to a rig."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rtpace.config.rig import ACTION, PENDING_ACTION, BadReportError, RewardFunction, Rig
from rtpace.config.safety import index_of, safety_of, windows_of
from rtpace.config.schema.device import DerivedEntry, DeviceSection
from rtpace.config.schema.whole import Config
from rtpace.core.derived import Derived
from rtpace.core.errors import InputError
from rtpace.core.spec import value_range
from rtpace.host.user_code import failure, load_callable

EXPIRY_PERIODS = 3


def make_rig(config: Config, folder: Path, plant: int) -> Rig:
    device, reward_range = config.device, config.plant.reward_range
    assert device is not None
    if reward_range is None:
        raise InputError("plant.reward_range is missing: a device needs its lowest and highest reward of one step")
    period_s = 1 / (config.entry(plant).rate_hz or config.run.rate_hz)
    names = [*device.observations, *device.derived]
    safety = safety_of(config, [*names, *[PENDING_ACTION] * (device.apply == "next")])
    return Rig(
        signals=tuple(device.observations),
        actions=tuple(device.actions),
        safety=safety,
        period_s=period_s,
        expiry_s=_expiry_s(device, period_s),
        at_next_tick=device.apply == "next",
        period_tolerance=device.period_tolerance,
        max_lag=device.max_lag,
        reward=None if device.reward is None else _guarded(load_callable(device.reward, folder, "device.reward")),
        reward_range=reward_range,
        limit_reward=value_range(reward_range, config.learner.gamma, can_terminate=True)[0],
        derived=derived_of(device),
        ready=windows_of(names, device.ready, "ready"),
        min_on_s=_for_each_action(device.actions, device.min_on_s, "min_on_s"),
        min_off_s=_for_each_action(device.actions, device.min_off_s, "min_off_s"),
        resets=device.resets,
        terminates=device.terminates,
    )


def _expiry_s(device: DeviceSection, period_s: float) -> float:
    if device.expiry_s is None:
        return EXPIRY_PERIODS * period_s
    least_s = (2.5 if device.apply == "next" else 1.5) * period_s
    if device.expiry_s < least_s * (1 - 1e-9):
        raise InputError(f"device.expiry_s must be {least_s:g} or more, or each command expires before the next acts")
    return device.expiry_s


def derived_of(device: DeviceSection) -> tuple[Derived, ...]:
    return tuple(_derived(name, entry, device.observations) for name, entry in device.derived.items())


def _derived(name: str, entry: DerivedEntry, signals: list[str]) -> Derived:
    is_action = entry.of == ACTION and ACTION not in signals
    if is_action and entry.kind != "past":
        raise InputError(f'device.derived.{name}: of the action, only kind = "past" can be taken')
    if entry.wrap and entry.kind != "rate":
        raise InputError(f'device.derived.{name}: only kind = "rate" has a wrap')
    signal = None if is_action else index_of(signals, entry.of, f"derived.{name}.of")
    return Derived(name, entry.kind, signal, entry.ticks, entry.wrap)


def _for_each_action(actions: Sequence[str], given: Mapping[str, float], setting: str) -> tuple[float, ...]:
    by_index = {index_of(actions, name, setting): seconds for name, seconds in given.items()}
    return tuple(by_index.get(index, 0.0) for index in range(len(actions)))


def _guarded(reward: Callable[..., Any]) -> RewardFunction:
    """One odd reading must not end a month's run, so a failure spoils only that step."""

    def guarded(before: dict[str, float], action: str, after: dict[str, float]) -> float:
        try:
            return float(reward(before, action, after))
        except (Exception, SystemExit) as error:
            raise BadReportError("bad reward", str(failure("device.reward", error))) from error

    return guarded
