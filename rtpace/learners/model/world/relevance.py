"""Which inputs matter, by how the model's predictions change when one of them is shuffled."""

from collections.abc import Iterator

import numpy as np

from rtpace.core.arrays import Flags, Ints, Singles
from rtpace.learners.model.actions import Actions
from rtpace.learners.model.network import chance
from rtpace.learners.model.world.dynamics import Dynamics
from rtpace.learners.model.world.evidence import Evidence
from rtpace.learners.model.world.payoffs import Endings, Rewards

SAMPLES = 512
LEAST_EFFECT = 0.03
"""As a share of what is predicted. An effect must also exceed `FAINT` times the usual error."""
FAINT = 0.3
CLEAR = 0.6
LEAST_AIM = 0.15


def relevant_inputs(
    dynamics: Dynamics, rewards: Rewards, endings: Endings | None, held: Ints, runs_away: Flags
) -> tuple[Flags, bool]:
    """Those that reach a reward or an ending, directly or through others, and whether there are any.

    One that the actions steer is kept as well, since it may have a limit that was not met yet, unless it `runs_away`.
    """
    evidence = dynamics.evidence

    def predicted(states: Singles, actions: Actions) -> Singles:
        """Each move, then the reward and the chance of an end, all on a scale of about 1."""
        given = evidence.question(states, actions)
        moves = dynamics.moves(given)
        paid = rewards.of(given, evidence.encoding.features(states + moves)) / max(rewards.spread.deviation, 1e-6)
        return np.vstack([dynamics.in_units(moves), paid, chance(endings.network(given)[0]) if endings else 0 * paid])

    rows = evidence.drawn(SAMPLES)
    plain = predicted(evidence.states[:, rows], evidence.actions[..., rows])
    changes = np.abs(np.array([predicted(*one) for one in _shuffled(evidence, rows)][:-1]) - plain)
    on_moves = changes[:, :-2].mean(axis=2).T
    on_pay = np.sqrt(np.square(changes[:, -2:]).mean(axis=2)).max(axis=1)  # a goal may be rare
    is_aimed = endings is not None or bool(on_pay.max() > LEAST_AIM)
    steered = _steered(dynamics, held)
    relevant = (on_pay > LEAST_EFFECT + FAINT * rewards.error) | (steered & ~runs_away) if is_aimed else steered
    for _ in relevant:
        relevant = relevant | (on_moves > LEAST_EFFECT + FAINT * dynamics.errors)[relevant].any(axis=0)
    return relevant | ~(steered.any() and relevant.any()), is_aimed


def _steered(dynamics: Dynamics, held: Ints) -> Flags:
    """A network finds effects even in noise, so these must show on samples that it was not fitted to."""
    evidence = dynamics.evidence
    if not len(held):
        return np.ones(len(evidence.states), bool)
    given, moves = evidence.given[:, held], evidence.moves[:, held]
    harm = np.array(
        [dynamics.misses(evidence.question(*one), moves) for one in _shuffled(evidence, held)]
    ) - dynamics.misses(given, moves)
    acts_on = harm.mean(axis=2) > LEAST_EFFECT + CLEAR * dynamics.errors.T
    steered: Flags = acts_on[-1]
    for _ in steered:
        steered = steered | acts_on[:-1][steered].any(axis=0)
    return steered


def _shuffled(evidence: Evidence, rows: Ints) -> Iterator[tuple[Singles, Actions]]:
    """These samples, with each input in turn and then the action taken from others."""
    states, others = evidence.states, evidence.drawn(len(rows))
    for source in np.eye(len(states), dtype=bool):
        yield np.where(source[:, None], states[:, others], states[:, rows]), evidence.actions[..., rows]
    yield states[:, rows], evidence.actions[..., others]
