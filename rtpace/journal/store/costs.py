"""Each step's TCE, by its position in the first learner's order."""

import contextlib
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rtpace.core.arrays import Floats, Ints
from rtpace.core.errors import InputError
from rtpace.journal.store.file import kind_of, write_whole
from rtpace.journal.store.packing import squeeze, unsqueeze

PAGE_STEPS = 2**16
"""One file has the costs of so many positions."""

_OPENING = b"rtpace costs 1\n"
_PAGES_HELD = 8


class StepCosts:
    """In a run's folder of scores. NaN where none was computed. What is set is written by `flush` at the latest."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._pages: dict[int, Floats] = {}
        self._changed: set[int] = set()

    def get(self, positions: Ints) -> Floats:
        costs = np.full(len(positions), np.nan)
        for number, own in self._by_page(positions):
            costs[own] = self._page(number)[positions[own] % PAGE_STEPS]
        return costs

    def set(self, positions: Ints, costs: Floats) -> None:
        for number, own in self._by_page(positions):
            self._page(number)[positions[own] % PAGE_STEPS] = costs[own]
            self._changed.add(number)

    def flush(self) -> None:
        for number in sorted(self._changed):
            self._write(number)

    def remove(self, start: int = 0, stop: int = 2**62) -> None:
        """The files that lie wholly between these positions."""
        self._pages, self._changed = {}, set()
        for number in self.pages():
            if start <= number * PAGE_STEPS <= stop - PAGE_STEPS:
                with contextlib.suppress(OSError):
                    self._path(number).unlink()

    def pages(self) -> list[int]:
        """The numbers of the files that there are."""
        return sorted(int(path.name[-8:]) for path in self._folder.glob("costs-" + "[0-9]" * 8))

    @staticmethod
    def _by_page(positions: Ints) -> Iterator[tuple[int, Ints]]:
        numbers = positions // PAGE_STEPS
        return ((number, np.flatnonzero(numbers == number)) for number in np.unique(numbers).tolist() if number >= 0)

    def _path(self, number: int) -> Path:
        return self._folder / f"costs-{number:08d}"

    def _page(self, number: int) -> Floats:
        page = self._pages.pop(number) if number in self._pages else self._read(number)
        if len(self._pages) >= _PAGES_HELD:
            if (oldest := next(iter(self._pages))) in self._changed:
                self._write(oldest)
            del self._pages[oldest]
        self._pages[number] = page
        return page

    def _read(self, number: int) -> Floats:
        try:
            content = self._path(number).read_bytes()
            if not content.startswith(_OPENING) or zlib.crc32(content[:-4]) != int.from_bytes(content[-4:]):
                raise ValueError
            return unsqueeze(content[len(_OPENING) : -4], 8).view("<f8").reshape(PAGE_STEPS)
        except FileNotFoundError:
            return np.full(PAGE_STEPS, np.nan)
        except (OSError, ValueError):
            advice = "delete it, and `rtpace score` writes it again"
            raise InputError(f"cannot read {self._path(number)}, which may be damaged: {advice}") from None

    def _write(self, number: int) -> None:
        content = _OPENING + squeeze(self._pages[number].tobytes(), 8)
        try:
            self._folder.mkdir(exist_ok=True)
            write_whole(self._path(number), content + zlib.crc32(content).to_bytes(4))
        except OSError as error:
            raise kind_of(error)(f"cannot write {self._path(number)}: {error.strerror}") from None
        self._changed.discard(number)
