"""An epoch as JSON and a snapshot's arrays as bytes, as journals, files and messages hold them."""

import struct
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any

import numpy as np
from pydantic import PlainSerializer, PlainValidator, TypeAdapter

from rtpace.core.arrays import Arrays
from rtpace.core.errors import InputError
from rtpace.core.snapshot import MAX_CHANGES, Epoch, Phase
from rtpace.learners.registry import recipe_type

_ARRAY = struct.Struct("<24s4sB3x3Q")  # name, NumPy's type, dimensions, shape. Its data follows, padded to 8 bytes
_ARRAY_TYPES = {np.dtype(f"<{code}").str.encode().ljust(4, b"\0"): np.dtype(f"<{code}") for code in "?bBhHiIqQfd"}


def array_parts(arrays: Arrays) -> list[bytes]:
    """Joined, these are the packed arrays."""
    parts: list[bytes] = []
    for name, array in arrays.items():
        code = array.dtype.str.encode().ljust(4, b"\0")
        if code not in _ARRAY_TYPES or array.ndim > 3 or len(name.encode()) > 24:
            raise ValueError(f"a snapshot holds numbers in up to 3 dimensions, by names of up to 24 bytes: not {name}")
        head = _ARRAY.pack(name.encode(), code, array.ndim, *(*array.shape, 0, 0, 0)[:3])
        parts += (head, array.tobytes(), bytes(-array.nbytes % 8))
    return parts


def unpack_arrays(packed: bytes | bytearray | memoryview) -> Arrays:
    """They share its memory. Raises a ValueError if it is malformed."""
    arrays, offset = {}, 0
    try:
        while offset != len(packed):
            name, kind, dimensions, *shape = _ARRAY.unpack_from(packed, offset)
            array = np.ndarray(shape[:dimensions], _ARRAY_TYPES[kind], packed, offset + _ARRAY.size)
            if array.ndim != dimensions:
                raise ValueError
            arrays[name.rstrip(b"\0").decode()] = array
            offset += _ARRAY.size + array.nbytes + -array.nbytes % 8
    except (struct.error, KeyError, TypeError, ValueError, OverflowError):
        raise ValueError("malformed arrays") from None
    return arrays


def restore(take: Callable[[Arrays], object], stored: bytes) -> None:
    """Give `take` its own copy of a journalled policy, if there is one."""
    try:
        if stored:
            take(unpack_arrays(bytearray(stored)))
    except (KeyError, ValueError) as error:
        raise InputError(f"a policy in the journal does not fit its learner: {error}") from None


@cache
def _adapter(name: str) -> TypeAdapter[Any]:
    return TypeAdapter(recipe_type(name))


def _epoch_of(stored: Any) -> Epoch:
    """An algorithm that is not installed is an InputError, which no reader may take for damage."""
    if isinstance(stored, Epoch):
        return stored
    try:
        if "kind" not in stored:
            stored = _upgraded(stored)
        recipe = _adapter(stored["kind"]).validate_python(stored["recipe"])
        samples, changes = int(stored["samples"]), tuple(map(int, stored.get("changes", ())))
        if changes and not (len(changes) <= MAX_CHANGES and [0, *changes, samples] == sorted([0, *changes, samples])):
            raise ValueError("a learner with impossible changes")
        is_remembered = stored.get("remembered") is True
        return Epoch(recipe, samples, Phase(stored["phase"]), int(stored["arithmetic"]), is_remembered, changes)
    except (KeyError, TypeError, OverflowError) as error:
        raise ValueError(f"a learner that is damaged ({error})") from None


def _stored(epoch: Epoch) -> dict[str, Any]:
    recipe = _adapter(epoch.recipe.name).dump_python(epoch.recipe, mode="json")
    counts = {"samples": epoch.samples, "arithmetic": epoch.arithmetic}
    optional = {"remembered": epoch.is_remembered, "changes": list(epoch.changes)}
    given = {name: value for name, value in optional.items() if value}
    return {"kind": epoch.recipe.name, "phase": epoch.phase.value, **counts, **given, "recipe": recipe}


def _upgraded(rule: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had one flat table for the five algorithms and the plan. Each recipe picks its own fields from it."""
    kinds = {
        "plan": rule["frozen"] and rule["local_model"],
        "cpace": rule["cpace"],
        "random": rule["random_share"] == 1,
        "epsilon-greedy": rule["random_share"] > 0,
        "discretised": any(axis["cell"] for axis in rule["metric"]["axes"]),
        "concurrent": True,
    }
    return {
        "kind": next(kind for kind, fits in kinds.items() if fits),
        "phase": Phase.EXPLOITING if rule["frozen"] else Phase.EXPLORING,
        "samples": rule["tuned_on"],
        "arithmetic": 1,
        "recipe": {**rule, "reading": rule, "samples": rule["tuned_on"]},
    }


StoredEpoch = Annotated[Epoch, PlainValidator(_epoch_of), PlainSerializer(_stored)]
EPOCH: TypeAdapter[Epoch] = TypeAdapter(StoredEpoch)
