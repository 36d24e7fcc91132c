"""Parquet, a batch of rows at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rtpace.core.errors import InputError
from rtpace.logs.tables.block import BLOCK_ROWS, Block, Cells, array_block
from rtpace.logs.tables.columns import Vocabulary


def parquet_blocks(path: Path, vocabulary: Vocabulary) -> Iterator[Block]:
    import pyarrow
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            # Any plain column may be the time.
            is_plain = {
                one.name: pyarrow.types.is_primitive(one.type) or "string" in str(one.type)[:12]
                for one in file.schema_arrow
            }
            wanted = [name for name in is_plain if is_plain[name] or vocabulary.wants_array(name)]
            others, start = tuple(name for name in is_plain if name not in wanted), 0
            for batch in file.iter_batches(BLOCK_ROWS, columns=wanted, use_threads=False):
                if batch.num_rows:
                    yield array_block({name: _cells(name, batch[name]) for name in wanted}, start, others)
                start += batch.num_rows
    except (pyarrow.ArrowException, KeyError) as error:
        raise InputError(f"it is cut off, or not Parquet ({error})") from None


def _cells(name: str, column: Any) -> Cells:
    if not hasattr(column, "value_lengths"):
        return np.asarray(column.to_numpy(zero_copy_only=False))
    if column.null_count or len(column.value_lengths().unique()) > 1:
        raise InputError(f"the lists in column {name!r} are not all of one length")
    return _cells(name, column.flatten()).reshape(len(column), -1)
