"""A real-time controller that learns while it controls. docs/python.md describes these names."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rtpace.core.errors import InputError, RtpaceError
    from rtpace.core.models import FiniteModel, GridModel, PlannerModel
    from rtpace.core.plant import Plant
    from rtpace.journal.salvage import salvage
    from rtpace.journal.scoring import Result
    from rtpace.journal.verify import verify
    from rtpace.logs.export import Run, export, load_run
    from rtpace.logs.replay import replay
    from rtpace.measure.theorems import bounds
    from rtpace.policy.file import load_policy
    from rtpace.policy.freeze import freeze
    from rtpace.policy.frozen import FrozenPolicy
    from rtpace.report.folders import write_report
    from rtpace.runtime.evaluate import evaluate
    from rtpace.runtime.main_job import run_plant
    from rtpace.study.driver import Study, run_study

__all__ = [
    "FiniteModel",
    "FrozenPolicy",
    "GridModel",
    "InputError",
    "PlannerModel",
    "Plant",
    "Result",
    "RtpaceError",
    "Run",
    "Study",
    "bounds",
    "evaluate",
    "export",
    "freeze",
    "load_policy",
    "load_run",
    "replay",
    "run_plant",
    "run_study",
    "salvage",
    "verify",
    "write_report",
]

# Imported on first use, so that the broker's and the learner's processes load only what they need.
_HOMES = {
    "FiniteModel": "core.models",
    "FrozenPolicy": "policy.frozen",
    "GridModel": "core.models",
    "InputError": "core.errors",
    "PlannerModel": "core.models",
    "Plant": "core.plant",
    "Result": "journal.scoring",
    "RtpaceError": "core.errors",
    "Run": "logs.export",
    "Study": "study.driver",
    "bounds": "measure.theorems",
    "evaluate": "runtime.evaluate",
    "export": "logs.export",
    "freeze": "policy.freeze",
    "load_policy": "policy.file",
    "load_run": "logs.export",
    "replay": "logs.replay",
    "run_plant": "runtime.main_job",
    "run_study": "study.driver",
    "salvage": "journal.salvage",
    "verify": "journal.verify",
    "write_report": "report.folders",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rtpace' has no attribute {name!r}")
    return getattr(import_module(f"rtpace.{_HOMES[name]}"), name)
