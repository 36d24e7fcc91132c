"""Follows a run folder. It reads only when a page asks, in short transactions, and only what is new."""

from pathlib import Path

import numpy as np

from rtpace.core.errors import InputError
from rtpace.core.samples import PRIOR_PLANT, Source
from rtpace.journal.run_folder import SUMMARY_NAME
from rtpace.journal.store.file import is_running
from rtpace.journal.store.journal import Journal
from rtpace.journal.store.tally import Mark
from rtpace.measure.record import UNPUBLISHED, last_explored, units_at
from rtpace.report.folders import read_view
from rtpace.report.live.folder_present import FolderPresent
from rtpace.report.live.live_run import LiveRun
from rtpace.report.page.episodes import joined
from rtpace.report.page.view import RunView

SLICE_STEPS = 32_768
SLICES_PER_REFRESH = 8
MAX_DIAGNOSED_STEPS = 250_000
MAX_ENDED_STEPS = 2_000_000
"""These two need the whole journal in memory."""


class JournalSource:
    def __init__(self, folder: Path) -> None:
        self.now = FolderPresent(folder)
        self._folder = folder
        self._lineage: int | None = None
        self._ended: tuple[float, RunView] | None = None

    def _start(self, journal: Journal) -> None:
        header, is_controllers = journal.header, journal.fact("role") == "controller"
        self._live = LiveRun(self._folder.resolve().name, header, "controller" if is_controllers else "run")
        self._positions, self._last_lines = [0] * header.learners, [UNPUBLISHED] * header.learners
        self._sequences: dict[Source, int] = {}
        self._lineage, self._ended = journal.fact("lineage"), None

    def view(self) -> RunView | None:
        """None until there is a journal. If it goes away or cannot be read, the last view stays."""
        try:
            # Opened for each refresh, since a writer that ends can tidy up only while no one else has the file open.
            with Journal(self._folder) as journal:
                if journal.fact("lineage") != self._lineage:
                    self._start(journal)
                return self._view_of_ended(journal) or self._follow(journal)
        except InputError as error:
            if self._lineage is None:
                return None
            view = self._ended[1] if self._ended else self._live.view
            view.state, view.notes = "cannot be read", [str(error)]
            return view

    def _view_of_ended(self, journal: Journal) -> RunView | None:
        """The report's own view, once the writer has left."""
        if not journal.fact("outcome") or journal.position(0)[0] > MAX_ENDED_STEPS:
            return None
        try:
            written_s = journal.path.with_name(SUMMARY_NAME).stat().st_mtime
        except OSError:
            return None
        if self._ended is None or self._ended[0] != written_s:
            if is_running(self._folder):
                return None
            self._ended = written_s, read_view(self._folder, self._live.view.name, self._live.references)
        return self._ended[1]

    def _follow(self, journal: Journal) -> RunView:
        view = self._live.view
        view.header, counts, self._ended = journal.header, journal.step_counts(), None
        view.count_losses(journal)
        view.failure = (journal.fact("outcome") or {}).get("error") or ""
        read_slice = self._read_own_steps if view.origin == "controller" else self._read_learned_steps
        is_behind = all(read_slice(journal) for _ in range(SLICES_PER_REFRESH))
        taken = sum(count for (plant, _), count in counts.items() if plant != PRIOR_PLANT)
        if is_behind:
            view.counted_missed_ticks = 0  # it would be set against only a part of the steps
            view.state = f"reading the journal, {view.trace.steps:,} of {taken:,} steps"
        else:
            view.state = ""
        if not is_behind and self._live.slow.due and counts:
            with self._live.slow.working():
                self._live.refine()
                view.findings = None
                if view.origin == "run" and sum(counts.values()) <= MAX_DIAGNOSED_STEPS:
                    view.diagnose(journal.read())
        view.notes = self._live.notes
        if view.origin == "run" and not is_behind and (waiting := taken - view.trace.steps) > (view.rate_hz or 1e9):
            view.notes.append(f"{waiting:,} more steps are waiting for the learner.")
        return view

    def _read_learned_steps(self, journal: Journal) -> bool:
        """Returns whether there is more."""
        return max([self._read_learner(journal, learner) for learner in range(len(self._positions))])

    def _read_learner(self, journal: Journal, learner: int) -> bool:
        start, last, end = self._positions[learner], self._last_lines[learner], journal.position(learner)[0]
        lines = journal.publications(learner, last.number, last.number + SLICE_STEPS)
        stop = min(end, start + SLICE_STEPS, lines[-1].processed if len(lines) == SLICE_STEPS else end)
        lines = [line for line in lines if line.processed <= stop]
        processed = np.array([line.processed for line in lines], np.int64)
        if learner == 0:
            self._live.add_snapshots(lines)
        if stop > start:
            positions = np.arange(start, stop)
            parts = journal.slices(learner, Mark(start, last.number), waiting=False)
            updating = np.concatenate([part.updating for part in parts])[: stop - start]
            needs = (last.number + 1 + np.searchsorted(processed, positions, "right")) * updating
            steps = journal.processed_steps(learner, start, stop)
            self._live.add(learner, steps, needs, units_at([last, *lines], positions))
        self._positions[learner], self._last_lines[learner] = stop, lines[-1] if lines else last
        if learner == 0 and lines:
            view = self._live.view
            view.units, view.refused_units = lines[-1].units, lines[-1].refused
            view.explored = last_explored([view.explored, *(line.epoch for line in lines if line.epoch)])
        return stop < end

    def _read_own_steps(self, journal: Journal) -> bool:
        """A controller's journal, boot by boot. Returns whether there is more."""
        counts = journal.step_counts()
        unread = [source for source, count in counts.items() if count > self._sequences.get(source, 0)]
        oldest = min((boot for _, boot in unread), default=None)
        sources = [source for source in unread if source[1] == oldest]
        parts = []
        for source in sources:
            parts.append(journal.source_steps(source, self._sequences.get(source, 0), SLICE_STEPS // len(sources)))
            self._sequences[source] = int(parts[-1]["sequence"][-1]) + 1
        if parts:
            steps = joined(*parts)
            self._live.view.trace.add(steps[np.argsort(steps["time_ns"], kind="stable")], None)
        return any(counts[source] > self._sequences.get(source, 0) for source in unread)
