"""What would stop a reference from being solved, found at little cost before a run is spent on it."""

from dataclasses import replace

from rtpace.core.errors import InputError
from rtpace.core.models import FiniteModel, GridModel, Model
from rtpace.measure.references.exact import check_table
from rtpace.measure.references.lattice import check_grid, grid_nodes, outcomes_of
from rtpace.measure.references.planner import guide_model, plan_length


def check_solvable(model: Model, gamma: float, observations: int) -> None:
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
