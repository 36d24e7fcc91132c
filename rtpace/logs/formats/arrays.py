"""Arrays by name: from Python, or streamed from a NumPy .npz."""

import contextlib
import math
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from rtpace.core.errors import InputError
from rtpace.logs.tables.block import BLOCK_ROWS, Block, Cells, array_block
from rtpace.logs.tables.columns import Vocabulary

_Column = tuple[tuple[int, ...], Callable[[int, int], Cells]]
"""Its shape, and a function that gives the next rows, from a start to a stop."""


def array_blocks(arrays: Mapping[Any, Any], vocabulary: Vocabulary) -> Iterator[Block]:
    named = {str(name): values for name, values in arrays.items()}
    index: Any = getattr(arrays, "index", None)
    if getattr(getattr(index, "dtype", None), "kind", None) in ("M", "m"):  # a data frame's times
        named[getattr(index, "name", None) or "index"] = index
    return _blocks(named, lambda name: _in_memory(name, named[name]), vocabulary)


def npz_blocks(path: Path, vocabulary: Vocabulary) -> Iterator[Block]:
    try:
        with zipfile.ZipFile(path) as archive, contextlib.ExitStack() as opened:
            members = {member.removesuffix(".npy"): member for member in archive.namelist()}
            yield from _blocks(
                members, lambda name: _streamed(name, opened.enter_context(archive.open(members[name]))), vocabulary
            )
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise InputError(f"it is cut off, or not a .npz ({error})") from None


def _in_memory(name: str, values: Any) -> _Column:
    try:
        array = np.asarray(values)
        array = np.atleast_1d(np.array(array.tolist(), object) if array.dtype == object else array)
    except ValueError:
        raise InputError(f"the rows of {name!r} are not all of one length") from None
    return array.shape, lambda start, stop: array[start:stop]


def _streamed(name: str, file: IO[bytes]) -> _Column:
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, by_column, dtype = read_header(file)
    if dtype.hasobject:
        raise InputError(f"{name!r} holds pickled objects, which are never loaded: save it as numbers")
    if by_column or not shape:  # its rows are not stored one after another
        return _in_memory(name, np.frombuffer(file.read(), dtype).reshape(shape, order="F"))

    def read(start: int, stop: int) -> Cells:
        size = (stop - start, *shape[1:])
        return np.frombuffer(file.read(math.prod(size) * dtype.itemsize), dtype).reshape(size)

    return shape, read


def _blocks(names: Iterable[str], column_of: Callable[[str], _Column], vocabulary: Vocabulary) -> Iterator[Block]:
    columns = {name: column_of(name) for name in names if vocabulary.wants_array(name)}
    counts = {name: shape[0] for name, (shape, _) in columns.items()}
    if len(set(counts.values())) > 1:
        raise InputError(f"its arrays differ in length: {', '.join(f'{name} has {n:,}' for name, n in counts.items())}")
    count = max(counts.values(), default=1)
    for name in names:  # any other plain column may be the time
        with contextlib.suppress(InputError, TypeError, ValueError):
            if name not in columns and (column := column_of(name))[0] == (count,):
                columns[name] = column
    others = tuple(name for name in names if name not in columns)
    for start in range(0, count, BLOCK_ROWS):
        stop = min(start + BLOCK_ROWS, count)
        yield array_block({name: read(start, stop) for name, (_, read) in columns.items()}, start, others)
