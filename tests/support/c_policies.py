"""Compiling a frozen policy's C, and calling it."""

import ctypes

STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Wshadow", "-Wconversion", "-Werror", "-O2"]


def c_decision(decide, observation, allowed=None, **needs):
    def argument(name, value):
        return {"bound": ctypes.c_double, "when": int}[name](value) if name in ("bound", "when") else value.tobytes()

    mask = None if allowed is None else allowed.tobytes()
    action = decide(observation.tobytes(), mask, *(argument(*need) for need in needs.items()))
    return None if action == -1 else action
