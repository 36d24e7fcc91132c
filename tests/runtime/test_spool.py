"""A backlog of many plants, read back from a journal of many stretches."""

from pathlib import Path
from unittest import mock

import numpy as np

from rtpace.config.setup import prepare
from rtpace.host.faults import FaultLog
from rtpace.journal.store import stretches
from rtpace.journal.store.journal import Journal
from rtpace.runtime.spool import read_spool
from rtpace.transport.delivery import Outbox

PLANTS, STEPS, STRETCHES = 40, 100, 20


def test_a_backlog_comes_in_order_in_few_rounds_and_no_stretch_is_unpacked_for_each_plant():
    header = prepare("pendulum", {"run.plants": PLANTS}).header
    steps = np.zeros(PLANTS * STEPS, header.layout.dtype)
    steps["time_ns"] = np.arange(len(steps))
    steps["sequence"], steps["plant"] = np.divmod(steps["time_ns"], PLANTS)
    with Journal.create(Path(), header) as journal:
        for part in np.array_split(steps, STRETCHES):
            journal.add_steps(part)
            journal.close_stretch()
    with Journal(Path()) as journal, mock.patch.object(stretches, "read_closed", wraps=stretches.read_closed) as unpack:
        outbox, sent_ns, rounds = Outbox(header.layout, 1, journal.step_counts()), [], 0
        outbox.meet({})
        while wanted := outbox.wanted():
            rounds += 1
            outbox.refill(wanted, {one: read_spool(journal, FaultLog(), one, at, 64) for one, at in wanted.items()})
            while batch := outbox.next_batch(0):
                sent_ns += header.layout.records(batch)["time_ns"].tolist()
    assert sent_ns == steps["time_ns"].tolist()
    assert rounds <= STRETCHES + 1 and unpack.call_count <= 2 * STRETCHES
