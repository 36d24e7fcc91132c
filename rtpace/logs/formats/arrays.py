"""Arrays by name: from Python, or streamed from a NumPy .npz."""

import contextlib
import math
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from rtpace.core.errors import InputError
from rtpace.logs.tables.block import BLOCK_ROWS, Block, Cells, array_block
from rtpace.logs.tables.columns import Vocabulary

_Column = tuple[int, Callable[[int, int], Cells]]
"""Its count of rows, and a function that gives the next ones, from a start to a stop."""


def array_blocks(arrays: Mapping[Any, Any], vocabulary: Vocabulary) -> Iterator[Block]:
    columns, others, named = {}, [], list(arrays.items())
    if _holds_times(index := getattr(arrays, "index", None)):  # of a data frame
        named.append((getattr(index, "name", None) or "index", index))
    for name, values in named:
        if not vocabulary.wants_array(str(name)):
            others.append(str(name))
            continue
        try:
            array = np.asarray(values)
            columns[str(name)] = _in_memory(np.array(array.tolist(), object) if array.dtype == object else array)
        except ValueError:
            raise InputError(f"the rows of {name!r} are not all of one length") from None
    return _blocks(columns, tuple(others), tuple(str(name) for name, values in named if _holds_times(values)))


def _holds_times(values: Any) -> bool:
    return getattr(getattr(values, "dtype", None), "kind", None) in ("M", "m")


def npz_blocks(path: Path, vocabulary: Vocabulary) -> Iterator[Block]:
    try:
        with zipfile.ZipFile(path) as archive, contextlib.ExitStack() as opened:
            members = {member.removesuffix(".npy"): member for member in archive.namelist()}
            wanted = [name for name in members if vocabulary.wants_array(name)]
            columns = {name: _streamed(name, opened.enter_context(archive.open(members[name]))) for name in wanted}
            yield from _blocks(columns, tuple(name for name in members if name not in columns))
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise InputError(f"it is cut off, or not a .npz ({error})") from None


def _in_memory(array: Cells) -> _Column:
    array = np.atleast_1d(array)
    return len(array), lambda start, stop: array[start:stop]


def _streamed(name: str, file: IO[bytes]) -> _Column:
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, by_column, dtype = read_header(file)
    if dtype.hasobject:
        raise InputError(f"{name!r} holds pickled objects, which are never loaded: save it as numbers")
    if by_column or not shape:  # its rows are not stored one after another
        return _in_memory(np.frombuffer(file.read(), dtype).reshape(shape, order="F"))

    def read(start: int, stop: int) -> Cells:
        size = (stop - start, *shape[1:])
        return np.frombuffer(file.read(math.prod(size) * dtype.itemsize), dtype).reshape(size)

    return shape[0], read


def _blocks(columns: dict[str, _Column], others: tuple[str, ...], dated: tuple[str, ...] = ()) -> Iterator[Block]:
    counts = {name: count for name, (count, _) in columns.items()}
    if len(set(counts.values())) > 1:
        raise InputError(f"its arrays differ in length: {', '.join(f'{name} has {n:,}' for name, n in counts.items())}")
    count = max(counts.values(), default=1)
    for start in range(0, count, BLOCK_ROWS):
        stop = min(start + BLOCK_ROWS, count)
        yield array_block({name: read(start, stop) for name, (_, read) in columns.items()}, start, others, dated)
