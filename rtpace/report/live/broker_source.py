"""Follows a deployment by listening on its broker. It publishes nothing, so it asks nothing of any other process."""

import contextlib
import math
import time
from collections import deque
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rtpace.config.setup import Setup
from rtpace.config.terms import differences, digest, terms_of
from rtpace.core.arrays import Ints, Records
from rtpace.core.errors import InputError
from rtpace.core.samples import PRIOR_PLANT, Source
from rtpace.core.snapshot import UNPUBLISHED, Snapshot
from rtpace.learners.stored import array_parts
from rtpace.measure.delay import DelayCounter
from rtpace.measure.goal.responses import learned_responses
from rtpace.measure.totals.marked import Marked
from rtpace.report.live.live_run import LiveRun
from rtpace.report.live.present import Notice, Opening, notice_of, notices_of
from rtpace.report.page.episodes import joined
from rtpace.report.page.view import RunView, Trace
from rtpace.runtime.operator.alarms import Trouble
from rtpace.runtime.operator.roster import Roster
from rtpace.runtime.operator.status import OUTLOOK_FIGURES, Status, decode
from rtpace.transport import wire
from rtpace.transport.address import endpoint_of
from rtpace.transport.tempo import LATE_BEAT_S, SLOWEST_BEAT_S
from rtpace.transport.topics import ANY, Topics
from rtpace.transport.wire import Acknowledgement

MAX_WAITING_BYTES = 64 * 2**20
MAX_UNACKNOWLEDGED_STEPS = 2**18
SILENT_AFTER_S = SLOWEST_BEAT_S + LATE_BEAT_S
_BYTES_BESIDE_PAYLOAD = 300


class _Heard(NamedTuple):
    """What is kept of a snapshot."""

    number: int
    includes: dict[Source, int]
    new_units: int
    units: int


def _is_status(topic: str) -> bool:
    return topic.split("/")[-2] == "status"


class BrokerSource:
    """Enter its `link`, which only queues what it hears, and call `keep_up` often."""

    def __init__(self, setup: Setup) -> None:
        if setup.config.run.virtual or setup.header.learners > 1:
            raise InputError("a broker shows real time and one learner: for any other run, watch its folder")
        self._setup, self._terms = setup, terms_of(setup.header)
        endpoint = endpoint_of(setup)
        self._topics = endpoint.topics
        self._messages: deque[tuple[float, str, bytes]] = deque()
        self._queued_bytes = self._taken_bytes = 0  # each has one writer, so the two threads need no lock
        self._roster, self._listening_s = Roster(), time.monotonic()
        self._heard_s = self._stranger_s = -np.inf
        self._lineage: int | None = None
        self._start()
        subscriptions = []
        for topics in (self._topics, Topics(f"{self._topics.prefix}/run/{ANY}")):  # daemons, and `rtpace run`
            subscriptions += [topics.status(ANY), topics.samples(ANY), topics.from_learner(0, ANY)]
        self.link = endpoint.link(subscriptions, self._queue)

    def _start(self) -> None:
        header = self._setup.header
        self._live = LiveRun(
            RunView(self._topics.prefix, header, header.epoch, "broker", "", Trace(header)), self._setup
        )
        self._live.view.responses = learned_responses(header.epoch.recipe, b"")
        self._delays, self._stored = DelayCounter(), b""
        self._process: str | None = None
        self._assembler = wire.Assembler()
        self._batches: list[Records] = []
        self._newest: dict[int, tuple[int, int]] = {}
        self._acknowledged: dict[Source, int] = {}
        self._snapshots: deque[_Heard] = deque(maxlen=MAX_UNACKNOWLEDGED_STEPS)
        self._units_so_far = 0

    def _queue(self, topic: str, payload: bytes, retained: bool) -> None:
        if not retained and _is_status(topic):
            with contextlib.suppress(wire.BadMessageError):
                self._roster.hear(decode(Status, payload))
        if not retained and self._queued_bytes - self._taken_bytes < MAX_WAITING_BYTES:
            self._queued_bytes += len(payload) + _BYTES_BESIDE_PAYLOAD
            self._messages.append((time.monotonic(), topic, payload))

    def keep_up(self) -> None:
        for _ in range(len(self._messages)):
            heard_s, topic, payload = self._messages.popleft()
            self._taken_bytes += len(payload) + _BYTES_BESIDE_PAYLOAD
            try:
                self._read(heard_s, topic, payload)
            except wire.BadMessageError:  # the daemons count these
                continue
        if self._batches:
            self._add_acknowledged()
        else:
            self._snapshots.clear()
            self._units_so_far = self._live.view.units

    def _read(self, heard_s: float, topic: str, payload: bytes) -> None:
        process = topic.rpartition("/")[2]
        if _is_status(topic):
            self._on_status(decode(Status, payload))
            return
        kind, body = wire.unseal(payload)
        if kind == wire.Kind.ACKNOWLEDGEMENT:
            self._on_acknowledgement(heard_s, process, wire.decode_acknowledgement(body))
        elif kind == wire.Kind.SAMPLES and process == self._process:
            self._on_samples(wire.SampleDecoder(self._setup.header).decode(body))
        elif kind == wire.Kind.CHUNK and process == self._process and (parcel := self._assembler.add(body)):
            self._on_snapshot(parcel.open())

    def _on_status(self, status: Status) -> None:
        if status.epoch and status.holding and status.terms == self._terms:
            view = self._live.view
            view.explored = status.epoch
            view.units, view.refused_units = (int(status.figures.get(name, 0)) for name in ("units", "refused_units"))
            self._units_so_far = self._units_so_far or view.units

    def _on_acknowledgement(self, heard_s: float, process: str, message: Acknowledgement) -> None:
        """It stays with one learner for as long as that is heard. One with another journal starts the charts anew."""
        if message.terms != digest(self._terms):
            self._stranger_s = heard_s
        elif process == self._process or heard_s - self._heard_s > SILENT_AFTER_S:
            if self._lineage not in (None, message.lineage):
                self._start()
            self._process, self._lineage, self._heard_s = process, message.lineage, heard_s
            self._acknowledged = message.includes

    def _on_samples(self, records: Records) -> None:
        """Samples are sent again until they are acknowledged."""
        fresh = []
        keys = zip(*(records[name].tolist() for name in ("plant", "boot", "sequence")), strict=True)
        for row, (plant, boot, sequence) in enumerate(keys):
            if plant != PRIOR_PLANT and (boot, sequence) > self._newest.get(plant, (-1, -1)):
                self._newest[plant] = boot, sequence
                fresh.append(row)
        if fresh:
            self._batches.append(records[fresh])

    def _on_snapshot(self, snapshot: Snapshot) -> None:
        view = self._live.view
        if snapshot.epoch is None:
            new_units = snapshot.size - view.units if view.units and view.has_units else 0  # it may have come late
            self._snapshots.append(_Heard(snapshot.number, snapshot.includes, new_units, snapshot.size))
        elif not snapshot.epoch.exploits:
            view.explored = snapshot.epoch
        view.units = snapshot.size
        is_stored = not (snapshot.epoch or view.explored).recipe.is_bit_exact
        if snapshot.epoch or (is_stored and snapshot.arrays):
            stored = b"".join(array_parts(snapshot.arrays)) if is_stored else b""
            line = UNPUBLISHED._replace(number=snapshot.number, epoch=snapshot.epoch, stored=stored)
            with contextlib.suppress(InputError):  # it is of a recipe that was not heard of
                view.trace.totals.settling.add_snapshots([line])
                if stored != self._stored:
                    self._stored, view.responses = stored, learned_responses(view.explored.recipe, stored)
                view.outlook = view.trace.totals.settling.figures()

    def _add_acknowledged(self) -> None:
        """The wire does not say which samples were updating.

        Each snapshot had at least one, and one for each new unit. Taking its newest samples gives the least delay.
        """
        steps = joined(*self._batches)
        keys = zip(*(steps[name].tolist() for name in ("plant", "boot", "sequence")), strict=True)
        rows = {key: row for row, key in enumerate(keys)}

        def included(includes: dict[Source, int]) -> int:
            return 1 + max((rows.get((*source, last), -1) for source, last in includes.items()), default=-1)

        count = max(included(self._acknowledged), len(steps) - MAX_UNACKNOWLEDGED_STEPS)
        needs, units = np.zeros(count, np.int64), np.full(count, self._units_so_far)
        start = 0
        while self._snapshots and (end := included(self._snapshots[0].includes)) <= count:
            heard = self._snapshots.popleft()
            self._units_so_far = heard.units
            if end > start:
                needs[max(start, end - max(heard.new_units, 1)) : end] = heard.number
                units[end - 1 :], start = heard.units, end
        self._batches = [steps[count:]] if count < len(steps) else []
        if count:
            self._add(steps[:count], needs, units)

    def _add(self, steps: Records, needs: Ints, units: Ints) -> None:
        view, every = self._live.view, np.ones(len(steps), bool)
        delays, closed, rows = self._delays.add(steps, every, needs)
        marked = Marked.bare(steps, view.trace.end)
        view.trace.add(
            marked := replace(marked, units=units, is_known=every, delays=delays, closed=[(closed, steps[rows])])
        )
        self._live.score(marked)
        view.outlook = view.outlook and view.trace.totals.settling.figures()

    def view(self) -> RunView:
        self.keep_up()
        view, heard = self._live.view, self._roster.heard()
        if self._live.slow.due and view.trace.steps:
            with self._live.slow.working():
                self._live.refine(self._stored)
            if view.explored.recipe.automatic and not view.explored.samples:  # the learner's metric is not known yet
                view.policy_map = None
        view.notes = ["The charts begin when this watcher joined the broker.", *self._live.notes]
        for figures in (status.figures for status, _ in heard if status.epoch and status.terms == self._terms):
            if "exploring" in figures:  # a learner's own, which counts from before this watcher came
                told = {name: figures.get(name) for name in OUTLOOK_FIGURES}
                told["settled_at_step"] = None if told["exploring"] else round(told["settled_at_step"] or 0)
                view.outlook = {"measured_return": None, "measured_episodes": 0, **(view.outlook or {}), **told}
        hits = (one.get("limits_hit", 0) for status, _ in heard for one in status.plants.values())
        view.limits_hit = round(sum(hit for hit in hits if isinstance(hit, float) and math.isfinite(hit)))
        view.failure = next((status.error for status, _ in heard if status.outcome == "failed"), "")
        return view

    def present(self) -> Opening:
        """It needs nothing of `view`, and does not wait for it."""
        heard, now_s = self._roster.heard(), time.monotonic()
        if heard or self.link.problem:
            notices = notices_of(heard, self.link.problem)
        else:
            question = f"May this user read {self._topics.prefix}/# at {self.link.broker.public_url}?"
            notices = [notice_of(Trouble.NO_CONTROLLER, f"nothing is heard. {question}")]
        is_starting = not self.link.problem and not any(one.holding and one.claims for one, _ in heard)
        if is_starting and now_s - self._listening_s < SILENT_AFTER_S:
            notices = [Notice("plain", "Listening")]
        if now_s - self._stranger_s < SILENT_AFTER_S <= now_s - self._heard_s:
            difference = next(filter(None, (differences(self._terms, status.terms) for status, _ in heard)), None)
            text = f"Give `rtpace watch` the learner's file and options. It differs in {difference or 'a setting'}."
            notices.append(Notice("alarm", "Another configuration", text))
        return Opening(self._setup.header.spec.name, notices, heard)
