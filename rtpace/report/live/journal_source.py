"""Follows a run folder. It reads only when a page asks, and only what is new. It writes nothing."""

from pathlib import Path

from rtpace.core.errors import InputError
from rtpace.journal.run_folder import SUMMARY_NAME
from rtpace.journal.store.file import is_running
from rtpace.journal.store.journal import Journal
from rtpace.journal.streaming.walk import Walk
from rtpace.report.live.folder_present import FolderPresent
from rtpace.report.live.live_run import LiveRun
from rtpace.report.page.view import RunView
from rtpace.report.reading import ViewReader

STEPS_PER_REFRESH = 2**18
STEPS_AT_THE_END = 2**21
"""The last page of a run waits for so many."""


class JournalSource:
    def __init__(self, folder: Path) -> None:
        self.now = FolderPresent(folder)
        self._folder = folder
        self._lineage: int | None = None
        self._finished_s: float | None = None
        """When the summary was written, if the view is the report's own."""

    def _start(self, journal: Journal) -> None:
        self._reader = ViewReader(journal, self._folder.resolve().name)
        self._live, self._scoring = LiveRun(self._reader.view), Walk(journal.header)
        self._lineage, self._finished_s = journal.fact("lineage"), None

    def view(self) -> RunView | None:
        """None until there is a journal. If it goes away or cannot be read, the last view stays."""
        try:
            with Journal(self._folder) as journal, journal.still():
                return self._view(journal)
        except InputError as error:
            if self._lineage is None:
                return None
            view, self._finished_s = self._reader.view, self._finished_s and -1.0
            view.state, view.notes = "cannot be read", [str(error)]
            return view

    def _view(self, journal: Journal) -> RunView:
        ended_s = self._ended_s(journal)
        if journal.fact("lineage") != self._lineage or self._finished_s not in (None, ended_s):
            self._start(journal)
        reader, view = self._reader, self._reader.view
        if self._finished_s is not None:
            return view
        is_behind = reader.follow(journal, STEPS_PER_REFRESH if ended_s is None else STEPS_AT_THE_END)
        if ended_s is not None and not is_behind:
            self._finished_s = ended_s
            return reader.finish(journal, self._live.references)
        taken = journal.tally.by_plant("steps").total()
        view.state = f"reading the journal, {view.trace.end:,} of {taken:,} steps" if is_behind else ""
        if is_behind:
            view.counted_missed_ticks = 0  # it might be set against only a part of the steps
        else:
            self._keep_up(journal, taken)
        view.notes += self._live.notes
        return view

    def _ended_s(self, journal: Journal) -> float | None:
        """When its summary was written, once the writer has left."""
        try:
            written_s = journal.path.with_name(SUMMARY_NAME).stat().st_mtime
        except OSError:
            return None
        is_over = journal.fact("outcome") and (written_s == self._finished_s or not is_running(self._folder))
        return written_s if is_over else None

    def _keep_up(self, journal: Journal, taken: int) -> None:
        live, view, scored = self._live, self._reader.view, 0
        for marked in self._scoring.settled(journal) if live.costs else ():
            live.score(marked)
            if (scored := scored + len(marked.steps)) >= STEPS_PER_REFRESH:
                view.state = f"scoring, {self._scoring.marks[0].samples:,} of {taken:,} steps"
                break
        if live.slow.due and taken:
            with live.slow.working():
                live.refine(self._reader.stored)
                self._reader.diagnose(journal)
        if view.origin == "run" and (waiting := taken - view.trace.end) > (view.rate_hz or 1e9):
            view.notes.append(f"{waiting:,} more steps are waiting for the learner.")
