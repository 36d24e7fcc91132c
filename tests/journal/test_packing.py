import numpy as np
import pytest

from rtpace.core.samples import Layout
from rtpace.cython_ext.dynamics import Differences, transposed
from rtpace.journal.store.block import StoredBlock
from rtpace.journal.store.frames import Batch
from rtpace.journal.store.packing import pack_records, unpack_records, unsqueeze


def test_bytes_are_transposed_whatever_the_shape():
    rng, sizes = np.random.default_rng(0), (0, 1, 2, 7, 8, 9, 64, 75, 136)
    for shape in ((rows, columns) for rows in sizes for columns in sizes):
        source = rng.integers(256, size=shape, dtype=np.uint8)
        np.testing.assert_array_equal(transposed(source), source.T, strict=True)


@pytest.mark.parametrize("count", [0, 1, 2, 100])
def test_records_are_stored_as_the_format_says(count):
    layout = Layout(3, contexts=1, features=2, mask_bytes=1)
    noise = np.random.default_rng(count).bytes(count * layout.dtype.itemsize)
    steps, expected = layout.records(noise), np.zeros(count, layout.dtype)
    for name in layout.dtype.names:
        expected[name] = steps[name]
    unpadded = expected.view(np.uint8).tobytes()
    expected["settled"] -= steps["snapshot"]
    expected["time_ns"] -= steps["lateness_ns"]
    for name in ("sequence", "episode", "step", "snapshot", "time_ns"):
        expected[name][1:] = np.diff(expected[name])
    for name in ("obs", "features"):
        expected[name].view(np.uint64)[1:] ^= steps[f"next_{name}"].view(np.uint64)[:-1]

    packed = pack_records(steps)
    assert unsqueeze(packed, layout.dtype.itemsize).tobytes() == expected.view(np.uint8).tobytes()
    assert unpack_records(packed, layout.dtype).view(np.uint8).tobytes() == unpadded


def test_differences_stay_inside_a_row():
    for places in (([(0, 2)], [], []), ([], [-1], []), ([], [], [(2, 0)])):
        with pytest.raises(ValueError, match="outside"):
            Differences(np.ones(2, np.uint64), *places)
    with pytest.raises(ValueError, match="width"):
        Differences(np.ones(2, np.uint64), [], [1], []).undo(np.zeros((3, 1), np.uint64))


def test_a_block_finds_steps_among_other_plants_and_beyond_holes():
    layout, rng = Layout(1), np.random.default_rng(0)
    keys = np.zeros(600, layout.dtype)
    keys["sequence"], sources = np.divmod(np.arange(len(keys)), 6)
    keys["plant"], keys["boot"] = sources // 2 - 1, sources % 2
    is_stored = (rng.random(len(keys)) < 0.9) & (sources != 3) & (keys["sequence"] % 95 > 4)
    stored = keys.compress(is_stored)
    block = StoredBlock([Batch(steps=part.tobytes()) for part in np.array_split(stored, 3)], layout)

    rows, are_there = block.find(keys)
    np.testing.assert_array_equal(are_there, is_stored)
    np.testing.assert_array_equal(block.steps[rows[are_there]], stored)
    expected = keys[is_stored & (sources == 4) & (keys["sequence"] >= 20)][:30]
    np.testing.assert_array_equal(block.source_steps((1, 0), 20, 30), expected)
    assert not len(block.source_steps((0, 1), 0, 30))
