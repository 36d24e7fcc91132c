"""From a journal to delay steps, TCE and the summary."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rtpace.config.setup import PlantSource, Setup, prepare_again
from rtpace.core.errors import InputError
from rtpace.core.models import FiniteModel, GridModel, Model, PlannerModel
from rtpace.host.progress import Meter
from rtpace.host.threads import usable_processors
from rtpace.host.user_code import failure
from rtpace.journal.learned import policy_under, stored_policy
from rtpace.journal.losses import losses_of, memory_of
from rtpace.journal.run_folder import SUMMARY_NAME, write_json
from rtpace.journal.store.journal import SALVAGE_FACT, Journal
from rtpace.journal.streaming.costs import Scoring, Standard, solved
from rtpace.journal.streaming.totals import explored_recipe, whole_totals
from rtpace.journal.streaming.walk import is_controllers
from rtpace.measure.goal.responses import learned_responses
from rtpace.measure.references import Reference, check_solvable
from rtpace.measure.summary import Learned, Summary, device_summary, own_value_range, summarise, with_tce
from rtpace.measure.tce.learned import LearnedValues
from rtpace.measure.totals.whole import RunTotals

_KINDS = {FiniteModel: "exact", GridModel: "grid", PlannerModel: "planner", type(None): "learned"}


@dataclass(frozen=True)
class Yardstick:
    """What several runs are all scored by, so that their costs can be compared."""

    gamma: float
    learned: Reference | None = None
    """For plants with no model. Without it, a run is scored against what it learned itself."""


def plant_models(setup: Setup) -> tuple[str, list[Model | None]]:
    """The kind of reference, and each plant's model. Called before a run too, so that a mistake shows at once."""
    wanted = setup.config.tce.reference
    if wanted == "learned" or (wanted is None and (setup.header.spec.box or setup.header.spec.goal)):
        return "learned", [None] * len(setup.stations)
    if setup.header.spec.goal:
        raise InputError(
            f'tce.reference is {wanted!r}, but a model has its own reward and not the goal\'s: use "learned"'
        )
    if setup.header.spec.box:
        raise InputError(
            f"tce.reference is {wanted!r}, but a model knows only a grid of actions, and these are continuous: "
            'use "learned", or give plant.action_levels'
        )
    try:
        models = [station.plant.model() for station in setup.stations]
    except Exception as error:
        raise failure("the plant's model()", error) from error
    if wanted is None and any(model is None for model in models):  # one may withdraw a table that a step contradicts
        return "learned", [None] * len(models)
    kinds = {_KINDS.get(type(model)) for model in models}
    if len(kinds) > 1 or (kind := kinds.pop()) is None:
        raise InputError("model() must return a FiniteModel, GridModel, PlannerModel or None, the same for all plants")
    if wanted not in (None, kind):
        raise InputError(
            f"tce.reference is {wanted!r}, but this plant can only give {' or '.join(sorted({kind, 'learned'}))}"
        )
    try:
        for model in filter(None, models):
            check_solvable(model, setup.header.gamma, len(setup.header.spec.observations))
    except Exception as error:
        raise failure("the plant's model", error) from error
    return kind, models


def learned_values(journal: Journal, totals: RunTotals | None = None) -> LearnedValues:
    with journal.still():
        header, explored = journal.header, explored_recipe(journal)
        recipe = explored.reference(header.task, own_value_range(totals or whole_totals(journal).totals))
        return LearnedValues(header, explored, recipe, policy_under(journal, recipe).arrays())


class Scorer:
    """Writes the summary, first without TCE, so that there is one whatever happens during scoring."""

    def __init__(self, journal: Journal) -> None:
        """Of a run that another process is writing, make and use it inside `journal.still()`."""
        self._journal = journal
        with journal.still():
            kept = whole_totals(journal)
            responses = learned_responses(explored_recipe(journal), stored_policy(journal))
            learned = Learned(kept.walk.processed, kept.walk.lasts, responses, kept.findings(journal))
            self._totals = kept.totals
            self._summary: Summary = {
                "format": None,
                **(journal.fact("outcome") or {"status": "unfinished", "error": None}),
                **summarise(kept.totals, learned, losses_of(journal)),
                "device": device_summary(memory_of(journal)),
                "salvage": journal.fact(SALVAGE_FACT),
            }

    def write_without_tce(self) -> Summary:
        return self._write(self._summary)

    def write_with_tce(
        self, setup: Setup, progress: Callable[[float], None] | None = None, frozen: Yardstick | None = None
    ) -> Summary:
        kind, models = plant_models(setup)
        with self._journal.still():
            costs, meter = {}, Meter("scoring", steps := self._totals.steps)
            if steps:
                scoring = Scoring(self._journal, self._standard(models, frozen), self.write_without_tce)
                costs = scoring.costs(progress or (lambda share: meter.reach(round(share * steps))))
        return self._write(with_tce(self._summary, self._totals, costs, kind))

    def _standard(self, models: list[Model | None], frozen: Yardstick | None) -> Standard:
        journal = self._journal
        gamma = frozen.gamma if frozen else journal.header.gamma
        if all(models):
            threads = 1 if frozen else usable_processors()  # runs that are compared fill the processors themselves
            return solved(list(filter(None, models)), gamma, threads)
        if frozen and (given := frozen.learned):
            return Standard(None, lambda: [given], gamma)
        from importlib.metadata import version  # slow, and seldom needed

        key = repr((journal.position(0), explored_recipe(journal), version("rtpace")))
        return Standard(key, lambda: [learned_values(journal, self._totals).reference()], gamma)

    def _write(self, summary: Summary) -> Summary:
        write_json(self._journal.path.with_name(SUMMARY_NAME), summary)
        return summary


def score_run(run: str | Path, plant: PlantSource | None = None, settings: dict[str, Any] | None = None) -> Summary:
    """Write the summary of a run that was killed, or that ran without TCE."""
    with Journal(Path(run)) as journal, journal.still():
        if is_controllers(journal):  # TCE is split by delay steps, which only a learner's journal shows
            return Scorer(journal).write_without_tce()
        setup = prepare_again(journal.header, plant, settings)
        return Scorer(journal).write_with_tce(setup)


@dataclass(frozen=True)
class Result:
    folder: Path
    summary: Summary
