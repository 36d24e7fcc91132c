"""A real-time controller that learns while it controls. docs/python.md describes these names."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rtpace.core.errors import InputError as InputError
    from rtpace.core.errors import RtpaceError as RtpaceError
    from rtpace.core.models import FiniteModel as FiniteModel
    from rtpace.core.models import GridModel as GridModel
    from rtpace.core.models import PlannerModel as PlannerModel
    from rtpace.core.plant import Plant as Plant
    from rtpace.journal.salvage import salvage as salvage
    from rtpace.journal.scoring import Result as Result
    from rtpace.journal.verify import verify as verify
    from rtpace.logs.export import Run as Run
    from rtpace.logs.export import export as export
    from rtpace.logs.export import load_run as load_run
    from rtpace.logs.replay import replay as replay
    from rtpace.measure.theorems import bounds as bounds
    from rtpace.policy.file import load_policy as load_policy
    from rtpace.policy.freeze import freeze as freeze
    from rtpace.policy.frozen import FrozenPolicy as FrozenPolicy
    from rtpace.report.folders import write_report as write_report
    from rtpace.runtime.evaluate import evaluate as evaluate
    from rtpace.runtime.main_job import run_plant as run_plant
    from rtpace.study.driver import Study as Study
    from rtpace.study.driver import run_study as run_study

# Imported on first use, so that the broker's and the learner's processes load only what they need.
_NAMES = {
    "core.errors": ["InputError", "RtpaceError"],
    "core.models": ["FiniteModel", "GridModel", "PlannerModel"],
    "core.plant": ["Plant"],
    "journal.salvage": ["salvage"],
    "journal.scoring": ["Result"],
    "journal.verify": ["verify"],
    "logs.export": ["Run", "export", "load_run"],
    "logs.replay": ["replay"],
    "measure.theorems": ["bounds"],
    "policy.file": ["load_policy"],
    "policy.freeze": ["freeze"],
    "policy.frozen": ["FrozenPolicy"],
    "report.folders": ["write_report"],
    "runtime.evaluate": ["evaluate"],
    "runtime.main_job": ["run_plant"],
    "study.driver": ["Study", "run_study"],
}
_HOMES = {name: home for home, names in _NAMES.items() for name in names}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rtpace' has no attribute {name!r}")
    return getattr(import_module(f"rtpace.{_HOMES[name]}"), name)
