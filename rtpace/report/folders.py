"""`rtpace report`: from run folders to one HTML file."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, FiniteFloat, ValidationError

from rtpace.core.arrays import Flags, Floats, Ints
from rtpace.core.errors import InputError
from rtpace.host.whole_files import FileKind, opens_with, replacing
from rtpace.journal.run_folder import SUMMARY_NAME
from rtpace.journal.store.file import journal_path
from rtpace.journal.store.journal import Journal
from rtpace.learners.publisher import Publisher
from rtpace.measure.delay import run_delays
from rtpace.measure.goal.responses import learned_responses
from rtpace.measure.phases import settling_of
from rtpace.measure.record import UNPUBLISHED, RunRecord, learned_policy, units_at
from rtpace.report.page.html import MAX_RUNS, content, page
from rtpace.report.page.policy_map import is_mappable, policy_map
from rtpace.report.page.view import Learning, RunView, Trace
from rtpace.report.references import References

FILE_NAME = "report.html"
REPLAYED_POINTS = 200

_OPENING = r'<!doctype html>\n<html lang="en">\n<head>\n(<(meta|link) .*>\n){4,}<title>[^<]* · rtpace</title>\n<style>'
_REPORT = FileKind("an rtpace report", opens_with(_OPENING.encode()))


class _Score(BaseModel):
    on_delay_steps: FiniteFloat
    on_other_steps: FiniteFloat
    standard_error: FiniteFloat | None
    reference: Literal["exact", "grid", "planner", "learned"]


class _Summary(BaseModel):
    """The part of summary.json that the journal does not hold."""

    format: Literal[1]
    steps: int
    tce: _Score | None


def write_report(run: str | Path | Sequence[str | Path], file: str | Path | None = None) -> Path:
    """Write the report of one run, or one that compares several, and return its path."""
    runs = [Path(run)] if isinstance(run, str | Path) else [Path(one) for one in run]
    if not 1 <= len(runs) <= MAX_RUNS:
        raise InputError(f"a report takes 1 to {MAX_RUNS} runs, not {len(runs)}: `rtpace study` compares more")
    folders = [journal_path(one).parent for one in runs]
    path = Path(file) if file else folders[0] / (FILE_NAME if len(runs) == 1 else "comparison.html")
    if path.suffix.lower() not in (".html", ".htm"):  # which also keeps it off the run's own files
        raise InputError(f"a report is written as .html, and {path} does not end in that")
    with (
        replacing(path, _REPORT) as scratch,
        scratch.open("w", encoding="utf-8", errors="replace", newline="") as output,
    ):
        output.write(page(content([read_view(one, name) for one, name in zip(runs, _names(folders), strict=True)])))
    return path


def _names(folders: list[Path]) -> list[str]:
    """As much of each path as tells them apart."""
    resolved = [folder.resolve() for folder in folders]
    if len({folder.name for folder in resolved}) == len(set(resolved)):
        return [folder.name for folder in resolved]
    return [str(folder.relative_to(os.path.commonpath([one.parent for one in resolved]))) for folder in resolved]


def read_view(run: Path, name: str, references: References | None = None) -> RunView:
    """The run as it stands, whether it has ended, is going on or was killed."""
    with Journal(run) as journal:
        summary = _read_summary(journal.path.with_name(SUMMARY_NAME))  # first, so that it is of no later steps
        record, outcome = journal.read(), journal.fact("outcome") or {}
        costs = journal.costs(record) if summary and summary.tce else None
        role, header, schedule = journal.fact("role"), record.header, record.schedules[0]
        view = RunView(name, header, record.explored, "run", outcome.get("status", "unfinished"), Trace(header))
        view.count_losses(journal)
    view.failure = outcome.get("error") or ""
    if role == "controller":
        view.origin, view.state = "controller", "a controller's journal"
    elif not record.plant_rows and len(record.steps):
        view.origin, view.replay = "replay", outcome.get("replay")
    view.units, view.refused_units = schedule.last.units, schedule.last.refused

    order = _in_order(record)
    if view.origin == "controller":
        view.trace.add(record.steps[order], None)
    elif view.origin == "replay":
        if view.has_units:
            _add_replayed_units(view, record)
    else:
        delay_step = _add_steps(view, record, order)
        if summary and summary.tce and costs is not None:
            _add_costs(view, summary.tce, costs[order], delay_step)
            if summary.steps < len(order):
                view.notes.append(f"TCE covers the first {summary.steps:,} steps: `rtpace score` brings it up to date.")
    if view.origin != "controller":
        view.diagnose(record)
        view.outlook = settling_of(record).figures()
    view.responses = learned_responses(view.explored.recipe, schedule.stored)
    if view.units and is_mappable(header):
        view.policy_map = policy_map(header, view.explored.recipe, learned_policy(record), record.steps)
    may_have_model = view.tce_reference != "learned" if view.tce_reference else header.config.tce.enabled
    if view.trace.has_episodes and may_have_model:
        references = references or References(header)
        view.reference_return = references.mean_return(view.trace.returns.starts)
        view.notes += filter(None, [references.problem])
    return view


def _read_summary(path: Path) -> _Summary | None:
    try:
        return _Summary.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, ValidationError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is damaged, or from a newer rtpace"
        raise InputError(f"cannot read {path}: {cause}. `rtpace score` writes it again") from None


def _in_order(record: RunRecord) -> Ints:
    """The rows of the plants' own steps, as the learner took them. A clock starts again with each boot."""
    order, processed = record.full_order(), len(record.schedules[0].order)
    order[processed:] = order[processed:][np.argsort(record.steps["boot"][order[processed:]], kind="stable")]
    own: Ints = order[record.produced[order]]
    return own


def _add_steps(view: RunView, record: RunRecord, order: Ints) -> Flags:
    """Returns which were delay steps."""
    steps = record.steps
    delay_step, stale_step, lag = (np.zeros(len(steps), kind) for kind in (bool, bool, np.int64))
    for plant, delay in run_delays(record).items():
        rows = record.plant_rows[plant]
        delay_step[rows], stale_step[rows], lag[rows] = delay.delay_step, delay.stale_step, delay.lag
        view.trace.delays.add(np.arange(len(delay.per_sample)), delay.per_sample)
    schedule, units = record.schedules[0], np.full(len(steps), view.units)
    units[schedule.order] = units_at([UNPUBLISHED, *schedule.publications], np.arange(len(schedule.order)))
    view.trace.add(steps[order], Learning(delay_step[order], stale_step[order], lag[order], units[order]))
    return delay_step[order]


def _add_costs(view: RunView, score: _Score, costs: Floats, delay_step: Flags) -> None:
    costs = np.nan_to_num(costs)
    if score.reference == "planner":  # each step that was sampled stands for as many as the others on its side
        for side, total in ((delay_step, score.on_delay_steps), (~delay_step, score.on_other_steps)):
            costs[side] *= total / (costs[side].sum() or 1.0)
    view.trace.add_costs(np.arange(len(costs)), costs, delay_step)
    view.tce_reference, view.tce_error = score.reference, score.standard_error


def _add_replayed_units(view: RunView, record: RunRecord) -> None:
    """A replay publishes once, at its end, so the units are counted again as they are made."""
    order, learner = record.schedules[0].order, Publisher(record.header.task, record.explored)
    counts = [(0, 0)]
    for rows in np.array_split(order, REPLAYED_POINTS):
        learner.ingest(record.steps[rows])
        counts.append((learner.processed, learner.units))
    view.trace.units.add(*np.array(counts).T)
