"""The present of a run folder, from its lock, its journal's outcome and its writer's status file."""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from rtpace.core.errors import InputError
from rtpace.journal.store.file import STRETCHES, is_running
from rtpace.journal.store.journal import FILE_NAME, Journal
from rtpace.journal.store.stretch import OPEN
from rtpace.report.live.present import Notice, Opening, notice_of, notices_of
from rtpace.runtime.operator.alarms import Trouble
from rtpace.runtime.operator.roster import Hearsay, StatusReader
from rtpace.runtime.operator.status import LEAST_SILENCE_S

QUIET_AFTER_S = 10.0
"""For a writer with no status: one that starts, ends or runs in virtual time."""
_ENDS = {"done": "it has used its budget", "interrupted": "it was shut down", "stopped": "the learner was shut down"}


class FolderPresent:
    """Call `look` often. A file's time may be another host's, so only a change that was seen here has an age."""

    def __init__(self, folder: Path, clock_s: Callable[[], float] = time.monotonic) -> None:
        self._clock_s = clock_s
        self._folder, self._status = folder, StatusReader(folder)
        self._name = self._problem = ""
        self._outcome: dict[str, Any] = {}
        self._text, self._marks = self._status.read(), self._journal_marks()
        self._written_s = self._journalled_s = self._clock_s()
        self._is_timed = self._has_file = self._was_held = False
        self._read_marks: object = None

    def look(self) -> None:
        text, marks = self._status.read(), self._journal_marks()
        self._has_file = text is not None
        if text and text != self._text:
            self._text, self._written_s, self._is_timed = text, self._clock_s(), True
        if marks != self._marks:
            self._marks, self._journalled_s = marks, self._clock_s()

    def present(self) -> Opening:
        is_held = is_running(self._folder)  # first, so that an end is on record by the time that it is missed
        self.look()
        hearsay, quiet_s = None, self._clock_s() - self._written_s
        with contextlib.suppress(ValidationError):
            hearsay = Hearsay.model_validate_json(self._text or b"")
        heard = hearsay.heard if hearsay else []
        aged = [(status, age_s + quiet_s if self._is_timed else None) for status, age_s in heard]
        is_told = self._has_file and self._is_timed and quiet_s < LEAST_SILENCE_S
        self._was_held |= is_held
        is_held = is_held or (is_told and not self._was_held)  # another host's lock may not show here
        if not (is_told and is_held and self._name):
            self._read_journal()
        return Opening(self._name, self._notices(hearsay, is_held, is_told, quiet_s), aged, not (is_told and is_held))

    def _notices(self, hearsay: Hearsay | None, is_held: bool, is_told: bool, quiet_s: float) -> list[Notice]:
        own = next((one for one, _ in hearsay.heard if one.process == hearsay.process), None) if hearsay else None
        who = own.role.capitalize() if own else "Run"
        is_going = is_told and is_held
        if self._problem and not is_going:
            return [Notice("alarm", "Folder cannot be read", self._problem)]
        if self._outcome and not is_going:
            if error := self._outcome.get("error"):
                return [notice_of(Trouble.FAILED, str(error))]
            return [notice_of(Trouble.ENDED, _ENDS.get(str(self._outcome.get("status")), "it is over"))]
        if not self._has_file:
            hearsay = own = None
        if hearsay and own and own.outcome:
            return notices_of([(own, 0.0)], None)[:1]
        if not is_held and (self._name or hearsay):
            return [Notice("alarm", f"{who} dead", "It was killed or has crashed: its folder records no end.")]
        if not (hearsay and own):
            if self._clock_s() - max(self._journalled_s, self._written_s) > QUIET_AFTER_S:
                return [Notice("alarm", "No progress", f"Its journal has not changed for {QUIET_AFTER_S:g} s.")]
            return [Notice("plain", "No status", "It is starting or finishing, or runs in virtual time.")]
        if quiet_s >= LEAST_SILENCE_S:
            return [Notice("alarm", f"{who} frozen", f"It ({own.where}) still has its folder, and says nothing.")]
        if not (is_told and (own.holding or hearsay.broker_problem)):
            return [Notice("plain", "Starting")]
        return notices_of(hearsay.heard, hearsay.broker_problem)

    def _journal_marks(self) -> list[tuple[int, int]]:
        marks = []
        for path in (self._folder / FILE_NAME, *(self._folder / STRETCHES).glob(f"*{OPEN}")):
            with contextlib.suppress(OSError):
                if (state := path.stat()).st_size:
                    marks.append((state.st_mtime_ns, state.st_size))
        return marks

    def _read_journal(self) -> None:
        if (marks := self._marks) != self._read_marks:
            try:
                with Journal(self._folder) as journal:
                    self._name, self._outcome = journal.header.spec.name, journal.fact("outcome") or {}
                self._problem, self._read_marks = "", marks
            except InputError as error:
                self._problem = str(error) if self._name else ""  # else the run has yet to make it
