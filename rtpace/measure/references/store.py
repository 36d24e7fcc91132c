"""Where solutions are kept between runs, and the key that each is kept under."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from rtpace.core.arrays import Floats

SOLVER_VERSION = 2
"""Raise it when a solver would give other numbers for the same problem."""


class Store(Protocol):
    """Named arrays by key. A store may forget anything."""

    def get(self, key: str) -> Mapping[str, Floats] | None: ...

    def put(self, key: str, arrays: Mapping[str, Floats]) -> None: ...


def stored_values(store: Store, kind: str, problem: Iterable[ArrayLike], solve: Callable[[], Floats]) -> Floats:
    """The result of `solve`, kept under a hash of `problem`: every number that the result depends on."""
    digest = hashlib.sha256()
    for part in problem:
        array = np.ascontiguousarray(part)
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        digest.update(array.data)
    key = f"{kind}-{SOLVER_VERSION}-{digest.hexdigest()}"
    arrays = store.get(key)
    if arrays is None:
        arrays = {"values": solve()}
        store.put(key, arrays)
    return arrays["values"]
