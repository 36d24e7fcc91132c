"""Compiling a frozen policy's C, and calling it."""

import ctypes
import subprocess
from pathlib import Path

import pytest

STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Wshadow", "-Wconversion", "-Werror", "-O2"]


@pytest.fixture
def compiled(program):
    def build(path, *flags, name="policy.so"):
        command = [program("cc"), *STRICT, *flags, "-shared", "-fPIC", path, "-o", name, "-lm"]
        result = subprocess.run(command, capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, "")
        return ctypes.CDLL(str(Path(name).resolve()))

    return build


def c_decision(decide, observation, allowed=None, **needs):
    def argument(name, value):
        return {"bound": ctypes.c_double, "when": int}[name](value) if name in ("bound", "when") else value.tobytes()

    mask = None if allowed is None else allowed.tobytes()
    action = decide(observation.tobytes(), mask, *(argument(*need) for need in needs.items()))
    return None if action == -1 else action
