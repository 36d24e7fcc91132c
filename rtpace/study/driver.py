"""Make the runs that a study's folder lacks, then write its tables and charts."""

import contextlib
import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from rtpace.config.setup import PlantSource
from rtpace.core.errors import InputError, RtpaceError
from rtpace.core.settings import PAPERS_ALGORITHM
from rtpace.host.stopping import Shutdown
from rtpace.host.threads import usable_processors
from rtpace.journal.scoring import learned_values
from rtpace.journal.store.journal import Journal
from rtpace.study.charts import study_page
from rtpace.study.cluster import run_on_cluster
from rtpace.study.folder import ALGORITHM_PART, FORMAT, StudyFolder, default_path
from rtpace.study.local import run_locally
from rtpace.study.plan import StudyPlan, StudySource, Trial, checked_axes, digest, make_plan, plain, public_settings
from rtpace.study.table import CONFIDENCE, Table, tabulate

SEEDS = 5
MAX_JOBS = 256
REFERENCE_SEED = 2**62
"""Apart from the study's seeds, so that no run is scored against values fitted to its own noise."""

StudyProgress = Callable[[str, int, int], None]
"""Takes what is being run, how many of those runs are done, and how many there are."""


@dataclass(frozen=True)
class Study:
    folder: Path
    table: Table
    """The content of study.json."""


def run_study(
    plant: PlantSource,
    *,
    vary: Mapping[str, Iterable[Any]] | None = None,
    settings: Mapping[str, Any] | None = None,
    seeds: int = SEEDS,
    out: str | Path | None = None,
    share_budget: bool = False,
    target_return: float | None = None,
    keep_runs: bool = False,
    on_device: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: StudyProgress | None = None,
) -> Study:
    """Do what `rtpace study` does. `vary` maps settings to their values, such as {"run.delay": [0, 10, 100]}."""
    if jobs is not None and (scheduler is not None or not 1 <= jobs <= MAX_JOBS):
        raise InputError(f"--jobs counts local processes: give 1 to {MAX_JOBS}, and no --scheduler")
    if target_return is not None and not math.isfinite(target_return):
        raise InputError(f"--target-return must be a finite number, not {target_return}")
    axes = checked_axes(vary or {}, settings or {})
    plan, folder = _plan_and_folder(partial(make_plan, plant, axes, settings or {}, seeds, share_budget), out)
    if plan.on_device and not on_device:
        raise InputError("this study would command a real device: give --on-device if you mean that")
    if plan.on_device and (scheduler is not None or (jobs or 1) > 1):
        raise InputError("runs side by side would all command the same device: leave out --jobs and --scheduler")
    # Real-time runs that share the processors would lengthen each other's delays.
    jobs = jobs or (usable_processors() if plan.virtual else 1)
    identity = plan.identity | {ALGORITHM_PART: str(plan.source.default_algorithm)}
    with folder.claim(identity, plan.dependencies), Shutdown() as shutdown:
        runner = _Runner(folder, jobs, scheduler, progress or (lambda *_: None), shutdown)
        source, reference_run = plan.source, None
        if plan.reference == "learned":
            reference_run = folder.reference() or _freeze_reference(plan, runner)
            with Journal(folder.run_path(reference_run["name"])) as journal:
                source = replace(source, learned=learned_values(journal))
        trials = plan.trials(keep_runs)
        runner.complete("runs", source, trials)
        table = _table(plan, trials, folder, reference_run, target_return)
        folder.write_tables(table)
        folder.write_page(study_page(table))
    return Study(folder.path, table)


def _plan_and_folder(make: Callable[[str | None], StudyPlan], out: str | Path | None) -> tuple[StudyPlan, StudyFolder]:
    """A study that began with the papers' learner keeps it."""

    def with_folder(plan: StudyPlan) -> tuple[StudyPlan, StudyFolder]:
        usual = default_path(plan.name, digest(plan.identity | plan.dependencies))
        return plan, StudyFolder(usual if out is None else Path(out))

    if out is None or os.path.exists(out):
        with contextlib.suppress(InputError):
            plan, folder = with_folder(make(PAPERS_ALGORITHM))
            if folder.default_algorithm() == PAPERS_ALGORITHM:
                return plan, folder
    return with_folder(make(None))


@dataclass(frozen=True)
class _Runner:
    folder: StudyFolder
    jobs: int
    scheduler: str | None
    progress: StudyProgress
    shutdown: Shutdown

    def complete(self, what: str, source: StudySource, trials: list[Trial]) -> None:
        missing = [trial for trial in trials if not self.folder.keep_if_whole(trial.name, trial.keep_run)]
        done = before = len(trials) - len(missing)
        self.progress(what, done, len(trials))
        if not missing:
            return
        if self.scheduler is None:
            counts = run_locally(source, missing, self.folder, self.jobs)
        else:
            counts = run_on_cluster(source, missing, self.folder, self.scheduler)
        try:
            with contextlib.closing(counts):
                for count in counts:
                    if before + count > done:
                        self.progress(what, done := before + count, len(trials))
                    if self.shutdown.requested and done < len(trials):
                        raise RtpaceError("interrupted")
        except RtpaceError as error:
            if not done and not self.shutdown.requested:
                raise
            raise type(error)(
                f"{error}. {done:,} of {len(trials):,} {what} are kept in {self.folder.path}: "
                "the same command continues from there"
            ) from error


def _freeze_reference(plan: StudyPlan, runner: _Runner) -> dict[str, Any]:
    """Run each arm once more, and choose the run that ends best. Arms and seeds that are added later leave it be."""
    pilots = [Trial(arm, REFERENCE_SEED, keep_run=True, scored=False) for arm in plan.reference_arms]
    runner.complete("reference runs", plan.source, pilots)
    best = max(pilots, key=lambda pilot: runner.folder.result(pilot.name)["measures"]["final_reward"])
    reference = {"name": best.name, "settings": plain(best.arm), "seed": best.seed}
    runner.folder.set_reference(reference)
    for pilot in pilots:
        runner.folder.forget(pilot.name, keep_run=pilot is best)
    return reference


def _table(
    plan: StudyPlan,
    trials: list[Trial],
    folder: StudyFolder,
    reference_run: dict[str, Any] | None,
    target_return: float | None,
) -> Table:
    by_arm = [trials[index :: len(plan.arms)] for index in range(len(plan.arms))]
    results = ([{"name": trial.name, **folder.result(trial.name)} for trial in own] for own in by_arm)
    return {
        "format": FORMAT,
        "plant": plan.name,
        "varied": list(plan.arms[0]),
        "settings": public_settings(plan.source),
        "share_budget": plan.source.share_budget,
        "seeds": list(plan.seeds),
        "confidence": CONFIDENCE,
        "reference": plan.reference,
        "reference_run": reference_run,
        "target_return": target_return,
        **tabulate(plain(plan.arms), results, target_return),
    }
