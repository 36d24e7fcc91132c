"""`rtpace replay`: logs into a learner as fast as they can be read, which gives a run folder."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rtpace.core.arrays import Records
from rtpace.core.errors import InputError
from rtpace.io.journal import Journal
from rtpace.io.run_folder import make_run_folder
from rtpace.io.settings import Document
from rtpace.io.trust import is_trusted, remember
from rtpace.measure.learned_policy import learned_policy
from rtpace.run.journalled_learner import JournalledLearner
from rtpace.run.main_job import Result
from rtpace.run.replay.samples import Logs
from rtpace.run.replay.sieve import Sieve
from rtpace.run.replay.sources import LogSource, is_run, name_of
from rtpace.run.replay.what_if import Excerpt, Shadow, compare
from rtpace.run.replay.wording import require_samples
from rtpace.run.scoring import Scorer
from rtpace.run.setup import PlantSource, Setup, prepare, prepare_document
from rtpace.run.stopping import Stop, stop_on_signals
from rtpace.run.view import LOG_INTERVAL_S

_ONE_LEARNER_NO_CLOCK = {
    "run.virtual": True,
    "run.learners": 1,
    "run.delay": None,
    "run.update_every": None,
    "run.broker": None,
    "learner.prior": None,
}


def replay(
    source: LogSource | Sequence[LogSource],
    plant: PlantSource | None = None,
    *,
    out: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Result:
    """Do what `rtpace replay` does. `source` is a run folder, a log, arrays by name, or a list of these."""
    sources: Any = source if isinstance(source, list | tuple) else [source]
    return replay_setup(offline_setup(sources, plant, settings), sources, out, lambda _: None)


def offline_setup(sources: Sequence[LogSource], plant: PlantSource | None, settings: Mapping[str, Any] | None) -> Setup:
    return log_setup(sources, plant, {**_ONE_LEARNER_NO_CLOCK, **(settings or {})})


def log_setup(sources: Sequence[LogSource], plant: PlantSource | None, settings: Mapping[str, Any]) -> Setup:
    """Without a plant, the first source must be a run, and lends its configuration."""
    if not sources:
        raise InputError("there is no log to replay")
    if plant is not None:
        return prepare(plant, settings)
    if not is_run(sources[0]):
        raise InputError(f"{name_of(sources[0])} is not a run folder: for a log, say what it is of with --plant PLANT")
    with Journal(Path(str(sources[0]))) as journal:
        header = journal.header
    if not is_trusted(header):
        raise InputError("this run names code that you have not run from here before: give its TOML file with --plant")
    return prepare_document(Document(header.spec.name, header.config, Path(header.config_folder)), settings)


def dry_run(setup: Setup, sources: Sequence[LogSource]) -> dict[str, Any]:
    """Read and check everything, and write nothing."""
    logs = Logs(setup, sources)
    for _ in logs:
        pass
    for ledger in logs.ledgers:
        require_samples(ledger)
    return {"format": 1, "logs": [ledger.account() for ledger in logs.ledgers]}


def replay_setup(
    setup: Setup, sources: Sequence[LogSource], out: str | Path | None, say: Callable[[str], None]
) -> Result:
    with stop_on_signals() as stop, _new_run(setup, out) as journal:
        logs, excerpt = Logs(setup, sources), Excerpt(setup.header)
        feeder, shown_s = _Feeder(setup, journal), time.monotonic()
        for records in _until_stopped(iter(logs), stop):
            excerpt.add(records)
            feeder.feed(records)
            if time.monotonic() - shown_s > LOG_INTERVAL_S:
                shown_s, steps = time.monotonic(), sum(ledger.used for ledger in logs.ledgers)
                say(f"Replayed {steps:,} steps, into {feeder.learner.core.units.count:,} units")
        for ledger in logs.ledgers[:1] if stop.requested else logs.ledgers:
            require_samples(ledger)
        feeder.finish()
        status = "interrupted" if stop.requested else "done"
        scorer = Scorer(journal)
        learned = learned_policy(scorer.record)
        what_if = compare(setup.header, learned.units, learned.rule.radius, excerpt.records)
        what_if["agreement_while_learning"] = feeder.shadow and feeder.shadow.agreed / feeder.shadow.steps
        accounts = [ledger.account() for ledger in logs.ledgers]
        replayed = {"logs": accounts, "journalled": feeder.learner.core.processed, "what_if": what_if}
        journal.set_fact("outcome", {"status": status, "error": None, "replay": replayed})
        return Result(journal.path.parent, scorer.write_without_tce())


@contextlib.contextmanager
def _new_run(setup: Setup, out: str | Path | None) -> Iterator[Journal]:
    """A log that is refused leaves no folder, which would make the next try look like an overwrite."""
    folder = make_run_folder(out, f"{setup.header.spec.name}-replay")
    journal = Journal.create(folder, setup.header)
    try:
        with journal:
            remember(setup.header)
            yield journal
    except InputError:
        journal.remove()
        with contextlib.suppress(OSError):
            folder.rmdir()
        raise


def _until_stopped(batches: Iterator[Records], stop: Stop) -> Iterator[Records]:
    """A signal also ends a wait for stdin."""
    while not stop.requested:
        try:
            stop.at_once = True
            records = next(batches, None)
        except KeyboardInterrupt:
            return
        finally:
            stop.at_once = False
        if records is None:
            return
        yield records


class _Feeder:
    """Solves once at the end or, under a delay model, as often as a live learner would, with a shadow policy."""

    def __init__(self, setup: Setup, journal: Journal) -> None:
        run = setup.config.run
        self.learner = JournalledLearner(journal, 0, writes_steps=True)
        self._sieve = Sieve(setup.header)
        self._every = run.update_every or 1
        has_delay_model = run.delay is not None or run.update_every is not None
        self.shadow = Shadow(setup.header, run.delay or 0) if has_delay_model else None

    def feed(self, records: Records) -> None:
        start = 0
        while start < len(records):
            room = self._sieve.room
            size = min(room or len(records), self._every - self.shadow.steps % self._every if self.shadow else 2**62)
            part, start = records[start : start + size], start + size
            if self.shadow:
                self.shadow.watch(part)
            if len(passed := part[self._sieve.passes(part)]):
                self.learner.ingest(self._sieve.renumbered(passed).tobytes())
            # An automatic rule is settled where the sieve starts, so that both judge by the same one.
            settles = room and not self._sieve.room and self.learner.tuner.due
            if settles or (self.shadow and self.shadow.steps % self._every == 0):
                self._publish()
        self.learner.commit()

    def finish(self) -> None:
        self._publish()
        self.learner.commit()

    def _publish(self) -> None:
        self.learner.tuner.revise_if_due(self.learner.core)
        if self.learner.core.update:
            snapshot = self.learner.publish()
            if self.shadow:
                self.shadow.send(snapshot)
