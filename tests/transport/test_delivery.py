"""Samples and snapshots over a bad network, while either side is killed. RTPACE_SEEDS=1000 runs more seeds."""

import asyncio
import contextlib
import dataclasses
import os
import random
import tracemalloc
import zlib
from collections import Counter, defaultdict
from unittest import mock

import numpy as np
import pytest
from support.journals import read_run
from support.lossy_network import Network, SimulatedLoop, loop_clock_ns

import rtpace
from rtpace.config.setup import prepare
from rtpace.cython_ext.batches import newest_boots
from rtpace.journal.learner import JournalledLearner
from rtpace.journal.store.journal import Journal
from rtpace.measure.memory import Acquaintance
from rtpace.runtime import learner_service
from rtpace.runtime.plants.simulation import Scoreboard, Simulation, Simulations
from rtpace.transport import delivery, transfer, uplink, wire
from rtpace.transport.byte_queue import ByteQueue
from rtpace.transport.delivery import Inbox, Outbox

SEEDS = int(os.environ.get("RTPACE_SEEDS", "20"))
TICK_S = 0.05


@pytest.fixture(scope="module")
def setup():
    return prepare("pendulum", {"run.plants": 2})


@pytest.fixture
def small_limits(monkeypatch):
    """So that a few hundred steps fill every window, and reach the spool and the download."""
    for module, name, value in (
        (delivery, "BATCH_BYTES", 1000),
        (delivery, "WINDOW_BYTES", 3000),
        (delivery, "RECENT_BYTES", 2000),
        (uplink, "SPOOL_READ_STEPS", 20),
        (uplink, "SPOOL_READ_LEAST_STEPS", 1),
        (wire, "_CHUNK_BYTES", 900),
        (transfer, "WINDOW_CHUNKS", 2),
        (learner_service, "BROADCAST_UNITS", 30),
    ):
        monkeypatch.setattr(module, name, value)


def checksum(policy):
    return zlib.crc32(b"".join(bytes(array) for array in policy.arrays().values()))


class Host:
    """What a controller's folder holds."""

    def __init__(self):
        self.spool = defaultdict(list)
        self.known = Acquaintance()


class World:
    def __init__(self, setup, folder, rng):
        self.setup, self.folder, self.rng = setup, folder, rng
        self.network = Network(rng)
        self.hosts = [Host() for _ in range(rng.choice([1, 1, 2]))]
        self.produced = {}
        self.published, self.adopted = {}, set()
        Journal.create(folder, setup.header).close()

    async def learn(self):
        with Journal(self.folder, writable=True) as journal:
            learner = JournalledLearner(journal, 0, writes_steps=True)
            publish = learner.publish

            def noting_publish(*budget):
                snapshot = publish(*budget)
                self.published[snapshot.number] = checksum(learner.publisher.learner.policy)
                return snapshot

            learner.publish = noting_publish
            learner.resume()
            process = f"{self.rng.getrandbits(64):016x}"
            service = learner_service.LearnerService(learner, self.network, process)
            async with service.link:
                await service.serve()

    async def control(self, host, ticks, until_settled):
        """One boot. As in a killed process, its last steps miss the journal unless it waits to settle."""
        header = self.setup.header

        def read_spool(source, start, count):
            return header.layout.records(bytearray().join(host.spool[source][start : start + count]))

        counts = {source: len(samples) for source, samples in host.spool.items() if samples}
        link = uplink.Uplink(header, self.network, read_spool, counts)
        link.known = dataclasses.replace(host.known)
        held, boot = link.replicas[0].held, link.begin_boot([0, 1], loop_clock_ns() // 10**7)
        board, unwritten = Scoreboard(self.setup), []
        plants = [Simulations([Simulation(one, header, held, board, boot)]) for one in self.setup.stations]
        async with link:
            while ticks or (until_settled and not link.settled):
                for source, sample in unwritten:
                    host.spool[source].append(sample)
                unwritten.clear()
                if held.snapshot:
                    self.adopted.add((held.snapshot, checksum(held.policy)))
                for plant in plants if ticks else ():
                    controller = plant.controllers[0]
                    unwritten.append(((controller.plant, boot), plant.take(1)))
                    self.produced[controller.plant, boot, controller.sequence - 1] = unwritten[-1][1]
                samples = [sample for _, sample in unwritten]
                for batch in samples if self.rng.random() < 0.5 else [b"".join(samples)]:
                    link.submit(batch, loop_clock_ns())
                ticks = max(ticks - 1, 0)
                link.tend(loop_clock_ns())
                assert not link.outdated
                await asyncio.sleep(TICK_S)
        host.known = link.known

    async def live(self):
        async def restart_learner():
            for _ in range(self.rng.randrange(3)):
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self.learn(), self.rng.uniform(0, 2))
                await asyncio.sleep(self.rng.uniform(0, 1))
            await self.learn()

        async with asyncio.timeout(600), asyncio.TaskGroup() as tasks:
            learner = tasks.create_task(restart_learner())
            for _ in range(self.rng.randrange(3)):
                await self.control(self.rng.choice(self.hosts), self.rng.randrange(1, 40), until_settled=False)
            for host in self.hosts:
                await self.control(host, 50 // len(self.hosts), until_settled=True)
            learner.cancel()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(SEEDS))
def test_each_sample_is_learned_once_and_no_torn_snapshot_is_adopted(seed, setup, small_limits, tmp_path):
    world = World(setup, tmp_path, random.Random(seed))
    with asyncio.Runner(loop_factory=SimulatedLoop) as runner:
        runner.run(world.live())

    record = read_run(tmp_path)
    learned = record.steps[record.schedules[0].order][["plant", "boot", "sequence"]].tolist()
    assert set(Counter(learned).values()) == {1}
    produced = setup.header.layout.records(b"".join(world.produced[step] for step in learned))
    assert (record.steps[record.schedules[0].order] == produced).all()
    for host in world.hosts:
        journalled = {(*source, n) for source, samples in host.spool.items() for n in range(len(samples))}
        assert set(learned) >= journalled
        for plant in (0, 1):
            # A step that missed the journal is not waited for, and its message may come after the next boot's.
            own = [step for step in learned if step[0] == plant and step in journalled]
            assert own == sorted(own)
    assert world.adopted <= set(world.published.items())
    assert rtpace.verify(tmp_path).actions == len(learned)


def test_a_message_names_only_each_plants_newest_boot():
    assert newest_boots({(0, 7): 1, (1, 2): 5, (0, 3): 99}) == {(0, 7): 1, (1, 2): 5}


def packed(layout, keys):
    records = np.zeros(len(keys), layout.dtype)
    records[["plant", "boot", "sequence"]] = keys
    return records.tobytes()


def test_a_boot_whose_start_was_deleted_does_not_block_the_next(setup):
    layout = setup.header.layout
    outbox, sample = Outbox(layout, 1, {(0, 0): 100}), packed(layout, [(0, 1, 0)])
    outbox.add(sample)
    outbox.meet({})
    assert outbox.next_batch(0) is None
    outbox.refill(outbox.wanted(), {(0, 0): layout.records(packed(layout, [(0, 0, 99)]))})
    assert (outbox.next_batch(0), outbox.unacknowledged) == (sample, 1)


def test_a_thousand_plants_reach_two_learners_once_and_in_order_over_a_lossy_link(setup):
    layout, rng = setup.header.layout, random.Random(0)
    keys = [(plant, 7, sequence) for sequence in range(20) for plant in range(1024)]
    samples, size = packed(layout, keys), layout.dtype.itemsize
    outbox, inboxes = Outbox(layout, 2), [Inbox(layout, {}) for _ in range(2)]
    learned, includes, start, now_ns = [[], []], [{}, {}], 0, 0
    outbox.meet({})
    while outbox.settled < len(keys):
        outbox.add(samples[start : (start := start + rng.randrange(600) * size)])
        batch = outbox.next_batch(now_ns := now_ns + 100_000_000)
        assert now_ns < 1e12 and not outbox.wanted()
        for learner, inbox in enumerate(inboxes):
            for _ in range(rng.choice([0, 1, 1, 1, 1, 2]) if batch else 0):
                inbox.offer(batch)
            taken = layout.records(inbox.take(500))[["plant", "boot", "sequence"]].tolist()
            learned[learner] += taken
            includes[learner] |= {key[:2]: key[2] for key in taken}
            outbox.acknowledge(learner, inbox.to_acknowledge(includes[learner]), now_ns)
        assert outbox.settled <= min(map(len, learned))
    assert [sorted(own, key=lambda key: key[0]) for own in learned] == [sorted(keys)] * 2
    assert (outbox.unacknowledged, outbox.next_batch(now_ns + 10**9)) == (0, None)


@pytest.mark.parametrize("piece_bytes", [1, 7, 64])
def test_a_byte_queue_holds_what_a_bytearray_does(piece_bytes):
    rng, queue, plain = random.Random(0), ByteQueue(piece_bytes), bytearray()
    for _ in range(2000):
        queue.add(content := rng.randbytes(rng.choice([0, 1, piece_bytes, rng.randrange(200)])))
        plain += content
        queue.drop(count := rng.choice([0, len(plain), rng.randint(0, len(plain))]))
        del plain[:count]
        place = rng.randint(0, len(plain))
        assert (len(queue), queue.piece_at(place)) == (len(plain), plain[place : place + piece_bytes])


def test_a_backlog_is_never_copied_whole(setup):
    layout = setup.header.layout
    outbox, samples = Outbox(layout, 1), packed(layout, [(0, 0, sequence) for sequence in range(100_000)])
    outbox.meet({})
    batches, most_bytes = [samples[at : at + 64_000] for at in range(0, len(samples), 64_000)], 0
    tracemalloc.start()
    for number, batch in enumerate(batches):
        before_bytes = tracemalloc.get_traced_memory()[0]
        tracemalloc.reset_peak()
        outbox.add(batch)
        outbox.next_batch(0)
        outbox.acknowledge(0, {(0, 0): 100 * number}, 0)
        most_bytes = max(most_bytes, tracemalloc.get_traced_memory()[1] - before_bytes)
    tracemalloc.stop()
    assert outbox.unacknowledged > 70_000 and most_bytes < 10 * delivery.BATCH_BYTES


def test_a_backlog_goes_out_with_no_further_tick(setup):
    async def sent_samples():
        network, layout = Network(random.Random(0)), setup.header.layout
        link, sent = uplink.Uplink(setup.header, network, None), []
        link.link = mock.Mock(connected=True, is_behind=False, send=lambda _, message: sent.append(message))
        link.is_served = lambda now_ns: True
        link.outbox.meet({})
        link.submit(packed(layout, [(0, 0, sequence) for sequence in range(5000)]), loop_clock_ns())
        await asyncio.sleep(0.001)
        return layout.records(b"".join(wire.unseal(message)[1] for message in sent))["sequence"].tolist()

    with asyncio.Runner(loop_factory=SimulatedLoop) as runner:
        assert runner.run(sent_samples()) == list(range(5000))
