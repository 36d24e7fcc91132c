"""The learned policy's action and value over the states that were visited, for one or two observations."""

from dataclasses import dataclass

import numpy as np

from rtpace.config.header import Header
from rtpace.core.actions import allowed
from rtpace.core.arrays import Floats, Ints, Records
from rtpace.core.learner import Recipe
from rtpace.core.policy import questions
from rtpace.core.samples import Chooser
from rtpace.learners.publisher import Publisher

MAX_OBSERVATIONS = 2
CELLS_RANGE = (24, 72)
"""Along each axis. Longer runs get more."""
MAX_STATES = 1000
"""Of a discrete plant, that get a cell each."""


@dataclass(frozen=True)
class PolicyMap:
    centres: list[Floats]
    """Of the cells, for each observation."""
    log_floors: list[float]
    actions: Floats
    values: Floats
    """These two have an axis for each observation, and NaN where the plant never was.

    Continuous actions have one more axis in front, for their dimensions.
    """
    samples: int
    """That the policy was learned from."""
    tied_share: float
    """Of the visited cells, where several actions are best."""


def is_mappable(header: Header) -> bool:
    return header.layout.observations <= MAX_OBSERVATIONS and not header.spec.goal


def log_floors(header: Header, recipe: Recipe) -> list[float]:
    """For each observation, the floor of its logarithm if the metric takes that, or else 0."""
    axes = recipe.metric.axes if recipe.metric and not header.layout.features else ()
    floors = {axis.source: axis.log_floor for axis in axes}
    return [floors.get(source, 0.0) for source in range(header.layout.observations)]


def policy_map(header: Header, explored: Recipe, learned: Publisher, steps: Records) -> PolicyMap:
    """Each cell shows a state that was really met, which brings its features and mask, so no user's code is needed."""
    layout = header.layout
    rows = np.flatnonzero((steps["context"] == steps["context"][steps["plant"].argmin()]).all(axis=1))
    count = int(np.clip(np.sqrt(len(rows)) / 5, *CELLS_RANGE))
    most_whole = count if header.spec.states is None else MAX_STATES
    floors = log_floors(header, explored)
    axes = [_cells(steps["obs"][rows, source], floor, count, most_whole) for source, floor in enumerate(floors)]
    shape = tuple(len(centres) for centres, _, _ in axes)
    most_central_first = np.argsort(sum(offsets**2 for _, _, offsets in axes))
    cells = np.ravel_multi_index([places for _, places, _ in axes], shape)
    visited, firsts = np.unique(cells[most_central_first], return_index=True)
    shown = steps[rows[most_central_first[firsts]]]

    policy = learned.learner.policy
    q = policy.values(np.ascontiguousarray(layout.inputs(shown)))
    if layout.action_values:
        picked = np.array([policy.decide(*question) for question in questions(policy, layout, header.seed, shown)])
        picked = np.where((shown["chooser"] == Chooser.LIMIT)[:, None], shown["action_values"], picked).T
    else:
        if layout.mask_bytes:
            q[~allowed(shown["mask"], q.shape[1])] = -np.inf
        picked = q.argmax(axis=1)
    actions, values = np.full((*picked.shape[:-1], *shape), np.nan), np.full(shape, np.nan)
    actions.reshape(-1, values.size)[:, visited], values.flat[visited] = picked, q.max(axis=1)
    tied = (q == q.max(axis=1, keepdims=True)).sum(axis=1) > 1
    return PolicyMap(
        [centres for centres, _, _ in axes], floors, actions, values, learned.processed, float(tied.mean())
    )


def _cells(values: Floats, log_floor: float, count: int, most_whole: int) -> tuple[Floats, Ints, Floats]:
    """The cells' centres, each value's cell, and how far it is from that centre, in cells."""
    scaled = np.log10(values.clip(min=log_floor)) if log_floor else values
    low, span = scaled.min(), np.ptp(scaled)
    if span == 0 or (span < most_whole and (scaled == scaled.round()).all()):
        count, low, span = int(span) + 1, low - 0.5, span + 1
    positions = (scaled - low) / span * count
    places = np.minimum(positions.astype(np.int64), count - 1)
    centres = low + (np.arange(count) + 0.5) * span / count
    return 10**centres if log_floor else centres, places, positions - places - 0.5
