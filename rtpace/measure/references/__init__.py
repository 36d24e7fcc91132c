"""Reference value functions, which stand in for V* when TCE is measured."""

from rtpace.core.errors import InputError
from rtpace.core.models import FiniteModel, GridModel, Model, PlannerModel
from rtpace.measure.references.exact import ExactReference
from rtpace.measure.references.grid import GridReference
from rtpace.measure.references.learned import LearnedReference
from rtpace.measure.references.planner import PlannerReference
from rtpace.measure.references.solvable import check_solvable
from rtpace.measure.references.store import Store

__all__ = [
    "ExactReference",
    "GridReference",
    "LearnedReference",
    "PlannerReference",
    "Reference",
    "Store",
    "check_solvable",
    "reference_for",
]

Reference = ExactReference | GridReference | PlannerReference | LearnedReference


def reference_for(model: Model, gamma: float, store: Store) -> Reference:
    """Solve a plant's model with the reference that suits it, or take the solution from the store."""
    if not 0 <= gamma < 1:
        raise InputError(f"a reference needs a discount from 0 to below 1, not {gamma}")
    if isinstance(model, FiniteModel):
        return ExactReference(model, gamma, store)
    if isinstance(model, GridModel):
        return GridReference(model, gamma, store)
    if isinstance(model, PlannerModel):
        return PlannerReference(model, gamma, store)
    raise InputError(
        f"the plant's model() must return a FiniteModel, GridModel, PlannerModel or None, not {type(model).__name__}"
    )
