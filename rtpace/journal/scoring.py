"""From a journal to delay steps, TCE and the summary."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rtpace.config.setup import PlantSource, Setup, prepare_again
from rtpace.core.errors import InputError
from rtpace.core.models import FiniteModel, GridModel, Model, PlannerModel
from rtpace.host.user_code import failure
from rtpace.journal.losses import losses_of, memory_of
from rtpace.journal.run_folder import SUMMARY_NAME, write_json
from rtpace.journal.store.costs import StepCosts
from rtpace.journal.store.file import SCORES
from rtpace.journal.store.journal import SALVAGE_FACT, Journal
from rtpace.measure.delay import run_delays
from rtpace.measure.learned_reference import learned_reference
from rtpace.measure.references import Reference, check_solvable, reference_for
from rtpace.measure.references.cache import ReferenceCache
from rtpace.measure.summary import Summary, count_losses, device_summary, summarise
from rtpace.measure.tce import Cost, score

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


class Scorer:
    """Writes the summary, first without TCE, so that there is one whatever happens during scoring."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        with journal.still():  # one view of a run that is still going
            self.record = journal.read()
            self._losses, self._salvage = losses_of(journal), journal.fact(SALVAGE_FACT)
            self._outcome = journal.fact("outcome") or {"status": "unfinished", "error": None}
            self._device = device_summary(memory_of(journal))
        self._delays = run_delays(self.record)

    def write_without_tce(self) -> Summary:
        return self._write(None, "")

    def write_with_tce(
        self, setup: Setup, progress: Callable[[float], None] = lambda fraction: None, frozen: Yardstick | None = None
    ) -> Summary:
        kind, models = plant_models(setup)
        record, header, costs = self.record, self.record.header, dict[int, Cost]()
        gamma, learned = (frozen.gamma, frozen.learned) if frozen else (header.gamma, None)

        def of_all_plants(fraction: float) -> None:
            progress((len(costs) + fraction) / len(self._delays))

        for plant, rows in record.plant_rows.items():
            steps, delay_step, epsilon = record.steps[rows], self._delays[plant].delay_step, header.config.tce.epsilon
            try:
                if (model := models[plant]) is None:
                    reference = learned = learned or learned_reference(record)
                else:
                    reference = reference_for(model, gamma, ReferenceCache())
                costs[plant] = score(steps, delay_step, reference, gamma, epsilon, header.seed, of_all_plants)
            except Exception as error:
                raise failure("scoring against the plant's model", error) from error
        stored, places = StepCosts(self._journal.path.with_name(SCORES)), np.argsort(record.full_order())
        for plant, cost in costs.items():
            stored.set(places[record.plant_rows[plant]], cost.per_step)
        stored.flush()
        return self._write(costs, kind)

    def _write(self, costs: dict[int, Cost] | None, reference: str) -> Summary:
        summary = {"format": None, **self._outcome, **summarise(self.record, self._delays, costs, reference)}
        count_losses(summary, self._losses)
        summary |= {"device": self._device, "salvage": self._salvage}
        write_json(self._journal.path.with_name(SUMMARY_NAME), summary)
        return summary


def score_run(run: str | Path, plant: PlantSource | None = None, settings: dict[str, Any] | None = None) -> Summary:
    """Write the summary of a run that was killed, or that ran without TCE."""
    with Journal(Path(run)) as journal:
        if journal.fact("role") == "controller":  # TCE is split by delay steps, which only a learner's journal shows
            return Scorer(journal).write_without_tce()
        setup, scorer = prepare_again(journal.header, plant, settings), Scorer(journal)
    return scorer.write_with_tce(setup)


@dataclass(frozen=True)
class Result:
    folder: Path
    summary: Summary


def keep_totals(run: Path) -> None:
    pass
