"""An earlier run as a log. Only what the plant did is taken, so its features and bounds make no difference."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rtpace.core.arrays import Floats
from rtpace.core.errors import InputError
from rtpace.core.record import Header
from rtpace.io.journal import read_run
from rtpace.io.readers.block import BLOCK_ROWS, Block, array_block
from rtpace.run.export import sample_arrays
from rtpace.run.setup import Setup, prepare_again


def run_blocks(run: Path, setup: Setup) -> Iterator[Block]:
    """All its samples in the order that they were learned from, its own prior included."""
    record, ours = read_run(run), setup.header.spec
    theirs = record.header.spec
    if not set(ours.observations) <= set(theirs.observations) or ours.states != theirs.states:
        raise InputError(f"it has other observations than this plant: {', '.join(theirs.observations)}")
    if not set(theirs.actions) <= set(ours.actions):
        raise InputError(f"it has other actions than this plant: {', '.join(theirs.actions[:12])}")
    observations = [theirs.observations.index(name) for name in ours.observations]
    actions = np.array([ours.actions.index(name) for name in theirs.actions])
    contexts = _unrecorded_context(record.header) if setup.header.layout.contexts else None
    order = record.full_order()
    for start in range(0, len(order), BLOCK_ROWS):
        arrays = sample_arrays(record.header, record.steps[order[start : start + BLOCK_ROWS]])
        arrays["action"] = actions[arrays["action"]]
        for prefix in ("", "next_"):
            arrays[f"{prefix}obs"] = arrays[f"{prefix}obs"][:, observations]
            if (masks := arrays.get(f"{prefix}mask")) is not None:
                arrays[f"{prefix}mask"] = np.zeros((len(masks), len(ours.actions)), np.uint8)
                arrays[f"{prefix}mask"][:, actions] = masks
        if "context" not in arrays and contexts is not None:
            arrays["context"] = np.tile(contexts, (len(arrays["action"]), 1))
        yield array_block(arrays, start)


def _unrecorded_context(header: Header) -> Floats | None:
    """A run whose plants are all alike records no context, so it takes the plant to tell."""
    with contextlib.suppress(InputError):
        return prepare_again(header).stations[0].reader.context
    return None
