"""Snapshots that are too large to adopt between two ticks, against a policy that adopts them directly."""

import asyncio
import dataclasses
import threading

import numpy as np
import pytest

from rtpace.config.setup import prepare
from rtpace.core.snapshot import HeldPolicy, Snapshot
from rtpace.policy.saved import restore_policy, save_policy
from rtpace.transport import wire
from rtpace.transport.replica import Replica
from rtpace.transport.wire import Acknowledgement

PROBES = np.random.default_rng(0).uniform(-3, 3, (50, 2))


@pytest.fixture(scope="module")
def header():
    return prepare("pendulum").header


@pytest.fixture
def epoch(header):
    return header.epoch


def snapshots(epoch, sizes):
    """Each adds so many units, and changes every value. The first is whole."""
    rng, total = np.random.default_rng(1), 0
    for number, size in enumerate(sizes, 1):
        total += size
        ids = rng.permutation(total)[: 2 * size].astype(np.int32)
        points, actions = rng.uniform(-0.5, 0.5, (size, 2)), rng.integers(0, 3, size, np.int32)
        arrays = {"points": points, "actions": actions, "value_ids": ids, "values": rng.uniform(0, 5, len(ids))}
        arrays |= {"active_ids": ids, "active": np.full(len(ids), number, np.int32)}
        yield Snapshot(number, 1, True, {}, total, arrays, epoch if number == 1 else None)


def state(held):
    return held.snapshot, held.settled, held.policy.size, held.policy.values(PROBES).tobytes()


def states_after(epoch, published):
    oracle = HeldPolicy(epoch)
    return [state(oracle)] + [oracle.adopt(snapshot) and state(oracle) for snapshot in published]


def deliver(replica, snapshot):
    for message in wire.encode_snapshot(snapshot):
        replica.on_chunk(wire.unseal(message)[1])


async def until(condition):
    async with asyncio.timeout(120):
        while not condition():
            await asyncio.sleep(0)


def never_asked():
    pytest.fail("asked for a whole snapshot")


async def test_a_tick_only_ever_sees_a_published_state(epoch):
    published = list(snapshots(epoch, [50_000, 3, 20_000, 200, 1, 5000, 1, 1, 30_000, 2]))
    expected, policy, seen = states_after(epoch, published), HeldPolicy(epoch), set()
    replica = Replica(policy, never_asked)
    for batch in (published[:1], published[1:2], published[2:6], published[6:8], published[8:]):
        for snapshot in batch:
            deliver(replica, snapshot)
            await asyncio.sleep(0)
        await until(lambda last=batch[-1].number: seen.add(state(policy)) or policy.snapshot == last)
    assert {expected[0], expected[-1]} <= seen <= set(expected)


async def test_the_loop_goes_on_with_the_old_policy_while_a_large_snapshot_is_applied(epoch, monkeypatch):
    first, second = snapshots(epoch, [100, 10_000])
    expected, policy = states_after(epoch, [first, second]), HeldPolicy(epoch)
    policy.adopt(first)
    applied, proceed, adopt = threading.Event(), threading.Event(), HeldPolicy.adopt
    monkeypatch.setattr(
        HeldPolicy, "adopt", lambda *arguments: (adopt(*arguments), applied.set(), proceed.wait(120))[0]
    )
    deliver(Replica(policy, never_asked), second)
    await until(applied.is_set)
    during = state(policy)
    proceed.set()
    await until(lambda: policy.snapshot == 2)
    assert [during, state(policy)] == expected[1:]


async def test_snapshots_wait_while_the_policy_is_read_aside(header, epoch, tmp_path):
    first, second = snapshots(epoch, [5000, 1])
    expected, policy, proceed = states_after(epoch, [first, second]), HeldPolicy(epoch), threading.Event()
    policy.adopt(first)
    replica = Replica(policy, never_asked)
    reading = asyncio.create_task(replica.read_aside(lambda one: proceed.wait(120) and one.whole()))
    await asyncio.sleep(0)
    deliver(replica, second)
    await asyncio.sleep(0.01)
    proceed.set()
    save_policy(tmp_path, header, await reading)
    await until(lambda: policy.snapshot == 2)
    restore_policy(tmp_path, restored := HeldPolicy(epoch))
    assert [state(restored), state(policy)] == expected[1:]


@pytest.mark.parametrize("size", [2, 10_000])
@pytest.mark.parametrize("fault", ["gap", "invalid"])
async def test_a_snapshot_that_cannot_be_adopted_changes_nothing_and_the_whole_is_asked_for(epoch, size, fault):
    first, second, third = snapshots(epoch, [100, size, size])
    policy, asked = HeldPolicy(epoch), []
    policy.adopt(first)
    before, replica = state(policy), Replica(policy, lambda: asked.append(True))
    poisoned = dataclasses.replace(second, arrays=second.arrays | {"values": second.arrays["values"] * np.nan})
    deliver(replica, third if fault == "gap" else poisoned)
    await until(lambda: asked)
    replica.on_acknowledgement(Acknowledgement({}, 3, True, 0))
    assert state(policy) == before and not replica.settled
