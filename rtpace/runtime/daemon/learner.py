"""`rtpace learner`: learns from whichever controllers are there, and resumes from its journal."""

import asyncio
import dataclasses
import secrets
from pathlib import Path

from rtpace.config.setup import Setup
from rtpace.core.arrays import Records
from rtpace.core.errors import RtpaceError
from rtpace.core.samples import PRIOR_PLANT
from rtpace.core.snapshot import ORDERED_PHASES, Phase, Publication
from rtpace.host.faults import log
from rtpace.host.stopping import Shutdown
from rtpace.journal.checkpoints import TOTALS, covered_by_saves
from rtpace.journal.learner import JournalledLearner
from rtpace.journal.resuming import FoundDamageError, resumed_journal
from rtpace.journal.scoring import Scorer
from rtpace.journal.store.journal import Journal
from rtpace.journal.store.quota import Quota
from rtpace.journal.store.saves import Saves
from rtpace.journal.store.step_writer import TEND_EVERY_S
from rtpace.journal.streaming.totals import settling_of
from rtpace.logs.prior import awaits_prior, load_prior
from rtpace.measure.phases import Settling, settles
from rtpace.runtime.daemon.service import as_service, daemon_folder, log_expected_growth
from rtpace.runtime.daemon.told_counts import ToldCounts
from rtpace.runtime.growth import Growth
from rtpace.runtime.learner_service import LearnerService
from rtpace.runtime.lifecycle import Stage
from rtpace.runtime.operator.presence import Presence
from rtpace.runtime.operator.status import OrderMessage, OwnStatus, Status, policy_figures
from rtpace.runtime.scheduling import in_background
from rtpace.transport.address import Endpoint, endpoint_of
from rtpace.transport.tempo import Tempo

MAX_SUMMARISED_STEPS = 1_000_000
"""Beyond the saved totals. More would hold up the shutdown, and `rtpace score` writes the summary."""
CLAIM_POLL_S = 0.05


class _InterruptedError(RtpaceError):
    pass


class _Learner:
    def __init__(self, setup: Setup, journal: Journal, endpoint: Endpoint, shutdown: Shutdown) -> None:
        self._setup = setup
        self._journal = journal
        self._endpoint = endpoint
        self._shutdown = shutdown
        self._quota = Quota(journal, setup.config.journal)
        self._growth = Growth(self._quota, endpoint.faults)
        self._tend_at_ns = 0
        self._learner = JournalledLearner(journal, 0, writes_steps=True, setup=setup)
        self._told = ToldCounts(journal)
        self._service: LearnerService | None = None
        self._settling: Settling | None = None
        self._stage = Stage.STARTING
        self._resumed_samples, self._journalled_samples = 0, journal.position(0).samples
        self._presence = Presence(setup, endpoint, "learner", [], self._report, self._obey, self._hear)

    async def serve(self, metrics: str | None) -> None:
        async with as_service(self._presence, metrics, self._journal.path.parent):
            try:
                await asyncio.to_thread(self._resume)
            except _InterruptedError:
                return
            while not self._presence.holding:
                if self._is_over():
                    return
                await asyncio.sleep(CLAIM_POLL_S)
            service = self._service = LearnerService(self._learner, self._endpoint, secrets.token_hex(8))
            self._look_after()
            async with service.link:
                await service.serve(self._look_after)
            self._told.keep(self._journal)

    def _resume(self) -> None:
        self._learner.resume(self._on_progress)
        if settles(self._journal.configured_epoch().recipe):
            self._settling = settling = settling_of(self._journal)

            def follow(lines: list[Publication], steps: Records) -> None:
                settling.add_snapshots(lines)
                settling.add_steps(steps)

            self._learner.on_commit = follow

    def _is_over(self) -> bool:
        self._presence.raise_if_failed()
        return self._shutdown.requested

    def _on_progress(self, samples: int) -> None:
        self._stage, self._resumed_samples = self._stage.then(Stage.READING), samples
        if self._is_over():
            raise _InterruptedError

    def _look_after(self) -> bool:
        journal, publisher, config = self._journal, self._learner.publisher, self._setup.config
        self._stage = self._stage.then(Stage.RUNNING)
        if (now_ns := self._endpoint.clock_ns()) >= self._tend_at_ns:
            self._tend_at_ns = now_ns + round(TEND_EVERY_S * 1e9)
            self._told.keep(journal)
            self._quota.tend(lambda: covered_by_saves(journal))
        advice = "only known states are learned: raise learner.max_units"
        self._endpoint.faults.track("no room for a unit", publisher.learner.refused > 0, advice)
        plants = 1 + max((plant for plant, _ in publisher.includes), default=PRIOR_PLANT)
        if plants > (journal.header.config.run.plants or config.plant_count):  # scoring makes as many models
            journal.configure(self._setup.header.changed("run", {"plants": plants}))
        return self._is_over()

    def _hear(self, status: Status) -> None:
        """A controller may have been given a higher rate than the learner's file has."""
        self._told.hear(status)
        if self._service and status.role == "controller":
            self._service.keep_up_with(Tempo(status.period_s), is_new=not status.holding)

    def _obey(self, message: OrderMessage) -> bool:
        if self._service is None or message.order not in ORDERED_PHASES:
            return False
        self._learner.order(message.order)
        return True

    def _report(self) -> OwnStatus:
        if self._service is None:  # another thread has the learner
            read = {"samples": self._journalled_samples, "read_samples": self._resumed_samples}
            return OwnStatus(self._stage, Phase.EXPLORING, dict(read), {})
        publisher, settling = self._learner.publisher, self._settling
        figures: dict[str, float] = {
            "samples": publisher.processed,
            "waiting_samples": self._service.inbox.waiting,
            "unrecorded_steps": self._told.total("unrecorded_steps"),
            "delay_steps": self._learner.delay_steps,
            **policy_figures(publisher.units, settling.figures() if settling else None),
            **({} if settling else {"refused_units": publisher.learner.refused}),
            "snapshot": publisher.published,
            "converged": not publisher.update,
        }
        growth = self._growth.figures(self._endpoint.clock_ns() / 1e9, None if settling else publisher.units)
        return OwnStatus(self._stage, publisher.epoch.phase, figures | growth, {}, self._learner.revisions.explored)


def run_learner(setup: Setup, out: Path | None, metrics: str | None = None) -> None:
    folder = daemon_folder(setup, out, "learner")
    endpoint = dataclasses.replace(endpoint_of(setup), tempo=Tempo.of(setup.config))
    try:
        _run_in(folder, setup, endpoint, metrics)
    except FoundDamageError as error:  # a large journal is checked only as it is learned again
        log.warning("%s", error)
        _run_in(folder, setup, endpoint, metrics)


def _run_in(folder: Path, setup: Setup, endpoint: Endpoint, metrics: str | None) -> None:
    with resumed_journal(setup, folder, "learner") as journal:
        if awaits_prior(journal):
            load_prior(setup).add_to(journal)
        log_expected_growth(setup, setup.stations, folder)
        with Shutdown() as shutdown, in_background(setup.config.realtime):
            asyncio.run(_Learner(setup, journal, endpoint, shutdown).serve(metrics))
        journal.set_fact("outcome", {"status": "stopped", "error": None})
        counted = max((save.marks[0].samples for save in Saves(journal, TOTALS).usable()), default=0)
        if journal.has_steps() and journal.position(0).samples - counted <= MAX_SUMMARISED_STEPS:
            Scorer(journal).write_without_tce()
        log.info("ended. `rtpace score %s` gives the delay steps and TCE so far", folder)
