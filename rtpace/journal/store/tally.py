"""All that a journal knows without reading a step: its facts, and exact totals up to some point."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from rtpace.core.arrays import Ints, Records, State
from rtpace.core.samples import PRIOR_PLANT, Layout, Source
from rtpace.core.snapshot import Phase
from rtpace.journal.store.frames import INTAKE, LINE, Batch, BySource

DROPPED_FACT = "dropped"


class Mark(NamedTuple):
    """How far a learner has come."""

    samples: int = 0
    snapshots: int = 0

    def reaches(self, other: "Mark") -> bool:
        return self.samples >= other.samples and self.snapshots >= other.snapshots


class SourceTotals(NamedTuple):
    steps: int = 0
    """Its next sequence number."""
    time_ns: int = 0
    """Of its last step."""
    episodes: int = 0
    missed: int = 0


@dataclass
class LearnerTotals:
    mark: Mark = field(default_factory=Mark)
    counts: dict[Source, int] = field(default_factory=dict)
    """How many of each source's first steps it is done with."""
    epochs: list[tuple[int, str]] = field(default_factory=list)
    """The last that explored and, if another, the last of all. Each has its first snapshot, and is JSON."""
    policy: int = 0
    """The newest snapshot of the last epoch that has a stored policy."""


@dataclass
class Dropped:
    """The stretches that are no longer there."""

    stretches: list[list[int]] = field(default_factory=list)
    """Each run of them, by its first number and the one after its last."""
    expired: int = 0
    """The plants' steps that gave way to a retention."""
    discarded: int = 0
    """Those that came while the journal was full."""
    steps: int = 0
    """Both, and prior samples too."""
    passing_from: int | None = None
    """While the journal is full: the first stretch that is kept only until nothing needs it."""

    def has(self, number: int) -> bool:
        return any(first <= number < stop for first, stop in self.stretches)

    def add(self, numbers: range) -> None:
        merged: list[list[int]] = []
        for first, stop in sorted([*self.stretches, [numbers.start, numbers.stop]]):
            if merged and first <= merged[-1][1]:
                merged[-1][1] = max(merged[-1][1], stop)
            else:
                merged.append([first, stop])
        self.stretches = merged

    def batch(self) -> Batch:
        return Batch.of_fact(DROPPED_FACT, asdict(self))


@dataclass
class Tally:
    learners: list[LearnerTotals]
    facts: dict[str, str] = field(default_factory=dict)
    """As JSON."""
    sources: dict[Source, SourceTotals] = field(default_factory=dict)

    @classmethod
    def empty(cls, learners: int) -> Self:
        return cls([LearnerTotals() for _ in range(learners)])

    def fact(self, name: str) -> Any:
        return json.loads(self.facts.get(name, "null"))

    @property
    def dropped(self) -> Dropped:
        return Dropped(**self.fact(DROPPED_FACT) or {})

    def count(self, source: Source) -> int:
        return self.sources.get(source, _NO_STEPS).steps

    def by_plant(self, figure: str) -> Counter[int]:
        """One of `SourceTotals`, over each plant's boots."""
        totals = Counter[int]()
        for (plant, _), one in self.sources.items():
            if plant != PRIOR_PLANT:
                totals[plant] += getattr(one, figure)
        return totals

    @property
    def running_s(self) -> float:
        """For how long a plant has run. Unlike the date, this never jumps."""
        return max(self.by_plant("time_ns").values(), default=0) / 1e9

    def add(self, batch: Batch, layout: Layout) -> None:
        self.facts |= {name: json.dumps(value) for name, value in batch.named_facts().items()}
        if batch.steps:
            self._add_steps(layout.records(batch.steps))
        intake, lines = np.frombuffer(batch.intake, INTAKE), np.frombuffer(batch.lines, LINE)
        for learner, totals in enumerate(self.learners if batch.intake or batch.lines else ()):
            own = intake if len(self.learners) == 1 else intake[intake["learner"] == learner]
            if len(own):
                totals.mark = totals.mark._replace(samples=int(own["position"][-1]) + 1)
                totals.counts |= BySource(own).next_sequences()
            _add_lines(totals, lines, lines["learner"] == learner, batch.attached)

    def _add_steps(self, steps: Records) -> None:
        each = BySource(steps)
        lasts = each.sources, each.lasts("sequence"), each.lasts("time_ns")
        sums = each.sums(steps["terminated"] | steps["truncated"]), each.sums(steps["missed"])
        for source, sequence, time_ns, episodes, ticks in zip(*lasts, *sums, strict=True):
            before = self.sources.get(source, _NO_STEPS)
            self.sources[source] = SourceTotals(
                sequence + 1, time_ns, before.episodes + episodes, before.missed + ticks
            )

    def state(self) -> State:
        learners = [
            {
                "mark": one.mark,
                "counts": _table(((*source, count) for source, count in one.counts.items()), 3),
                "epochs": one.epochs,
                "policy": one.policy,
            }
            for one in self.learners
        ]
        sources = _table(((*source, *totals) for source, totals in self.sources.items()), 6)
        return {"facts": self.facts, "sources": sources, "learners": learners}

    @classmethod
    def restored(cls, state: State) -> Self:
        learners = [
            LearnerTotals(
                Mark(*one["mark"]),
                {(plant, boot): count for plant, boot, count in one["counts"].tolist()},
                [(number, text) for number, text in one["epochs"]],
                one["policy"],
            )
            for one in state["learners"]
        ]
        sources = {(plant, boot): SourceTotals(*rest) for plant, boot, *rest in state["sources"].tolist()}
        return cls(learners, dict(state["facts"]), sources)


_NO_STEPS = SourceTotals()


def _table(rows: Iterator[tuple[int, ...]], width: int) -> Ints:
    """Row by row, so that other threads get their turns."""
    return np.fromiter(rows, np.dtype((np.int64, width)))


def _add_lines(totals: LearnerTotals, lines: Records, own: Records, attached: bytes) -> None:
    if not own.any():
        return
    last = lines[np.flatnonzero(own)[-1]]
    totals.mark = Mark(max(totals.mark.samples, int(last["processed"])), int(last["number"]))
    sizes = lines["epoch_bytes"] + lines["policy_bytes"]
    rows = np.flatnonzero(own & (sizes > 0))
    for line, start in zip(lines[rows], (sizes.cumsum() - sizes)[rows].tolist(), strict=True):
        number = int(line["number"])
        if text := attached[start : start + line["epoch_bytes"]].decode():
            explored = totals.epochs[:1] if _exploits(text) else []
            totals.epochs = [*(one for one in explored if not _exploits(one[1])), (number, text)]
        totals.policy = number if line["policy_bytes"] else 0


def _exploits(epoch: str) -> bool:
    return bool(json.loads(epoch)["phase"] == Phase.EXPLOITING)
