"""One run of a study, as a worker makes it."""

import tempfile
from pathlib import Path
from typing import Any

from rtpace.core.errors import RtpaceError
from rtpace.host.whole_files import expendable
from rtpace.journal.store.journal import Journal
from rtpace.runtime.main_job import run_setup
from rtpace.study.folder import Finished
from rtpace.study.plan import StudySource, Trial
from rtpace.study.table import run_result


def run_trial(source: StudySource, trial: Trial, scratch: Path | None = None) -> Finished:
    try:
        with tempfile.TemporaryDirectory(prefix="rtpace-", dir=scratch) as name, expendable():
            result = _measure(source, trial, Path(name))
            kept = (path for path in Path(name).rglob("*") if trial.keep_run and path.is_file())
            files = {str(path.relative_to(name)): path.read_bytes() for path in kept}
    except RtpaceError as error:
        if isinstance(error.__cause__, RtpaceError) and name in str(error):
            raise error.__cause__ from None  # without the news that the steps are kept, since they are not
        raise
    except OSError as error:
        raise RtpaceError(f"cannot use a temporary folder: {error}") from None
    return Finished(trial.name, result, files)


def _measure(source: StudySource, trial: Trial, folder: Path) -> dict[str, Any]:
    setup = source.setup(trial.arm, {"run.seed": trial.seed, "tce.enabled": False})
    yardstick = source.yardstick if trial.scored else None
    summary = run_setup(setup, folder, lambda progress: None, yardstick=yardstick).summary
    if summary["status"] != "done":
        raise RtpaceError(f"the run was {summary['status']}")
    if yardstick and summary["tce"] is None:
        raise RtpaceError("the run's scoring was interrupted")
    with Journal(folder) as journal:
        steps = journal.header.layout.joined(journal.steps_after({}))
    return run_result(summary, steps, source.gamma or summary["gamma"], setup.header.config.run)
