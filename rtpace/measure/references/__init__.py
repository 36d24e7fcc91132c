"""Reference value functions, which stand in for V* when TCE is measured."""

from dataclasses import replace

from rtpace.core.errors import InputError
from rtpace.core.models import FiniteModel, GridModel, Model, PlannerModel
from rtpace.measure.references.exact import ExactReference, check_table
from rtpace.measure.references.grid import GridReference
from rtpace.measure.references.lattice import check_grid, grid_nodes, outcomes_of
from rtpace.measure.references.learned import LearnedReference
from rtpace.measure.references.planner import PlannerReference, guide_model, plan_length
from rtpace.measure.references.store import Store

__all__ = ["ExactReference", "GridReference", "LearnedReference", "PlannerReference"]

Reference = ExactReference | GridReference | PlannerReference | LearnedReference


def reference_for(model: Model, gamma: float, store: Store, threads: int = 1) -> Reference:
    """Solve a plant's model with the reference that suits it, or take the solution from the store.

    It may use so many threads, which never changes a result.
    """
    if not 0 <= gamma < 1:
        raise InputError(f"a reference needs a discount from 0 to below 1, not {gamma}")
    if isinstance(model, FiniteModel):
        return ExactReference(model, gamma, store)
    if isinstance(model, GridModel):
        return GridReference(model, gamma, store)
    if isinstance(model, PlannerModel):
        return PlannerReference(model, gamma, store, threads)
    raise InputError(
        f"the plant's model() must return a FiniteModel, GridModel, PlannerModel or None, not {type(model).__name__}"
    )


def check_solvable(model: Model, gamma: float, observations: int) -> None:
    """What would stop a reference from being solved, found at little cost before a run is spent on it."""
    if isinstance(model, FiniteModel):
        return check_table(model)
    if not isinstance(model, GridModel):
        plan_length(gamma)
        model = guide_model(model)
    elif len(model.axes) != observations:
        raise InputError("a GridModel needs one axis for each number in an observation")
    check_grid(model)
    corners = grid_nodes([replace(axis, cells=1) for axis in model.axes])
    for action in range(model.actions):
        outcomes_of(model, corners, action)
