"""`rtpace replay`: logs into a learner as fast as they can be read, which gives a run folder."""

import contextlib
import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rtpace.config.documents import Document
from rtpace.config.header import Header
from rtpace.config.schema.loading import dotted, suited_algorithm
from rtpace.config.setup import PlantSource, Setup, prepare, prepare_document
from rtpace.config.trust import is_trusted, remember
from rtpace.core.arrays import Records
from rtpace.core.errors import InputError
from rtpace.core.learner import Recipe
from rtpace.core.settings import DEFAULT_ALGORITHM
from rtpace.core.snapshot import last_explored
from rtpace.host.faults import LOG_INTERVAL_S
from rtpace.host.heap import trim_heap
from rtpace.host.stopping import Shutdown
from rtpace.journal.learned import learned_policy, stored_policy
from rtpace.journal.learner import JournalledLearner
from rtpace.journal.run_folder import make_run_folder
from rtpace.journal.scoring import Result, Scorer
from rtpace.journal.store.journal import Journal
from rtpace.journal.store.stretch import BLOCK_STEPS
from rtpace.logs.first_look.overview import how_to_describe
from rtpace.logs.first_look.starting_file import StartingFile, starting_file
from rtpace.logs.likeness import other_plant
from rtpace.logs.readiness import readiness_after
from rtpace.logs.samples import Logs
from rtpace.logs.sources import LogSource, is_run
from rtpace.logs.thinning import recalls, thinned
from rtpace.logs.what_if import Excerpt, Shadow, compare

WHOLE_BYTES = 64 * 2**20
"""Of samples. Past it, a learner with units journals only those that it takes, which is several times as quick."""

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
    reading: str | Sequence[str] = (),
    output: str | Sequence[str] = (),
    out: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Result:
    """Do what `rtpace replay` does. `source` is a run folder, a log, arrays by name, or a list of these."""
    sources: Any = source if isinstance(source, list | tuple) else [source]
    setup, starting = described_setup(sources, plant, reading, output, settings or {})
    return replay_setup(setup, sources, out, lambda _: None, starting)


def described_setup(
    sources: Sequence[LogSource],
    plant: PlantSource | None,
    reading: str | Sequence[str],
    output: str | Sequence[str],
    settings: Mapping[str, Any],
) -> tuple[Setup, StartingFile | None]:
    """Columns that are named as readings and outputs take the place of a plant."""
    if not (reading or output):
        return offline_setup(sources, plant, settings), None
    if plant is not None:
        raise InputError("--reading and --output take the place of --plant. With a plant, name columns with --column")
    readings, outputs = ([one] if isinstance(one, str) else list(map(str, one)) for one in (reading, output))
    starting = starting_file(sources, readings, outputs, settings)
    setup = prepare_document(starting.document, _ONE_LEARNER_NO_CLOCK | starting.settings)
    if setup.config.learner.algorithm != DEFAULT_ALGORITHM:
        raise InputError(f"--reading and --output need the algorithm {DEFAULT_ALGORITHM}: for another, give --plant")
    return setup, starting


def offline_setup(sources: Sequence[LogSource], plant: PlantSource | None, settings: Mapping[str, Any] | None) -> Setup:
    return log_setup(sources, plant, {**_ONE_LEARNER_NO_CLOCK, **(settings or {})})


def log_setup(sources: Sequence[LogSource], plant: PlantSource | None, settings: Mapping[str, Any]) -> Setup:
    """Without a plant, the first source must be a run, and lends its configuration."""
    if not sources:
        raise InputError("there is no log to replay")
    setup = _lent_setup(sources, settings) if plant is None else prepare(plant, settings)
    if plant is None or isinstance(plant, str | Path) or callable(plant):  # an object has no parameters to compare
        for run in filter(is_run, sources):
            _check_same_task(Path(str(run)), setup)
    return setup


def _check_same_task(run: Path, setup: Setup) -> None:
    """A replay answers "what if", and a plant's step gives its reward only together with its motion."""
    if setup.header.spec.goal:  # which pays old steps itself
        return
    with Journal(run) as journal:
        header = journal.header
    if header.spec.observations == setup.header.spec.observations and (difference := other_plant(header, setup)):
        raise InputError(
            f"{run} ran with {difference}, and the rewards of a simulated plant's steps cannot be computed again. "
            "If this plant is paid in the same way, give the run as --prior, or replay its export"
        )


def _lent_setup(sources: Sequence[LogSource], settings: Mapping[str, Any]) -> Setup:
    if not is_run(sources[0]):
        raise InputError(how_to_describe(sources[0]))
    with Journal(Path(str(sources[0]))) as journal:
        header = journal.header
    if not is_trusted(header):
        raise InputError("this run names code that you have not run from here before: give its TOML file with --plant")
    if header.config.learner.algorithm == DEFAULT_ALGORITHM:  # which would ignore a metric that is to be tried
        settings = {"learner.algorithm": suited_algorithm({}, dotted(settings)), **dotted(settings)}
    return prepare_document(Document(header.spec.name, header.document, Path(header.config_folder)), settings)


def replay_setup(
    setup: Setup,
    sources: Sequence[LogSource],
    out: str | Path | None,
    say: Callable[[str], None],
    starting: StartingFile | None = None,
) -> Result:
    with Shutdown() as shutdown, _new_run(setup, out) as journal:
        logs, excerpt = Logs(setup, sources), Excerpt(setup.header)

        def batches() -> Iterator[Records]:
            said_s = time.monotonic()
            for records in _until_shutdown(iter(logs), shutdown):
                excerpt.add(records)
                yield records
                if time.monotonic() - said_s > LOG_INTERVAL_S:
                    said_s = time.monotonic()
                    say(f"Read {sum(ledger.used for ledger in logs.ledgers):,} steps")
            if not logs.ledgers[0].used:
                raise InputError("stopped before the first step was read")

        header, run = setup.header, setup.config.run
        learner, agreement = JournalledLearner(journal, 0, writes_steps=True, setup=setup), None
        if run.delay is not None or run.update_every is not None:
            agreement = _learn_as_if_live(learner, batches(), run.update_every or 1)
        elif stored := _same_runs_policy(setup, sources):
            learner.take_up(stored)
            _learn_at_once(learner, batches())
        else:
            _learn_at_once(learner, [thinned(header, batches())] if recalls(header) else batches())
        learner.save()
        explored, stored, count = (
            learner.publisher.learner.policy,
            learner.publisher.stored,
            learner.publisher.processed,
        )
        del learner  # the next one needs its room
        trim_heap()
        steps = thinned(header, journal.steps_after({})) if recalls(header) else excerpt.records
        what_if = compare(header, learned_policy(journal).learner.policy, explored, steps)
        replayed = {
            "logs": logs.accounts(),
            "journalled": count,
            "what_if": {**what_if, "agreement_while_learning": agreement},
        }
        if readiness := readiness_after(header, stored, steps):
            replayed["readiness"] = readiness
        if starting:
            replayed["starting_file"] = starting.write(journal.path.parent)
        status = "interrupted" if shutdown.requested else "done"
        journal.set_fact("outcome", {"status": status, "error": None, "replay": replayed})
        return Result(journal.path.parent, Scorer(journal).write_without_tce())


@contextlib.contextmanager
def _new_run(setup: Setup, out: str | Path | None) -> Iterator[Journal]:
    """A log that is refused leaves no folder, which would make the next try look like an overwrite."""
    parents = Path(out).parents if out is not None else [Path("runs")]
    new_parents = [parent for parent in parents if not os.path.lexists(parent)]
    journal = Journal.create(make_run_folder(out, f"{setup.header.spec.name}-replay"), setup.header)
    try:
        with journal:
            remember(setup.header)
            yield journal
    except InputError:
        journal.remove()
        with contextlib.suppress(OSError):
            for parent in new_parents:
                parent.rmdir()
        raise


def _until_shutdown(batches: Iterator[Records], shutdown: Shutdown) -> Iterator[Records]:
    """A signal also ends a wait for stdin."""
    while not shutdown.requested:
        try:
            shutdown.at_once = True
            records = next(batches, None)
        except KeyboardInterrupt:
            return
        finally:
            shutdown.at_once = False
        if records is None:
            return
        yield records


def _same_runs_policy(setup: Setup, sources: Sequence[LogSource]) -> bytes:
    """What a lone run stored, if this replay gives the same learner the same samples. Otherwise it learns anew."""
    header = setup.header
    if header.epoch.recipe.is_bit_exact or len(sources) > 1 or not is_run(sources[0]):
        return b""

    def terms(one: Header, recipe: Recipe) -> tuple[object, ...]:
        return recipe, one.seed, one.layout, one.config.metric, one.config.learner.model_dump(exclude={"prior"})

    def digests(batches: Iterable[Records]) -> list[bytes]:
        sums = {name: hashlib.sha256() for name in ("action", "reward", "terminated", *header.layout.vector_fields)}
        for records in batches:
            for name, digest in sums.items():
                digest.update((records[name] + 0).tobytes())  # which drops the sign of a zero
        return [digest.digest() for digest in sums.values()]

    with Journal(Path(str(sources[0]))) as run, run.still():
        if terms(header, header.epoch.recipe) != terms(run.header, last_explored(run.epochs(0, False)).recipe):
            return b""
        is_same = digests(Logs(setup, sources)) == digests(part.steps for part in run.slices())
        return stored_policy(run) if is_same else b""


def _learn_at_once(learner: JournalledLearner, batches: Iterable[Records]) -> None:
    for records in batches:
        if learner.publisher.processed * records.itemsize >= WHOLE_BYTES:
            learner.sift(records)
            learner.commit()
            continue
        for start in range(0, len(records), BLOCK_STEPS):
            learner.ingest(records[start : start + BLOCK_STEPS].tobytes())
            learner.commit()
    learner.update()
    learner.commit()


def _learn_as_if_live(learner: JournalledLearner, batches: Iterable[Records], update_every: int) -> float:
    """Returns how often the exploring policy, as it stood at each step, agreed with the log."""
    shadow = Shadow(learner.journal.header)
    for records in batches:
        for part in np.split(records, range(-shadow.steps % update_every, len(records), update_every)):
            shadow.watch(part)
            if len(part):
                learner.ingest(part.tobytes())
            if shadow.steps % update_every == 0 and (snapshot := learner.update()):
                shadow.send(snapshot)
        learner.commit()
    learner.update()
    learner.commit()
    return shadow.agreed / shadow.steps
