"""From a journal to a run's view, in bounded memory. A report reads to the end at once, and a live page bit by bit."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, FiniteFloat, ValidationError

from rtpace.core.arrays import State
from rtpace.core.errors import InputError, RtpaceError
from rtpace.core.samples import PRIOR_PLANT
from rtpace.core.snapshot import last_explored
from rtpace.host.progress import Meter
from rtpace.host.text import counted
from rtpace.journal.learned import learned_policy, stored_policy
from rtpace.journal.run_folder import SUMMARY_NAME
from rtpace.journal.store.journal import Journal
from rtpace.journal.streaming.keeping import Keeper
from rtpace.journal.streaming.span import Span, before_boots, steps_in
from rtpace.journal.streaming.totals import KeptTotals
from rtpace.journal.streaming.walk import Walk, is_controllers
from rtpace.learners.publisher import Publisher
from rtpace.measure.goal.responses import learned_responses
from rtpace.measure.summary import deletion_text
from rtpace.measure.tce.cost import NO_STEPS, ScoredSteps
from rtpace.measure.totals.marked import Marked
from rtpace.report.page.policy_map import is_mappable, policy_map
from rtpace.report.page.view import RunView, Trace
from rtpace.report.references import References

VERSION = 1
REPLAYED_POINTS = 200


class _Score(BaseModel):
    on_delay_steps: FiniteFloat
    on_other_steps: FiniteFloat
    standard_error: FiniteFloat | None
    reference: Literal["exact", "grid", "planner", "learned"]
    unscored_steps: int = 0


class _Summary(BaseModel):
    """The part of summary.json that the journal does not hold."""

    format: Literal[1]
    steps: int
    tce: _Score | None


def _read_summary(path: Path) -> _Summary | None:
    try:
        return _Summary.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, ValidationError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is damaged, or from a newer rtpace"
        raise InputError(f"cannot read {path}: {cause}. `rtpace score` writes it again") from None


def _new_view(journal: Journal, name: str, trace: Trace) -> RunView:
    return RunView(
        name, journal.header, journal.header.epoch, "controller" if is_controllers(journal) else "run", "", trace
    )


def _note_present(view: RunView, journal: Journal) -> None:
    """What the journal says without a step being read."""
    view.header, view.explored = journal.header, last_explored(journal.epochs(0, as_configured=False))
    view.failure = (journal.fact("outcome") or {}).get("error") or ""
    view.trace.prior_samples = sum(count for (plant, _), count in journal.step_counts().items() if plant == PRIOR_PLANT)
    view.trace.steps_before = before_boots(journal.tally, "steps")
    view.trace.has_holes = journal.has_holes


def _stored_costs(journal: Journal, parts: Iterable[Marked]) -> Iterator[tuple[Marked, ScoredSteps]]:
    stored = journal.step_costs()
    for marked in map(Marked.produced, parts):
        costs = stored.get(marked.positions)
        scored = ~np.isnan(costs)
        yield marked, ScoredSteps(marked.positions[scored], costs[scored], marked.delays.delay_step[scored])


def _add_reference(view: RunView, references: References | None) -> None:
    may_have_model = view.tce_reference != "learned" if view.tce_reference else view.header.config.tce.enabled
    if view.trace.has_episodes and may_have_model:
        references = references or References(view.header)
        view.reference_return = references.mean_return(view.trace.returns.starts)
        view.notes += filter(None, [references.problem])


class ViewReader:
    """Its totals go on from those that the run keeps, and its charts from an earlier report's.

    Make it, and call it, inside `journal.still()`.
    """

    def __init__(self, journal: Journal, name: str) -> None:
        self._kept = KeptTotals.of(journal)
        header, totals = journal.header, self._kept.totals

        def restored(state: State) -> tuple[Walk, Trace]:
            walk, trace = Walk(header), Trace(header, totals)
            walk.restore(state["walk"])
            trace.restore(state["trace"])
            return walk, trace

        self._walk, trace = Keeper(journal, "charts", VERSION).newest(restored) or (Walk(header), Trace(header, totals))
        self._saved_marks, self.view = self._walk.marks, _new_view(journal, name, trace)
        self._stored_number, self.stored = -1, b""
        """The first learner's newest policy, if it is not bit-exact."""

    def follow(self, journal: Journal, most_steps: float = np.inf, meter: Meter | None = None) -> bool:
        """As far as the learners have come, or for about so many steps. Returns whether it is still behind."""
        view, kept, is_behind = self.view, self._kept, False
        _note_present(view, journal)
        for counts in (kept.follow(journal), map(view.trace.add, self._walk.settled(journal))):
            done = 0
            for count in counts:
                if meter:
                    meter.add(count)
                if (done := done + count) >= most_steps:
                    is_behind = True
                    break
        view.count_losses(journal)
        view.units, view.refused_units = kept.walk.lasts[0].units, kept.walk.lasts[0].refused
        view.outlook = None if view.origin == "controller" else kept.totals.settling.figures()
        if (number := journal.tally.learners[0].policy) != self._stored_number:
            self._stored_number, self.stored = number, stored_policy(journal)
            view.responses = learned_responses(view.explored.recipe, self.stored)
        view.notes = list(filter(None, [self._deletion_note(journal)]))
        return is_behind

    def _deletion_note(self, journal: Journal) -> str:
        dropped, left_out = journal.tally.dropped, self.view.trace.left_out
        if not (gone := deletion_text(dropped.expired, dropped.discarded)):
            return ""
        if self.view.origin == "controller" or self._kept.has_missed:
            scope = f"The totals do not cover all of its {journal.tally.by_plant('steps').total():,} steps"
        elif left_out:
            scope = f"The totals are of the whole run, but the charts leave out {counted(left_out, 'step')}"
        else:
            scope = "The totals and the charts are still of the whole run"
        return f"Some steps are no longer stored: {gone}. {scope}."

    def diagnose(self, journal: Journal) -> None:
        if self.view.origin != "controller":
            self.view.findings = self._kept.findings(journal)

    def finish(self, journal: Journal, references: References | None = None, saves: bool = False) -> RunView:
        """The run as it stands, whether it has ended, is going on or was killed. It cannot follow any more."""
        view, kept, trace = self.view, self._kept, self.view.trace
        summary, outcome = _read_summary(journal.path.with_name(SUMMARY_NAME)), journal.fact("outcome") or {}
        count = sum(journal.step_counts().values())
        self.follow(
            journal, meter=Meter("reading", 2 * count - kept.walk.marks[0].samples - self._walk.marks[0].samples)
        )
        view.state = "a controller's journal" if view.origin == "controller" else outcome.get("status", "unfinished")
        if view.origin == "run" and count and not journal.has_steps():
            view.origin, view.replay = "replay", outcome.get("replay")
            if view.has_units and not trace.units.count:
                _add_replayed_units(view, journal)
        if saves:
            with contextlib.suppress(RtpaceError):  # a folder that cannot be written to only costs time
                kept.save(journal)
            if self._walk.marks != self._saved_marks:
                state = {"walk": self._walk.state(), "trace": trace.state()}
                Keeper(journal, "charts", VERSION).offer(self._walk.marks, state)
        kept.finish(journal)
        for marked in self._walk.to_the_end(journal):
            trace.add(marked)
        trace.level_units(view.units)
        view.outlook = view.outlook and kept.totals.settling.figures()
        view.tce_reference = None
        if view.origin == "run" and summary and summary.tce:
            self._add_costs(journal, summary.steps, summary.tce, saves)
        self.diagnose(journal)
        if view.units and is_mappable(view.header) and len(samples := trace.sample.steps):
            view.policy_map = policy_map(view.header, view.explored.recipe, learned_policy(journal), samples)
        _add_reference(view, references)
        return view

    def _add_costs(self, journal: Journal, steps: int, score: _Score, saves: bool) -> None:
        """A new score may have changed any step's, so they are then read again."""
        view, trace, keeper = self.view, self.view.trace, Keeper(journal, "costcharts", VERSION)
        key = [steps, score.model_dump(), trace.start]
        if not keeper.newest(trace.restore_costs, key):
            trace.forget_costs()
            sampled, meter = [NO_STEPS], Meter("reading the costs", trace.steps)
            for marked, scored in _stored_costs(journal, steps_in(journal, None)):
                (sampled.append if score.reference == "planner" else trace.add_costs)(scored)
                meter.add(len(marked.steps))
            trace.add_costs(_scaled(ScoredSteps._make(map(np.concatenate, zip(*sampled, strict=True))), score))
            if saves:
                keeper.offer(self._walk.marks, trace.costs_state(), key)
        view.tce_reference, view.tce_error = score.reference, score.standard_error
        view.scored_tce = score.on_delay_steps, score.on_other_steps
        if steps < trace.steps:
            view.notes.append(f"TCE covers the first {steps:,} steps: `rtpace score` brings it up to date.")
        if score.unscored_steps:
            view.notes.append(
                f"TCE leaves out {counted(score.unscored_steps, 'step')}, deleted before they were scored."
            )


def _scaled(sampled: ScoredSteps, score: _Score) -> ScoredSteps:
    """Each step of a planner's sample stands for as many as the others on its side."""
    for side, total in ((sampled.delay_step, score.on_delay_steps), (~sampled.delay_step, score.on_other_steps)):
        sampled.costs[side] *= total / (sampled.costs[side].sum() or 1.0)
    return sampled


def _add_replayed_units(view: RunView, journal: Journal) -> None:
    """A replay publishes once, at its end, so the units are counted again as they are made."""
    learner, total = Publisher(view.header.task, view.explored), journal.position(0).samples
    counts, size, meter = [(0, 0)], total // REPLAYED_POINTS + 1, Meter("counting the units", total)
    for part in journal.slices(0, waiting=False):
        for start in range(0, len(part.steps), size):
            learner.ingest(steps := part.steps[start : start + size])
            counts.append((learner.processed, learner.units))
            meter.add(len(steps))
    view.trace.units.add(*np.array(counts).T)


def view_of_span(journal: Journal, name: str, span: Span) -> RunView:
    """Only of its steps, so it has no diagnosis and no policy."""
    summary = _read_summary(journal.path.with_name(SUMMARY_NAME))
    view, meter = _new_view(journal, name, trace := Trace(journal.header)), Meter("reading")
    _note_present(view, journal)
    view.span, view.state, view.failure = span.text, span.text, ""
    score, scored_steps = summary.tce if summary and view.origin == "run" else None, 0
    for marked, scored in _stored_costs(journal, span.parts()):
        meter.add(trace.add(marked))
        view.units = max(int(marked.units[-1]), 0)
        if score and score.reference != "planner" and len(scored.costs):
            trace.add_costs(scored)
            view.tce_reference, scored_steps = score.reference, scored_steps + len(scored.costs)
    view.notes = [f"All figures are of the steps {span.text}."]
    if view.header.config.device:
        view.notes.append("A device's late commands and the limits that it hit are only in the whole run's report.")
    if span.is_cut:
        view.notes.append("Some steps of this range are no longer stored, and are left out.")
    if score and score.reference == "planner":
        view.notes.append("A planner's TCE comes from a sample of the whole run, so a range has none.")
    elif score and scored_steps < trace.steps:
        view.notes.append(f"TCE covers {scored_steps:,} of these steps: `rtpace score` brings it up to date.")
    _add_reference(view, None)
    return view
