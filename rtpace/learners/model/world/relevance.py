"""Which inputs matter, by how the model's predictions change when one of them is shuffled."""

from collections.abc import Callable

import numpy as np

from rtpace.core.arrays import Flags, Floats, Singles
from rtpace.learners.model.world.dynamics import Dynamics
from rtpace.learners.model.world.outcomes import Payoffs

SAMPLES = 512
LEAST_EFFECT = 0.03
"""As a share of what is predicted. Against its error, an effect is `FAINT` or `CLEAR`."""
FAINT = 0.3
CLEAR = 0.6
LEAST_AIM = 0.15


def relevant_inputs(dynamics: Dynamics, outcomes: Payoffs, runs_away: Flags) -> tuple[Flags, bool]:
    """Those that reach a reward or an ending, directly or through others, and whether there are any.

    One that the actions steer is kept as well, since it may have a limit that was not met yet, unless it `runs_away`.
    """
    evidence = dynamics.evidence
    given, sources = evidence.given[:, evidence.drawn(SAMPLES)], evidence.encoding.table[:, 0]
    count = len(evidence.states)
    sources = np.append(sources, np.full(len(given) - len(sources), count))  # the action is one more source
    on_moves, on_outcomes = (_effects(predict, given, sources) for predict in (dynamics.network, outcomes.signals))
    on_outcomes = on_outcomes[:, :count].max(axis=0)
    faint, clear = (on_moves > LEAST_EFFECT + share * dynamics.errors for share in (FAINT, CLEAR))
    matters = on_outcomes > LEAST_EFFECT + FAINT * outcomes.error
    steered = clear[:, count]
    for _ in range(count):
        matters |= faint[matters, :count].any(axis=0)
        steered |= clear[:, :count][:, steered].any(axis=1)
    is_aimed = outcomes.can_end or bool(on_outcomes.max() > LEAST_AIM)
    relevant = matters | (steered & ~runs_away) if is_aimed else steered
    for _ in range(count):
        relevant |= faint[relevant, :count].any(axis=0)
    return relevant | ~relevant.any(), is_aimed


def _effects(predict: Callable[[Singles], Singles], given: Singles, sources: Floats) -> Floats:
    """The root mean square change, with a row for each prediction and a column for each source."""
    plain, shuffled = predict(given), np.roll(given, 1, axis=1)
    changes = (predict(np.where((sources == one)[:, None], shuffled, given)) - plain for one in np.unique(sources))
    return np.array([np.sqrt(np.square(change).mean(axis=1)) for change in changes], float).T
