"""Records and saved states as few bytes, with every bit kept."""

import functools
import itertools
import json
import operator
import struct
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtpace.core.arrays import Records, State
from rtpace.cython_ext.dynamics import Differences, transposed

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_UNPACKED_BYTES = 2**31
"""Of one block or one saved state."""

_COUNTERS = ("sequence", "episode", "step", "snapshot", "time_ns", "position", "number", "processed", "units")
_OFFSETS = (("settled", "snapshot"), ("time_ns", "lateness_ns"))
"""The first of each is stored less the second, which leaves a constant or a steady count."""
_SAMPLES_AT_ONCE = 4096
_SIZES = struct.Struct("<QI")  # the bytes unpacked, and those of one item


@functools.cache
def _differences(dtype: np.dtype[np.void]) -> Differences:
    fields: dict[str, Any] = dict(dtype.fields or {})
    used, words = np.zeros(dtype.itemsize, np.uint8), {}
    for name, (kind, offset) in fields.items():
        used[offset : offset + kind.itemsize] = 255
        if kind.base.itemsize == 8:
            words[name] = range(offset // 8, (offset + kind.itemsize) // 8)
    return Differences(
        used.view("<u8"),
        [(words[name][0], words[other][0]) for name, other in _OFFSETS if name in words],
        [words[name][0] for name in _COUNTERS if name in words],
        # A step mostly starts in the state where the one before ended.
        [pair for name in words for pair in zip(words[name], words.get(f"next_{name}", ()), strict=False)],
    )


def squeeze(content: bytes | memoryview, item_bytes: int = 1) -> bytes:
    """All the items' first bytes come first, and so on, which puts like beside like."""
    if not content:
        return b""
    planes, compressor = transposed(np.frombuffer(content, np.uint8).reshape(-1, item_bytes)), zstd.ZstdCompressor()
    return _SIZES.pack(len(content), item_bytes) + compressor.compress(planes.data, compressor.FLUSH_FRAME)


def unsqueeze(packed: bytes, item_bytes: int = 1) -> NDArray[np.uint8]:
    """A row for each item. Raises a ValueError if they are not of this size."""
    if not packed:
        return np.zeros((0, item_bytes), np.uint8)
    try:
        size, their_item_bytes = _SIZES.unpack_from(packed)
        if size > MAX_UNPACKED_BYTES or their_item_bytes != item_bytes:
            raise ValueError("a block of another size")
        content = zstd.ZstdDecompressor().decompress(packed[_SIZES.size :], size)
    except (zstd.ZstdError, struct.error):
        raise ValueError("a block that cannot be unpacked") from None
    return transposed(np.frombuffer(content, np.uint8).reshape(item_bytes, size // item_bytes))


def pack_records(records: Records) -> bytes:
    words = np.ascontiguousarray(records).view("<u8").reshape(-1, records.itemsize // 8)
    return squeeze(_differences(records.dtype).taken(words).ravel().view(np.uint8).data, records.itemsize)


def unpack_records(packed: bytes, dtype: np.dtype[np.void]) -> Records:
    words = unsqueeze(packed, dtype.itemsize).view("<u8")
    _differences(dtype).undo(words)
    records: Records = words.view(dtype)[:, 0]
    return records


def pack_state(state: State) -> bytes:
    """JSON, with the places of the arrays and bytes, which follow it."""
    listed: list[Any] = []
    parts: list[bytes] = []
    text = squeeze(json.dumps([_plain(state, [], listed, parts), listed]).encode())
    return b"".join([len(text).to_bytes(8, "little"), text, *parts])


def _plain(value: Any, place: list[str | int], listed: list[Any], parts: list[bytes]) -> Any:
    if isinstance(value, dict):
        return {name: _plain(inner, [*place, name], listed, parts) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner, [*place, index], listed, parts) for index, inner in enumerate(value)]
    if isinstance(value, bytes):
        kind, shape, own = "bytes", (len(value),), [squeeze(value)]
    elif not isinstance(value, np.ndarray):
        return value.item() if isinstance(value, np.generic) else value
    elif value.dtype.names:
        starts = range(0, len(value), _SAMPLES_AT_ONCE)
        kind, shape, own = "samples", value.shape, [pack_records(value[at : at + _SAMPLES_AT_ONCE]) for at in starts]
    else:
        kind, shape, own = value.dtype.str, value.shape, [squeeze(value.tobytes(), value.itemsize)]
    listed.append([place, kind, shape, list(map(len, own))])
    parts += own
    return None


def unpack_state(packed: bytes | memoryview, samples: np.dtype[np.void] | None = None) -> State:
    """`samples` is the type of any records in it. Raises a ValueError if it is malformed."""
    try:
        end = 8 + int.from_bytes(packed[:8], "little")
        state, listed = json.loads(unsqueeze(bytes(packed[8:end])).tobytes())
        for (*parents, last), kind, shape, sizes in listed:
            holder = functools.reduce(operator.getitem, parents, state)
            holder[last] = _value(kind, shape, [bytes(packed[end : (end := end + size)]) for size in sizes], samples)
        return dict(state)
    except (TypeError, LookupError, RecursionError, ZeroDivisionError) as error:
        raise ValueError(f"a malformed state ({error})") from None


def _value(kind: str, shape: list[int], parts: list[bytes], samples: np.dtype[np.void] | None) -> Any:
    if kind == "bytes":
        return unsqueeze(parts[0]).tobytes()
    if kind == "samples" and samples is not None:
        if shape[0] * samples.itemsize > MAX_UNPACKED_BYTES or len(parts) != -(-shape[0] // _SAMPLES_AT_ONCE):
            raise ValueError("saved samples of another size")
        records, whole = np.empty(shape[0], samples), f"V{samples.itemsize}"
        for start, part in zip(itertools.count(0, _SAMPLES_AT_ONCE), parts):
            records.view(whole)[start : start + _SAMPLES_AT_ONCE] = unpack_records(part, samples).view(whole)
        return records
    if (dtype := np.dtype(kind)).kind not in "biuf":
        raise ValueError(f"a saved array of type {dtype}")
    return unsqueeze(parts[0], dtype.itemsize).view(dtype).reshape(shape)
