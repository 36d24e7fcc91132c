"""Saving measuring work beside a journal, to go on from it later."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from rtpace.core.arrays import State
from rtpace.core.errors import RtpaceError
from rtpace.journal.store.file import SCORES, is_one_database
from rtpace.journal.store.journal import SALVAGE_FACT, Journal
from rtpace.journal.store.saves import Saves
from rtpace.journal.store.tally import Mark
from rtpace.journal.streaming.walk import is_controllers

_Restored = TypeVar("_Restored")


class Keeper:
    """Of one kind of work. A controller's journal has no marks, and one of an earlier format is left as it is."""

    def __init__(self, journal: Journal, kind: str, version: int, folder: str = SCORES) -> None:
        self._is_possible = not (is_controllers(journal) or is_one_database(journal.path))
        self._saves = Saves(journal, kind, folder)
        self._stamp = {"version": version, "salvage": journal.fact(SALVAGE_FACT)}
        self._is_only_record = folder != SCORES and bool(journal.tally.dropped.steps)

    def newest(self, restore: Callable[[State], _Restored | None], key: Any = None) -> _Restored | None:
        """Of those that were written under this key, which is plain JSON, and that `restore` takes."""

        def checked(state: State) -> _Restored | None:
            is_of_these_steps = state["salvage"] == self._stamp["salvage"] or self._is_only_record
            is_wanted = (state["version"], state["key"]) == (self._stamp["version"], key) and is_of_these_steps
            return restore(state) if is_wanted else None

        found = (restored for _, restored in self._saves.sound(checked) if restored is not None)
        return next(found, None) if self._is_possible else None

    def write(self, marks: Sequence[Mark], state: State, key: Any = None, kept: int = 1) -> None:
        if self._is_possible:
            self._saves.write(marks, {**self._stamp, "key": key, **state}, kept)

    def offer(self, marks: Sequence[Mark], state: State, key: Any = None) -> None:
        """The same, where a folder that cannot be written to only costs time."""
        with contextlib.suppress(RtpaceError):
            self.write(marks, state, key)

    def clear(self) -> None:
        self._saves.clear()
