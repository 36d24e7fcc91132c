"""One run of a study, as a worker makes it."""

import functools
import tempfile
from pathlib import Path
from typing import Any

from rtpace.core.errors import RtpaceError
from rtpace.journal.scoring import Scorer, Yardstick
from rtpace.journal.store.journal import Journal
from rtpace.measure.learned_policy import learned_reference
from rtpace.runtime.main_job import run_setup
from rtpace.study.folder import Finished
from rtpace.study.plan import StudySource, Trial
from rtpace.study.table import run_result


class Worker:
    def __init__(self, recipe: StudySource) -> None:
        self._recipe = recipe

    @functools.cached_property
    def _frozen(self) -> Yardstick | None:
        gamma, run = self._recipe.gamma, self._recipe.reference_run
        return None if gamma is None else Yardstick(gamma, None if run is None else learned_reference(run))

    def run(self, trial: Trial, scratch: Path | None = None) -> Finished:
        try:
            with tempfile.TemporaryDirectory(prefix="rtpace-", dir=scratch) as name:
                result = self._measure(trial, Path(name))
                files = {path.name: path.read_bytes() for path in Path(name).iterdir() if trial.keep_run}
        except RtpaceError as error:
            if isinstance(error.__cause__, RtpaceError) and name in str(error):
                raise error.__cause__ from None  # without the news that the steps are kept, since they are not
            raise
        except OSError as error:
            raise RtpaceError(f"cannot use a temporary folder: {error}") from None
        return Finished(trial.name, result, files)

    def _measure(self, trial: Trial, folder: Path) -> dict[str, Any]:
        setup = self._recipe.setup(trial.arm, {"run.seed": trial.seed, "tce.enabled": False})
        summary = run_setup(setup, folder, lambda progress: None).summary
        if summary["status"] != "done":
            raise RtpaceError(f"the run was {summary['status']}")
        with Journal(folder, writable=True) as journal:
            scorer = Scorer(journal)
            if trial.scored and self._frozen:
                summary = scorer.write_with_tce(setup, frozen=self._frozen)
        return run_result(summary, scorer.record.steps, self._recipe.gamma or summary["gamma"], setup.header.config.run)
