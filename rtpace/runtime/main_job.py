"""`rtpace run`: control and learn until the budget ends, then measure."""

import dataclasses
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rtpace.config.safety import check_may_command
from rtpace.config.setup import PlantSource, Setup, prepare
from rtpace.core.errors import InputError, RtpaceError
from rtpace.host.faults import FaultLog
from rtpace.host.stopping import Shutdown
from rtpace.host.text import counted
from rtpace.journal.resuming import as_begun_in, resumed_journal
from rtpace.journal.run_folder import make_run_folder
from rtpace.journal.scoring import Result, Scorer, Yardstick, plant_models
from rtpace.journal.store.file import journal_path
from rtpace.journal.store.journal import Journal
from rtpace.logs.prior import Prior, awaits_prior, load_prior
from rtpace.measure.summary import Summary
from rtpace.runtime.plants.progress import Display, Progress
from rtpace.runtime.plants.stalls import Stalls
from rtpace.runtime.virtual import run_virtual


def run_plant(
    plant: PlantSource,
    *,
    out: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    progress: Callable[[Progress], None] | None = None,
    resume: bool = False,
) -> Result:
    """Do what `rtpace run` does.

    `plant` is a preset's name, a TOML file, a Plant class, or one or more plants. `settings` is as for `--set`, such
    as {"run.episodes": 50}. `progress` is called between ticks about five times a second, and must be quick.
    `resume` goes on with the run in `out`, for what is left of the budget.
    """
    setup = as_begun_in(prepare(plant, settings), out if resume else None)
    return run_setup(setup, out, progress or (lambda _: None), resume)


def run_setup(
    setup: Setup, out: str | Path | None, show: Display, resume: bool = False, yardstick: Yardstick | None = None
) -> Result:
    """To resume, it takes a set-up that is `as_begun_in` the folder. With a `yardstick`, it is scored against that."""
    check_may_command(setup.config)
    if resume:
        _check_resumable(setup, out)
    if setup.config.tce.enabled:
        plant_models(setup)
    prior = None if resume else load_prior(setup)
    latest = Progress(plant=setup.header.spec.name, state="starting")

    def note(progress: Progress) -> None:
        nonlocal latest
        show(latest := progress)

    with Shutdown() as shutdown:
        folder = Path(out) if resume and out else make_run_folder(out, setup.header.spec.name)
        with resumed_journal(setup, folder, "learner") as journal:
            error = _control(setup, journal, prior, note, shutdown)
            started = resume or error is None or journal.has_steps()
            if started:
                summary = _measure(
                    setup,
                    journal,
                    error,
                    shutdown,
                    lambda state: note(dataclasses.replace(latest, state=state)),
                    yardstick,
                )
    if error is None:
        return Result(folder, summary)
    if not started:  # leave nothing that would make the next try look like an overwrite
        journal.remove()
        raise error
    produced = summary["steps"]
    lost = produced - summary["samples"]["processed"]
    unlearned = f", of which the learner missed {lost:,}" if lost else ""
    raise type(error)(f"{error}. {folder} keeps {counted(produced, 'step')}{unlearned}") from error


def _check_resumable(setup: Setup, out: str | Path | None) -> None:
    if out is None:
        raise InputError("there is no folder to resume: give it with --out")
    if setup.config.run.virtual:
        raise InputError("a virtual run cannot be resumed: it is deterministic, so run it again with a larger budget")
    journal_path(Path(out))


def _control(
    setup: Setup, journal: Journal, prior: Prior | None, show: Display, shutdown: Shutdown
) -> RtpaceError | None:
    try:
        if awaits_prior(journal):
            (prior or load_prior(setup)).add_to(journal)
        if setup.config.run.virtual:
            with Stalls(shutdown, FaultLog()).watching():
                run_virtual(setup, journal, show, shutdown)
        else:
            from rtpace.runtime.realtime import run_realtime  # virtual time needs no asyncio or MQTT

            run_realtime(setup, journal, show, shutdown)
    except RtpaceError as error:
        return error
    except KeyboardInterrupt:
        return RtpaceError("interrupted before the run could finish")
    return None


def _measure(
    setup: Setup,
    journal: Journal,
    error: RtpaceError | None,
    shutdown: Shutdown,
    show_state: Callable[[str], None],
    yardstick: Yardstick | None,
) -> Summary:
    status = "failed" if error else "interrupted" if shutdown.requested else "done"
    try:
        journal.set_fact("outcome", {"status": status, "error": error and str(error)})
        scorer = Scorer(journal)
        summary = scorer.write_without_tce()
    except RtpaceError as unwritten:
        raise error or unwritten from None  # with a full disk, the first failure is the one to tell
    if error is None and (yardstick or setup.config.tce.enabled):
        started_s = time.monotonic()

        def show_scoring(done: float) -> None:
            show_state(f"scoring TCE, {done:.0%} (Ctrl-C skips it)")

        try:
            shutdown.at_once = True
            show_scoring(0.0)  # solving the reference comes first, and can take a while
            summary = scorer.write_with_tce(setup, show_scoring, yardstick)
            shutdown.at_once = False
            status = f"{status}, scored in {time.monotonic() - started_s:.1f} s"
        except KeyboardInterrupt:
            status = f"{status}, not scored"
        except RtpaceError as unscored:
            show_state(f"{status}, not scored")
            kept = f"{journal.path.parent} keeps the run, and `rtpace score` can try again"
            raise type(unscored)(f"{unscored}. {kept}") from unscored
    show_state(status)
    return summary
