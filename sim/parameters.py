"""Checks on the parameters of the built-in plants."""

from numbers import Real

from rtpace.core.errors import InputError


def check_range(name: str, value: float, low: float, high: float) -> None:
    """Refuse anything but a number from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise InputError(f"plant.parameters.{name} must be a number from {low:g} to {high:g}, not {value!r}")
