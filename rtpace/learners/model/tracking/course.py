"""The learning of one kind of plant: when to fit, when to probe, and when to forget.

It probes each output until its effect shows, nudges the set points until that is certain enough, and then only
listens. It fits again when the loop has moved, or is predicted badly. If the newest data has a model of its own that is
far better, the plant has changed, and the rest is forgotten.
"""

import copy
from collections.abc import Generator
from dataclasses import replace

import numpy as np

from rtpace.core.arrays import Floats, Records, State
from rtpace.core.goal.recall import RECALL_STEPS
from rtpace.core.samples import PRIOR_PLANT, Chooser
from rtpace.cython_ext.tracking import Drive
from rtpace.learners.model.tracking.fitting import Fit, fitted
from rtpace.learners.model.tracking.guesses import candidate_paths
from rtpace.learners.model.tracking.history import PIECE_ROWS, Data, LoopHistory
from rtpace.learners.model.tracking.planner import Planner
from rtpace.learners.model.tracking.policy import TrackingPolicy
from rtpace.learners.model.tracking.remarks import SETTLED_DOUBT
from rtpace.learners.model.tracking.strategy import (
    FIRST_HOLD_STEPS,
    FIRST_PLAN_SAMPLES,
    MAX_UPSETS,
    PROBE_SHARE,
    PROBE_STEPS,
    Context,
    LoopStrategy,
    aimed_readings,
    first_middles,
    probe_shares,
    shares_of,
)
from rtpace.learners.model.tracking.surprises import STUCK_ROWS, check_of, is_change, is_spoiled, is_surprising
from rtpace.learners.saved import Saved

EXPLORING_GROWTH, SETTLED_GROWTH = 0.15, 0.2
"""The share by which the data grows between two fits."""
LOOK_SAMPLES = 16
SETTLING_ROWS = 40
"""And twice the dead time. With fewer it has not settled, whatever it thinks it knows."""
USABLE_DOUBT = 0.5
MAX_HOLD_STEPS = 64
SIDE_PROBE_STEPS = 160
"""After so many it gives up on an output, if another one works."""
FRUITLESS_STEPS = 300
"""While nothing has an effect, older ones are forgotten, so that a fault does not outlast its repair."""
NUDGE_REACH, NUDGE_ERRORS = 0.03, 5
CHANGE_ROWS = 30
"""After a surprise, it waits for so many before it judges."""
MAX_CHECKS = 3
"""In a row. The first may drown in the surprise that called for it."""
FIRST_CALMNESS = -2.0


class LoopCourse:
    def __init__(self, policy: TrackingPolicy, context: Context) -> None:
        self._policy, self._goal, self._context = policy, policy.goal, context
        self._history = LoopHistory(self._goal, 0)
        self._waiting: list[Records] = []
        self._count = self._fitted_rows = 0
        self._sequences: dict[int, int] = {}
        """Of each plant's newest sample."""
        self._changed_at = 0
        """The count of samples at which the operator said that the plant had changed, until that is acted on."""
        self._begin(policy.strategies.get(context))

    def _begin(self, strategy: LoopStrategy | None) -> None:
        policy, history = self._policy, self._history
        self._strategy = strategy or LoopStrategy.blank(policy.goal, len(policy.names))
        figures = self._strategy.figures
        history.first, self._tried = int(figures.forgotten), figures.tried
        history.upsets.clear()
        history.upsets.extend((int(start), int(stop)) for start, stop in self._strategy.upsets if stop > start)
        self._is_catching_up = strategy is not None
        """Until its first plan after a restart, it cannot tell whether a sample was a probe."""
        self._due = figures.planned + (LOOK_SAMPLES if strategy else FIRST_PLAN_SAMPLES)
        self._lively_rows = history.lively_rows
        """This and `_fitted_rows` are as they were at the last fit."""
        self._pairs = np.where(self._strategy.doubts[:, None] < USABLE_DOUBT, -1.0, self._strategy.probes[:, :2])
        """The shares between which each output has been probed, or -1."""
        self._surprised_since: int | None = None
        self._checks = 0
        """In a row, the present one included."""
        self.is_due = False
        self._retries = policy.explores and not (figures.is_exploring or self._strategy.has_effect.any(axis=0).all())
        """A restart tries an idle output again, since its wiring may have been mended."""

    def take_up(self, strategy: LoopStrategy) -> None:
        if strategy.figures != self._strategy.figures:
            if strategy.figures.forgotten > self._history.first:
                self._changed_at = 0
            self._take_waiting()
            self._begin(strategy)
        self._is_catching_up = True
        if self._count >= self._strategy.figures.planned + LOOK_SAMPLES:
            self._look()

    def relearn(self) -> None:
        if self._count > self._history.first:  # or else it took up a strategy from after this change
            self._changed_at = self._count

    def allow_for_losses(self) -> None:
        figures, history = self._strategy.figures, self._history
        if (lost := figures.planned - self._count) > 0:
            history.first, self._due = int(max(figures.forgotten - lost, 0)), min(self._due, self._count + LOOK_SAMPLES)
            history.upsets.clear()
            self._amend(planned=self._count, forgotten=history.first)

    def state(self) -> State:
        history = copy.deepcopy(self._history)  # what it finds lively depends on when it takes the samples
        if self._waiting:
            history.add(np.concatenate(self._waiting, dtype=self._waiting[0].dtype))
        sequences = np.array(list(self._sequences.items()), np.int64).reshape(-1, 2)
        return {"context": np.array(self._context, float), "history": history.state(), "sequences": sequences}

    def progress(self) -> State:
        return {
            "tried": float(self._tried),
            "due": float(self._due),
            "lively_rows": int(self._lively_rows),
            "fitted_rows": self._fitted_rows,
            "pairs": self._pairs.copy(),
            "surprised_since": self._surprised_since,
            "checks": self._checks,
            "changed_at": self._changed_at,
            "is_due": self.is_due,
            "is_catching_up": self._is_catching_up,
        }

    def restore(self, saved: Saved) -> None:
        self._history.restore(saved.part("history"), len(self._policy.names))
        self._count, self._sequences = self._history.count, dict(saved.array("sequences", np.int64, None, 2).tolist())
        self._tried, self._due = saved.number("tried"), saved.number("due")
        self._lively_rows, self._fitted_rows = saved.count("lively_rows"), saved.count("fitted_rows")
        self._pairs = saved.array("pairs", np.float64, *self._pairs.shape)
        saved.check("probing", self._tried >= 0 and self._pairs.max() <= 1)
        self._surprised_since = saved.count("surprised_since") if saved.has("surprised_since") else None
        self._checks, self._changed_at = saved.count("checks"), saved.count("changed_at")
        self.is_due, self._is_catching_up = saved.flag("is_due"), saved.flag("is_catching_up")

    @property
    def _is_told_to_forget(self) -> bool:
        """Only once there is enough for a model. A frozen strategy stays."""
        return 0 < self._changed_at <= self._count - CHANGE_ROWS * self._plants and self._policy.explores

    @property
    def _plants(self) -> int:
        return max(len(self._sequences), 1)

    def add(self, records: Records) -> None:
        figures, live = self._strategy.figures, records[records["plant"] != PRIOR_PLANT]
        self._sequences.update(zip(live["plant"].tolist(), live["sequence"].tolist(), strict=True))
        if figures.is_exploring and not self._is_catching_up:
            is_own = (live["chooser"] == Chooser.POLICY) | (live["chooser"] == Chooser.SLEWED)
            self._tried += np.count_nonzero(is_own) / self._plants
        self._waiting.append(records.copy())
        self._count += len(records)
        if self._count >= self._due or self._has_probed_enough():
            self._look()
        elif self._count - self._history.count >= 16 * PIECE_ROWS:
            self._take_waiting()

    def _look(self) -> None:
        self._take_waiting()
        if not self.is_due:
            self._due, is_exploring = self._count + LOOK_SAMPLES, bool(self._strategy.figures.is_exploring)
            self.is_due = is_exploring or self._retries or self._is_told_to_forget or bool(self._has_news())

    def _has_probed_enough(self) -> bool:
        """After a long log, the data would take long to grow by its share."""
        enough = max((1 + 2 * EXPLORING_GROWTH) * self._strategy.figures.tried + 2, FIRST_PLAN_SAMPLES)
        return self._tried >= enough and not self._checks and bool(self._strategy.is_probed.any())

    def _take_waiting(self) -> None:
        if self._waiting:
            self._history.add(np.concatenate(self._waiting, dtype=self._waiting[0].dtype))
            self._waiting.clear()

    def _has_news(self) -> bool:
        history, strategy = self._history, self._strategy
        if strategy.has_effect.any() and self._surprised_since is None:
            since = history.count - LOOK_SAMPLES
            if is_surprising(strategy, history.data(RECALL_STEPS + LOOK_SAMPLES).since(since)):
                self._surprised_since = since
        if self._surprised_since is not None and history.count - self._surprised_since >= CHANGE_ROWS:
            return True
        return history.lively_rows - self._lively_rows >= max(SETTLED_GROWTH * self._fitted_rows, PIECE_ROWS // 2)

    def plan(self) -> Generator[None, None, LoopStrategy]:
        """Yields after each small piece of work, between which samples may be added."""
        self._take_waiting()
        history, since, checks = self._history, self._surprised_since, self._checks
        if self._is_told_to_forget:
            self._explore_anew(self._changed_at)
            self._changed_at, since = 0, None
        elif self._retries and self._strategy.has_effect.any():
            self._explore_anew(history.first)
        elif self._retries:
            self._strategy = LoopStrategy.blank(self._goal, len(self._policy.names))
            self._explore_anew(history.count)
            self._pairs = self._strategy.probes[:, :2]
        if self._tried > FRUITLESS_STEPS and not self._strategy.has_effect.any():
            history.first = max(history.first, history.count - FRUITLESS_STEPS * self._plants)
        data, self._lively_rows, planned = history.data(), history.lively_rows, history.count
        self._amend(planned=planned, tried=self._tried)
        self._surprised_since, self._checks = None, 0
        self._is_catching_up = self._retries = False
        if data.size >= FIRST_PLAN_SAMPLES - 2:
            fits = yield from self._fit(data)
            if since is not None and data.since(since).size >= CHANGE_ROWS // 2:
                fits = yield from self._explained(fits, since, checks > 0)
            planner, self._fitted_rows = Planner(self._policy, fits), fits[0].data.size
            was_checked = self._strategy.is_probed & (checks > 0)
            if since is not None or not self._knows_better(planner):
                self._strategy = yield from self._revised(planner, fits[0].data)
            if since is not None and checks < MAX_CHECKS and not self._strategy.figures.is_exploring:
                newest = history.data(planner.delay + STUCK_ROWS)
                if check := check_of(self._strategy, planner, newest, was_checked):
                    self._strategy, self._surprised_since, self._checks = check, planned, checks + 1
        return self._finished(planned)

    def _knows_better(self, planner: Planner) -> bool:
        """A loop that only answers loads can blur its model, which must not replace one that still predicts well."""
        is_blurred = planner.doubts > np.maximum(self._strategy.doubts, SETTLED_DOUBT / 2)
        return not self._strategy.figures.is_exploring and bool(is_blurred.any())

    def _revised(self, planner: Planner, data: Data) -> Generator[None, None, LoopStrategy]:
        figures, was_usable = self._strategy.figures, self._strategy.doubts < USABLE_DOUBT
        start = figures if was_usable.any() else figures._replace(calmness=FIRST_CALMNESS, haste=0)
        strategy = yield from planner.tuned(start)
        if not figures.is_exploring and (was_usable & ~strategy.has_effect.any(axis=0)).any():
            self._explore_anew(self._history.first)
        if self._strategy.figures.is_exploring:
            return self._exploring(strategy, planner, data)
        return strategy

    def _finished(self, planned: int) -> LoopStrategy:
        """Sets the time of the next plan, and adds what a restarted learner and a lone controller need."""
        figures, history = self._strategy.figures, self._history
        if self._checks:  # it begins only now, however long the plan took
            self._due = self._count + max(CHANGE_ROWS, 3 * figures.hold_steps) * self._plants
        elif figures.is_exploring:
            self._due = planned + max(2.0, EXPLORING_GROWTH * self._fitted_rows)
        else:
            self._due = planned + LOOK_SAMPLES
        self._amend(forgotten=history.first, last_probe=max(self._sequences.values(), default=0) + PROBE_STEPS)
        self.is_due = False
        upsets = [*history.upsets, *[(0, 0)] * (MAX_UPSETS - len(history.upsets))]
        return replace(self._strategy, upsets=np.array(upsets, float))

    def _amend(self, **figures: float) -> None:
        self._strategy = replace(self._strategy, figures=self._strategy.figures._replace(**figures))

    def _explore_anew(self, first: int) -> None:
        self._history.first, self._tried = first, 1  # 0 would mean that it has never acted
        self._pairs = np.full_like(self._pairs, -1.0)
        self._amend(is_exploring=1, tried=1)

    def _explained(self, whole: list[Fit], since: int, was_checking: bool) -> Generator[None, None, list[Fit]]:
        """The fits to go on with, after the samples from `since` on were a surprise."""
        history, data = self._history, whole[0].data
        own, older = (yield from self._fit(data.since(since))), data.without(since, history.count)
        set_points = own[0].data.rows[own[0].data.counts][:, [track.set_point for track in self._goal.tracks]]
        is_excited = was_checking or bool(np.ptp(set_points, axis=0).any())
        if any(is_change(*each, is_excited) for each in zip(self._strategy.models, whole, own, strict=True)):
            self._explore_anew(since)
            return own
        if older.size >= CHANGE_ROWS and is_spoiled(self._strategy, whole, older):
            history.upsets.append((since, history.count))
            return (yield from self._fit(older))
        return whole

    def _fit(self, data: Data) -> Generator[None, None, list[Fit]]:
        goal, strategy, fits = self._goal, self._strategy, []
        candidates = candidate_paths(goal, data)
        for reading, earlier, acts in zip(aimed_readings(goal), strategy.models, strategy.has_effect, strict=True):
            fits.append((yield from fitted(goal, reading, data, candidates, earlier if acts.any() else None)))
        return fits

    def _exploring(self, strategy: LoopStrategy, planner: Planner, data: Data) -> LoopStrategy:
        """With the probes and nudges that are still needed."""
        tried, doubts = self._strategy.figures.tried, strategy.doubts
        figures, is_usable = strategy.figures._replace(tried=tried), doubts < USABLE_DOUBT
        is_probed = ~is_usable & (tried < (SIDE_PROBE_STEPS if is_usable.any() else PROBE_STEPS))
        is_nudged = bool((doubts[is_usable] > SETTLED_DOUBT).any()) and tried < PROBE_STEPS
        is_young = data.size < SETTLING_ROWS + 2 * planner.delay
        if not (is_probed.any() or is_nudged or is_young):
            return replace(strategy, figures=figures._replace(is_exploring=0.0))
        shares, rests = shares_of(data.rows[data.counts], strategy), strategy.drives[:, Drive.O_REST]
        self._pairs = np.where(is_probed[:, None], self._probe_pairs(shares), self._pairs)
        pairs = np.where(is_probed[:, None], self._pairs, -1.0)
        floors = (shares.min(axis=0) - 2 * PROBE_SHARE).clip(0, rests)
        ceilings = (shares.max(axis=0) + 2 * PROBE_SHARE).clip(rests, 1)
        nudges = np.maximum(NUDGE_REACH * planner.reaches, NUDGE_ERRORS * planner.errors)
        if is_probed.any() or not is_nudged:
            nudges[:] = 0
        doubling_steps = min(max(FIRST_HOLD_STEPS, 2 ** int(tried // 4).bit_length()), MAX_HOLD_STEPS)
        hold_steps = doubling_steps if is_probed.any() else planner.delay + planner.horizon // 3
        figures = figures._replace(is_exploring=1.0, hold_steps=float(max(hold_steps, self._goal.dwell_steps)))
        return replace(strategy, probes=np.column_stack([pairs, floors, ceilings]), nudges=nudges, figures=figures)

    def _probe_pairs(self, shares: Floats) -> Floats:
        """About the level that another controller held. Its own is no guide: a dead sensor drives that to the end."""
        before = self._strategy
        middles = np.median(shares[-PIECE_ROWS:], axis=0).clip(PROBE_SHARE, 1 - PROBE_SHARE)
        if not before.figures.tried:
            return probe_shares(self._goal, middles, PROBE_SHARE)
        lows, highs = np.sort([before.drives[:, Drive.O_REST], first_middles(before.drives)], axis=0)
        pairs = probe_shares(self._goal, middles.clip(lows, highs), PROBE_SHARE)
        return np.where(self._pairs >= 0, self._pairs, pairs)
