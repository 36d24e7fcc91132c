"""A real-time controller that learns while it controls. docs/python.md describes these names."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rtpace.core.errors import InputError, RtpaceError
    from rtpace.core.frozen import FrozenPolicy
    from rtpace.core.models import FiniteModel, GridModel, PlannerModel
    from rtpace.core.plant import Plant
    from rtpace.io.policy_file import load_policy
    from rtpace.run.bounds import bounds
    from rtpace.run.evaluate import evaluate
    from rtpace.run.export import Run, export, load_run
    from rtpace.run.freeze import freeze
    from rtpace.run.main_job import Result, run_plant
    from rtpace.run.replay.learning import replay
    from rtpace.run.report import write_report
    from rtpace.run.salvage import salvage
    from rtpace.run.study.driver import Study, run_study
    from rtpace.run.verify_remains import verify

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
    "FrozenPolicy": "core.frozen",
    "GridModel": "core.models",
    "InputError": "core.errors",
    "PlannerModel": "core.models",
    "Plant": "core.plant",
    "Result": "run.main_job",
    "RtpaceError": "core.errors",
    "Run": "run.export",
    "Study": "run.study.driver",
    "bounds": "run.bounds",
    "evaluate": "run.evaluate",
    "export": "run.export",
    "freeze": "run.freeze",
    "load_policy": "io.policy_file",
    "load_run": "run.export",
    "replay": "run.replay.learning",
    "run_plant": "run.main_job",
    "run_study": "run.study.driver",
    "salvage": "run.salvage",
    "verify": "run.verify_remains",
    "write_report": "run.report",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rtpace' has no attribute {name!r}")
    return getattr(import_module(f"rtpace.{_HOMES[name]}"), name)
