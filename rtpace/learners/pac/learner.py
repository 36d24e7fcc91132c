"""Algorithm 2: samples in, snapshots out."""

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rtpace.core.arrays import Flags, Ints, Records
from rtpace.core.messages import Changes, Publication, Snapshot
from rtpace.core.samples import Layout, Source
from rtpace.cython_ext.kernels import SampleSet, Units, floored_log10
from rtpace.learners.pac.planning import MAX_SAMPLES, Plan, plan
from rtpace.learners.pac.rule import ARITHMETIC, Rule
from rtpace.learners.screen.suspects import SLICE_ROWS as SLICE_ROWS
from rtpace.learners.screen.suspects import Screen, without

UNTIL_CONVERGED = 2**62


class Learner:
    """A bit-exact function of the order of its samples and of the work allowed before each snapshot."""

    def __init__(self, rule: Rule, layout: Layout) -> None:
        self.rule = rule
        self.layout = layout
        self.samples = SampleSet(rule.metric.space(), rule)
        self.processed = 0
        self.includes: dict[Source, int] = {}
        self.update = False
        """The paper's update flag: the last snapshot is not the fixed point of the samples so far."""
        self.epoch = 0
        self.published = 0
        """The number of the last snapshot."""
        self._published_includes: tuple[int, dict[Source, int]] = (0, {})

    @property
    def units(self) -> Units:
        return self.samples.solver.units

    def ingest(self, records: Records, suspect: Flags | None = None) -> Flags:
        """Lines 4 to 12. Returns which samples are updating. The `suspect` are counted, and not learned from."""
        frozen = self.rule.planned or (self.rule.frozen and self.processed >= self.rule.tuned_on)
        if frozen:
            updating = np.zeros(len(records), bool)
        elif suspect is None:
            updating = self._admit(records)
        else:
            updating = np.zeros(len(records), bool)
            updating[~suspect] = self._admit(without(records, suspect))
        self.processed += len(records)
        sources = zip(records["plant"].tolist(), records["boot"].tolist(), strict=True)
        self.includes.update(zip(sources, records["sequence"].tolist(), strict=True))
        self.update = self.update or True in updating.tolist()
        return updating

    def _admit(self, records: Records) -> Flags:
        layout, rewards = self.layout, records["reward"]
        return self.samples.ingest(
            layout.inputs(records),
            records["action"],
            floored_log10(rewards, self.rule.reward_log_floor) if self.rule.reward_log_floor else rewards,
            layout.inputs(records, "next_"),
            records["terminated"].view(np.uint8),
            records["next_mask"] if layout.mask_bytes else None,
            records["next_bound"][:, 0] if layout.bounds else None,
        )

    def follow(self, planned: Plan) -> None:
        """Replace the units. A step that ends at once with its value as the reward makes a unit of that value."""
        self.rule = planned.rule
        self.samples = SampleSet(self.rule.metric.space(), replace(self.rule, radius=0.0))
        ends = np.ones(len(planned.values), np.uint8)
        self.samples.ingest(planned.inputs, planned.actions, planned.values, planned.inputs, ends, None, None)

    def revise(self, rebuilt: "Learner") -> None:
        """Start an epoch from a `fed_learner` of the same samples. Publish next."""
        assert rebuilt.processed == self.processed
        self.rule, self.samples = rebuilt.rule, rebuilt.samples
        self.epoch = self.published + 1
        self.update = True

    def publish(self, work_budget: int = UNTIL_CONVERGED) -> tuple[Snapshot, Publication]:
        """Lines 13 to 19: iterate, and return what changed since the last snapshot."""
        solver = self.samples.solver
        work = solver.iterate(work_budget)
        converged = solver.converged
        self.update = not converged
        self.published = number = self.published + 1
        self._published_includes = self.processed, dict(self.includes)
        changes = Changes(*solver.take_changes())
        rule = self.rule if number == self.epoch else None
        units, refused = self.units.count, self.samples.refused
        return (
            Snapshot(number, self.epoch, converged, *self._published_includes, changes, rule),
            Publication(number, self.processed, work, converged, units, refused, changes.digest(), rule),
        )

    def whole_snapshot(self) -> Snapshot:
        """The last snapshot again, for a controller that has none. Publish first if a sample was updating since."""
        changes = Changes(*self.units.contents())
        return Snapshot(self.published, self.epoch, not self.update, *self._published_includes, changes, self.rule)


def fed_learner(rule: Rule, layout: Layout, steps: Records, rows: Ints) -> Learner:
    """A new learner that has ingested these rows, in this order."""
    return fed_in_slices(rule, layout, len(rows), lambda start, stop: steps[rows[start:stop]])


def fed_in_slices(rule: Rule, layout: Layout, count: int, read: Callable[[int, int], Records]) -> Learner:
    """A new learner that has ingested `count` samples. `read(start, stop)` gives them, once each and in order.

    Of the first `rule.tuned_on`, it leaves out the suspects. The rest it takes as a running learner would.
    """
    was_unscreened, rule, left_out = rule.arithmetic == 1, replace(rule, arithmetic=ARITHMETIC), 0
    learner, screen, screened = Learner(rule, layout), Screen(rule, layout), min(rule.tuned_on, count)
    stride, evidence = rule.tuned_on // MAX_SAMPLES + 1, bytearray()
    for start in range(0, screened, SLICE_ROWS):
        records = read(start, min(start + SLICE_ROWS, screened))
        suspect = screen.judge(records).flags
        learner.ingest(records, suspect)
        left_out += int(np.count_nonzero(suspect))
        if rule.planned:
            evidence += without(records, suspect)[::stride].tobytes()
    if left_out and was_unscreened and rule.frozen:
        logging.getLogger("rtpace").warning(
            "this policy differs from the one that an earlier rtpace learned from the same run, because it leaves out "
            "suspect samples (%d). `rtpace score` names them",
            left_out,
        )
    if evidence:
        learner.follow(plan(rule, layout, layout.records(memoryview(evidence))))
    learner.samples.solver.iterate(UNTIL_CONVERGED)  # the slow part of a revision, done before it is published
    for start in range(screened, count, SLICE_ROWS):
        learner.ingest(read(start, min(start + SLICE_ROWS, count)))
    return learner
