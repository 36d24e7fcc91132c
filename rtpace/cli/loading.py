"""A command imports what it needs when it starts, so `--help` and each other command go without."""

import contextlib
import gc
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def loading() -> Iterator[None]:
    """Goes around those imports. What they make lasts to the end, so the garbage collector is kept away from it.

    Otherwise it would go through all of that again and again, and several times more at the exit.
    """
    if "numpy" in sys.modules:  # a program has called `main`, and its own objects must still be collected
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
