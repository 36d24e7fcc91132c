"""Scoring a journal's steps, and going on from an earlier score against the same reference."""

import copy
import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np

from rtpace.core.arrays import Flags, Floats, Ints, Records, State
from rtpace.core.models import Model
from rtpace.host.user_code import failure
from rtpace.journal.store.costs import StepCosts
from rtpace.journal.store.file import SCORES
from rtpace.journal.store.journal import Journal
from rtpace.journal.streaming.keeping import Keeper
from rtpace.journal.streaming.walk import Walk
from rtpace.measure.references import PlannerReference, Reference, reference_for
from rtpace.measure.references.cache import ReferenceCache
from rtpace.measure.tce.cost import Cost, OnProgress, ScoredSteps
from rtpace.measure.tce.sampled import SampledCosts
from rtpace.measure.tce.summed import SummedCosts
from rtpace.measure.totals.marked import Marked

VERSION = 1
BATCH_BYTES = 8 * 2**20
SAVE_EVERY_STEPS = 2**22
"""So that Ctrl-C does not undo a long score."""

_SCORING = "scoring against the plant's model"
_READING_SHARE_OF_PLANNER = 0.1
_Result = TypeVar("_Result")


class Standard(NamedTuple):
    """What a run is scored against."""

    key: str | None
    """All that the references depend on. None if that cannot be said."""
    references: Callable[[], Sequence[Reference]]
    """One for each plant. They repeat, if there are more plants."""
    gamma: float


class _Solutions:
    """A store that notes what is asked of it, and gives plants with the same solution the same arrays."""

    def __init__(self) -> None:
        self.asked: list[str] = []
        self._cache, self._held = ReferenceCache(), dict[str, Mapping[str, Floats] | None]()

    def get(self, key: str) -> Mapping[str, Floats] | None:
        self.asked.append(key)
        self._held[key] = self._held.get(key) or self._cache.get(key)
        return self._held[key]

    def put(self, key: str, arrays: Mapping[str, Floats]) -> None:
        self._held[key] = arrays
        self._cache.put(key, arrays)


def solved(models: Sequence[Model], gamma: float, threads: int) -> Standard:
    """A solution's key holds all that the solver saw of the model, so it also tells plants and edits apart."""
    solutions, alike, references, digest = _Solutions(), dict[str, Reference](), list[Reference](), hashlib.sha256()
    try:
        for model in models:
            solutions.asked = []
            reference = reference_for(model, gamma, solutions, threads)
            digest.update((key := repr((solutions.asked, getattr(model, "lowest_reward", None)))).encode())
            references.append(
                reference if isinstance(reference, PlannerReference) else alike.setdefault(key, reference)
            )
    except Exception as error:
        raise failure(_SCORING, error) from error
    return Standard(digest.hexdigest(), lambda: references, gamma)


class Scoring:
    def __init__(self, journal: Journal, standard: Standard, forget: Callable[[], object]) -> None:
        """`forget` is called before the costs of another score are overwritten."""
        self._journal, self._standard, self._forget = journal, standard, forget
        header = journal.header
        self._key = [standard.key, standard.gamma, header.config.tce.epsilon, header.seed]
        self._keeper, self._stored = Keeper(journal, "tce", VERSION), StepCosts(journal.path.with_name(SCORES))
        self._walk, self._is_anew = Walk(header), True

    def costs(self, progress: OnProgress) -> dict[int, Cost]:
        """Each plant's. It also stores each step's. Call it once, inside `journal.still()`."""
        journal = self._journal
        count = sum(journal.step_counts().values())
        end = [count, *(list(one.mark) for one in journal.tally.learners)]
        saved = self._keeper.newest(self._usable, self._key) if self._standard.key else None
        if saved and saved["end"] == end:
            return {int(plant): Cost(**cost) for plant, cost in saved["costs"].items()}
        counter = self._counter()
        if saved:
            self._walk.restore(saved["walk"])
            counter.restore(saved["counter"])
            self._is_anew = False
        start = saved_at = self._walk.marks[0].samples
        share = _READING_SHARE_OF_PLANNER if isinstance(counter, SampledCosts) else 1.0

        def state() -> State:
            self._stored.flush()
            return {"walk": self._walk.state(), "counter": copy.deepcopy(counter.state()), "end": None, "pages": []}

        for batch in self._batches(self._walk.settled(journal)):
            self._store(self._explained(lambda: counter.add(*batch)))  # noqa: B023
            progress(share * (self._walk.marks[0].samples - start) / max(count - start, 1))
            if self._walk.marks[0].samples - saved_at >= SAVE_EVERY_STEPS:
                saved_at = self._walk.marks[0].samples
                self._keeper.offer(self._walk.marks, state(), self._key)
        marks, settled = self._walk.marks, state()
        for batch in self._batches(self._walk.to_the_end(journal)):
            self._store(self._explained(lambda: counter.add(*batch)))  # noqa: B023
        rest, costs = self._explained(lambda: counter.finish(lambda done: progress(share + (1 - share) * done)))
        self._is_anew |= isinstance(counter, SampledCosts)  # whose sample is another each time
        self._store(rest)
        self._stored.flush()
        figures = {str(plant): asdict(cost) for plant, cost in costs.items()}
        self._keeper.offer(marks, settled | {"end": end, "pages": self._stored.pages(), "costs": figures}, self._key)
        return costs

    def _usable(self, state: State) -> State | None:
        """Costs that were deleted by hand are written again. A retention deletes them too."""
        return state if self._journal.tally.dropped.steps or set(state["pages"]) <= set(self._stored.pages()) else None

    def _counter(self) -> SummedCosts | SampledCosts:
        header, references = self._journal.header, self._explained(self._standard.references)
        if planners := [one for one in references if isinstance(one, PlannerReference)]:
            return SampledCosts(planners, header.config.tce.epsilon, header.seed)
        return SummedCosts(references, self._standard.gamma, header.config.tce.epsilon)

    @staticmethod
    def _explained(work: Callable[[], _Result]) -> _Result:
        try:
            return work()
        except Exception as error:
            raise failure(_SCORING, error) from error

    def _batches(self, parts: Iterable[Marked]) -> Iterator[tuple[Records, Ints, Flags]]:
        """Large ones, so that each of many plants has enough steps in one to be screened."""
        held: list[Marked] = []
        for marked in chain(parts, [None]):
            held += [marked.produced()] if marked else []
            if (size := sum(one.steps.nbytes for one in held)) >= BATCH_BYTES or (size and not marked):
                steps = self._journal.header.layout.joined(one.steps for one in held)
                positions, flags = zip(*((one.positions, one.delays.delay_step) for one in held), strict=True)
                held = []
                yield steps, np.concatenate(positions), np.concatenate(flags)

    def _store(self, scored: ScoredSteps) -> None:
        if self._is_anew and len(scored.positions):
            self._is_anew = False
            self._forget()
            self._keeper.clear()
            self._stored.remove()
        self._stored.set(scored.positions, scored.costs)
