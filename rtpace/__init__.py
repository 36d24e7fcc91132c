"""A real-time controller that learns while it controls. docs/python.md describes these names."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rtpace.core.errors import InputError, RtpaceError
    from rtpace.core.models import FiniteModel, GridModel, PlannerModel
    from rtpace.core.plant import Plant
    from rtpace.run.evaluate import evaluate
    from rtpace.run.export import export
    from rtpace.run.main_job import Result, run_plant
    from rtpace.run.verify import verify

__all__ = [
    "FiniteModel",
    "GridModel",
    "InputError",
    "PlannerModel",
    "Plant",
    "Result",
    "RtpaceError",
    "evaluate",
    "export",
    "run_plant",
    "verify",
]

# Imported on first use, so that the broker's and the learner's processes load only what they need.
_HOMES = {
    "FiniteModel": "core.models",
    "GridModel": "core.models",
    "InputError": "core.errors",
    "PlannerModel": "core.models",
    "Plant": "core.plant",
    "Result": "run.main_job",
    "RtpaceError": "core.errors",
    "evaluate": "run.evaluate",
    "export": "run.export",
    "run_plant": "run.main_job",
    "verify": "run.verify",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rtpace' has no attribute {name!r}")
    return getattr(import_module(f"rtpace.{_HOMES[name]}"), name)
