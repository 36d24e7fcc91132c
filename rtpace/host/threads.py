"""Spreading work that releases the GIL over the processors."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def usable_processors() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def mapped(work: Callable[[_Item], _Result], items: Sequence[_Item], threads: int) -> Iterator[Iterator[_Result]]:
    """The results, in order. One thread is the caller's own. Leaving drops what has not begun, and awaits the rest."""
    if min(threads, len(items)) <= 1:
        yield map(work, items)
        return
    pool = ThreadPoolExecutor(threads)
    try:
        yield pool.map(work, items)
    finally:
        pool.shutdown(cancel_futures=True)
