"""Compiling a frozen policy's C, and calling it."""

import ctypes

import numpy as np

STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Wshadow", "-Wconversion", "-Werror", "-O2"]


def c_decision(decide, observation, allowed=None, **needs):
    mask = None if allowed is None else allowed.tobytes()
    action = decide(observation.tobytes(), mask, *(_argument(*need) for need in needs.items()))
    return None if action == -1 else action


def c_values(decide, dimensions, observation, **needs):
    """Of a box. The C must write them all or none, and nothing beyond."""
    values = np.full(dimensions + 1, np.nan, observation.dtype)
    result = decide(observation.tobytes(), values.ctypes, *(_argument(*need) for need in needs.items()))
    assert (result, np.isnan(values).sum()) in ((0, 1), (-1, dimensions + 1))
    return None if result == -1 else tuple(values[:-1].tolist())


def _argument(name, value):
    return {"bound": ctypes.c_double, "when": int}[name](value) if name in ("bound", "when") else value.tobytes()
