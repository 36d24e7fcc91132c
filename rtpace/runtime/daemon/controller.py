"""`rtpace controller`: once it has claimed its plants, it goes on whether or not the learner is there."""

import asyncio
import dataclasses
import time
from collections.abc import Collection
from pathlib import Path

from rtpace.config.safety import check_may_command
from rtpace.config.setup import Setup
from rtpace.core.controller import Station
from rtpace.core.errors import InputError, PassingError
from rtpace.core.samples import Source
from rtpace.core.snapshot import HeldPolicy
from rtpace.host.faults import log
from rtpace.host.stopping import Shutdown
from rtpace.journal.resuming import resumed_journal
from rtpace.journal.store.journal import Journal
from rtpace.journal.store.quota import IsDoneWith
from rtpace.journal.streaming.span import DAEMON_BOOTS_FROM_S
from rtpace.measure.phases import Settling
from rtpace.policy.saved import remove_policy, restore_policy, save_policy
from rtpace.runtime.control_loop import ControlLoop
from rtpace.runtime.daemon.service import as_service, daemon_folder, log_expected_growth
from rtpace.runtime.lifecycle import PolicyEvent, Stage, Standing
from rtpace.runtime.plants.step_source import StepSource
from rtpace.transport.address import Endpoint, endpoint_of
from rtpace.transport.tempo import Tempo

LAST_SAMPLES_NS = 5 * 10**9
"""How long a controller that is told to end goes on delivering its spool."""
KEEP_EVERY_NS = 100_000_000
SAVED_BYTES_PER_STEP = 256
LEAST_SAVED_BYTES_PER_S = 25
SAVED_AT_ONCE_BYTES = 2**16
"""To spare an SD card, the policy is saved only as often as these allow, apart from a new phase and a shutdown."""
_FILE_COSTS_BYTES = 2**15  # its description, and what the file system writes to replace it
_LOST = "the learned policy is lost: none acts until a learner exploits, or `rtpace start` explores"


class _Controller(ControlLoop):
    def __init__(
        self,
        setup: Setup,
        stations: list[Station],
        journal: Journal,
        endpoint: Endpoint,
        shutdown: Shutdown,
        metrics: str | None,
    ) -> None:
        super().__init__(setup, stations, journal, endpoint, shutdown)
        self.uplink.known = dataclasses.replace(self.memory.learner)
        self._metrics = metrics
        self._finished = False
        self._delivered: dict[Source, int] = {}
        self.standing = Standing.LOST if self.memory.exploiting else Standing.AWAITED
        self._keep_at_ns = self._save_at_ns = 0
        allowed_per_s = max(SAVED_BYTES_PER_STEP * sum(one.rate_hz for one in stations), LEAST_SAVED_BYTES_PER_S)
        self._ns_per_byte, self._paid_at_ns = round(1e9 / allowed_per_s), -(2**62)
        self._saving: asyncio.Task[None] | None = None
        self._folder = journal.path.parent
        self._saved_snapshot = self._load_policy()
        self._saved_exploits = self.uplink.replicas[0].held.epoch.exploits

    async def serve(self) -> None:
        presence = self.announce()
        async with self.uplink, as_service(presence, self._metrics, self._folder):
            await self.watch(Stage.STARTING, lambda _: self.shutdown.requested or presence.holding)
            while not (self.shutdown.requested or self._finished):
                if self.uplink.outdated:
                    await self._start_over()
                else:
                    self._judge_policy()
                    if self.standing is Standing.LOST:
                        log.warning(_LOST)
                    # With the clock in it, a replacement's boot is new even if no learner is there to say so.
                    seconds = int(time.time()) - DAEMON_BOOTS_FROM_S
                    self.recording = not self.writer.quota.is_overflowing
                    if not await self.control(self._is_over, seconds if seconds < 2**30 else 0):
                        break
            await self._finish()

    def _is_over(self, source: StepSource, now_ns: int) -> bool:
        """A boot has no gap, so when there is room to record again, a new one begins."""
        self._judge_policy()
        is_full = self.writer.quota.is_overflowing
        self.recording &= not is_full
        self.faults.track("the spool is full", is_full, "control goes on, but steps are not recorded or learned from")
        spooling = "the policy is kept, and steps are spooled"
        holding = "the fallback or the safe action holds until one is heard"
        meanwhile = spooling if self.standing is Standing.IN_FORCE else holding
        self.faults.track("no learner", not self.uplink.is_heard(now_ns), meanwhile)
        try:
            self._finished = source.poll(now_ns)
        except InputError as error:  # such as one garbled reading, which must not stop a rig for good
            raise PassingError(str(error)) from error
        return self._finished or self.uplink.outdated or not (self.recording or is_full)

    def _judge_policy(self) -> None:
        """A learner that knows nothing yet has the same empty policy as a controller that has never heard one."""
        replica = self.uplink.replicas[0]
        if exploits := replica.held.epoch.exploits:
            self.on_policy_event(PolicyEvent.EXPLOITS)
        if replica.held.snapshot > 0 or replica.settled:
            self.on_policy_event(PolicyEvent.HEARD)
        self.memory.exploiting = exploits or self.standing is Standing.LOST

    async def _start_over(self) -> None:
        log.warning("the learner has lost what this policy came from: dropping it, and sending all steps again")
        if self._saving:
            await self._saving
        remove_policy(self._folder)
        self._saved_snapshot = self._keep_at_ns = 0
        self.uplink.start_over()
        self.on_policy_event(PolicyEvent.DROPPED_LEARNED if self.memory.exploiting else PolicyEvent.DROPPED)
        self.counts.start_over()
        self.settling = Settling(self.setup.header)
        until_ns = self.clock_ns() + LAST_SAMPLES_NS
        await self.watch(
            Stage.STARTING, lambda now: self.shutdown.requested or self.uplink.is_heard(now) or now > until_ns
        )

    async def _finish(self) -> None:
        """At the end of a budget it delivers all that a learner will take."""
        uplink, until_ns = self.uplink, self.clock_ns() + LAST_SAMPLES_NS

        def is_done(now_ns: int) -> bool:
            is_late = self.shutdown.requested and now_ns > until_ns
            return is_late or not uplink.outbox.unacknowledged or not uplink.is_served(now_ns)

        await self.watch(Stage.FINISHING, is_done)
        self._keep()
        if self._saving:
            await self._saving
        if uplink.replicas[0].held.snapshot != self._saved_snapshot:
            await self._save_policy()
        spooled = self.counts.spooled_steps(uplink.outbox)
        log.info("ended after %s steps, with %s in the spool", f"{self.scoreboard.steps:,}", f"{spooled:,}")

    def tend(self, now_ns: int) -> None:
        if now_ns < self._keep_at_ns:
            return
        self._keep_at_ns = now_ns + KEEP_EVERY_NS
        self._keep()
        if self._saving and self._saving.done():
            self._saving.result()
            self._saving = None
        held = self.uplink.replicas[0].held
        # A new phase is saved at once, or a restart could take a rig that exploits back to exploring.
        is_due = now_ns >= self._save_at_ns or held.epoch.exploits != self._saved_exploits
        if is_due and held.snapshot != self._saved_snapshot and self._saving is None:
            self._saving = asyncio.create_task(self._save_policy())

    def _keep(self) -> None:
        self.memory.learner = dataclasses.replace(self.uplink.known)
        self._delivered = self.uplink.outbox.acknowledged

    def done_with(self, journal: Journal) -> IsDoneWith:
        delivered = self._delivered
        return lambda tally: all(totals.steps <= delivered.get(source, 0) for source, totals in tally.sources.items())

    async def _save_policy(self) -> None:
        snapshot = await self.uplink.replicas[0].read_aside(HeldPolicy.whole)
        now_ns, size = self.clock_ns(), sum(array.nbytes for array in snapshot.arrays.values()) + _FILE_COSTS_BYTES
        self._paid_at_ns = max(self._paid_at_ns, now_ns - SAVED_AT_ONCE_BYTES * self._ns_per_byte)
        self._paid_at_ns += size * self._ns_per_byte
        self._save_at_ns = max(now_ns + round(self.endpoint.timeouts.save_policy_every_s * 1e9), self._paid_at_ns)
        self._saved_snapshot = snapshot.number
        self._saved_exploits = bool(snapshot.epoch and snapshot.epoch.exploits)
        try:
            await asyncio.to_thread(save_policy, self._folder, self.setup.header, snapshot)
        except InputError as error:
            self.faults.note("cannot save the policy", str(error))

    def _load_policy(self) -> int:
        held = self.uplink.replicas[0].held
        try:
            if not self.uplink.known.lineage:  # a file is left over from another journal
                remove_policy(self._folder)
            restore_policy(self._folder, held)
        except (OSError, InputError) as error:
            self.faults.note("cannot read the last policy", str(error))
        if held.snapshot:
            units = "" if held.policy.outlook else f", of {held.policy.size:,} units"
            log.info("resumed with snapshot %s%s", f"{held.snapshot:,}", units)
        return held.snapshot


def run_controller(setup: Setup, out: Path | None, only: Collection[int] = (), metrics: str | None = None) -> None:
    """`only` picks some of the configuration's plants by index."""
    if any(not 0 <= plant < len(setup.stations) for plant in only):
        raise InputError(f"--only {max(only)} names no plant: there are {len(setup.stations)}, from 0 (see --plants)")
    if only and len(only) < len(setup.stations) and setup.config.mqtt.home_assistant:
        raise InputError("mqtt.home_assistant needs one controller for all plants: leave out --only")
    check_may_command(setup.config)
    stations = [station for station in setup.stations if not only or station.index in only]
    folder = daemon_folder(setup, out, f"controller-{min(only)}" if only else "controller")
    endpoint = dataclasses.replace(endpoint_of(setup), tempo=Tempo.of(setup.config))
    with Shutdown() as shutdown, resumed_journal(setup, folder, "controller") as journal:
        log_expected_growth(setup, stations, folder)
        _Controller(setup, stations, journal, endpoint, shutdown, metrics).run()
        journal.set_fact("outcome", {"status": "stopped", "error": None})
