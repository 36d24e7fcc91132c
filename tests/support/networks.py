"""Policies of the model learner, made of random arrays."""

from itertools import pairwise

import numpy as np

from rtpace.core.actions import Box
from rtpace.core.samples import Layout
from rtpace.core.snapshot import Epoch, Phase, Snapshot
from rtpace.core.spec import PlantSpec
from rtpace.learners.model.policy import Figures, Strategy, arrays_of
from rtpace.learners.model.recipe import ModelRecipe
from rtpace.policy.frozen import Description, FrozenPolicy

BOX = Box(("u", "v", "w"), (-2.0, 0.1, -1e6), (2.0, 0.3, -3.0))
RADIUS = 0.2


def feature_table(inputs):
    """Input 0 wraps every 3, so it has a sine and a cosine. Input 1 is read by its logarithm."""
    plain = [(source, 0, 0.1 * source, 0.7, 0) for source in range(2, inputs)]
    return np.array([(0, 0, 0.2, 1 / 3, 1), (1, 0.05, -0.5, 1.3, 0), *plain, (0, 0, -0.55, 1 / 3, 1)], float)


def drawn_layers(rng, *widths):
    return [rng.normal(0, rows**-0.5, (rows + 1, width)).astype(np.float32) for rows, width in pairwise(widths)]


def drawn_strategy(rng, inputs, outputs, hidden=(63, 63), optimism=0.0):
    table = feature_table(inputs)
    actor, critic, explorer = (drawn_layers(rng, len(table), *hidden, last) for last in (outputs, 1, outputs))
    actor[0] *= 3  # so that every choice is the best somewhere, and a box's values reach its sides
    centres = rng.uniform(-1, 1, (50, len(table))).astype(np.float32)
    return Strategy(table, actor, critic, explorer, centres, Figures(5.0, 2.0, RADIUS, optimism))


def drawn_policy(rng, box=None, layout=None, groups=(), hidden=(63, 63), **about):
    """Frozen, with three observations, and ten choices or a box. Each group has other widths."""
    layout, names = layout or Layout(3, action_values=len(box.names) if box else 0), box.names if box else "abcdefghij"
    strategies = {
        group: drawn_strategy(rng, layout.input_count, len(names), (hidden[0] + group, hidden[1] - group))
        for group in groups or [0]
    }
    spec = PlantSpec("made-up", ("x", "y", "z"), tuple(names), (0, 1), False, box=box)
    recipe = ModelRecipe(layout.input_count, len(names), box, bool(groups), explores=False)
    snapshot = Snapshot(1, 1, True, {}, 0, arrays_of(strategies), Epoch(recipe, phase=Phase.EXPLOITING))
    return FrozenPolicy(
        Description(spec, layout, **{"limits": (), "nearby": None, "has_when": False} | about), snapshot
    )
