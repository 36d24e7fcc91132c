"""The policy that a controller keeps in its folder."""

from pathlib import Path

import numpy as np
import pytest
from support.commands import refusal
from support.journals import read_run

import rtpace
from rtpace.core.snapshot import HeldPolicy
from rtpace.learners.publisher import built_on
from rtpace.policy.saved import remove_policy, restore_policy, save_policy

HERE, SAVED = Path(), Path("last-snapshot.npz")


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    settings = {"run": {"virtual": True, "update_every": 100, "steps": 500}, "tce.enabled": False}
    return read_run(rtpace.run_plant("pendulum", out=tmp_path_factory.mktemp("run"), settings=settings).folder)


@pytest.fixture(scope="module")
def explorer(record):
    publisher = built_on(record.header.task, record.header.epoch, record.steps)
    publisher.publish()
    return publisher


def restored(record):
    restore_policy(HERE, held := HeldPolicy(record.header.epoch))
    return held


def test_one_that_still_explores_is_restored_but_is_no_frozen_policy(record, explorer):
    save_policy(HERE, record.header, explorer.whole_snapshot())
    states = record.steps["next_obs"]
    np.testing.assert_array_equal(restored(record).policy.values(states), explorer.learner.policy.values(states))
    with pytest.raises(rtpace.InputError, match="still exploring"):
        rtpace.load_policy(SAVED)
    for command in (("serve", SAVED), ("freeze", SAVED, "out.c"), ("evaluate", SAVED, "--plant", "pendulum")):
        assert "still exploring" in refusal(*command)


@pytest.mark.parametrize("tear", [lambda data: data[:-40], lambda data: bytes(len(data))], ids=["cut", "zeros"])
def test_a_torn_one_is_refused_and_then_replaced(record, explorer, tear):
    save_policy(HERE, record.header, explorer.whole_snapshot())
    SAVED.write_bytes(tear(SAVED.read_bytes()))
    with pytest.raises(rtpace.InputError, match="damaged"):
        restored(record)
    save_policy(HERE, record.header, explorer.whole_snapshot())
    assert restored(record).policy.size == explorer.units


@pytest.mark.parametrize(("content", "is_kept"), [(b"my own notes", True), (b"\x08\0\0\0rp\x01\x02", False)])
def test_only_rtpaces_own_file_of_format_1_is_removed(record, explorer, content, is_kept):
    earlier = Path("last-snapshot.bin")
    earlier.write_bytes(content)
    save_policy(HERE, record.header, explorer.whole_snapshot())
    assert earlier.exists() == is_kept
    earlier.write_bytes(content)
    remove_policy(HERE)
    assert earlier.exists() == is_kept and restored(record).snapshot == 0
