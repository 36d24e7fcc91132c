"""Whether odd events are real. A glitch strikes anywhere, while the plant does odd things in particular places.

States are compared by rank and in whole numbers, so neither units, outliers nor the processor matter.
"""

import math
from typing import TypeVar

import numpy as np

from rtpace.core.arrays import Floats, Ids, Ints
from rtpace.cython_ext.kernels import floored_log10, gaps_to_events, ranks_among

MAX_EVENTS = 32
MAX_PROBES = 4096
"""Of more events or ordinary samples, an evenly spread share is compared."""
FEW_EVENTS = 3
"""Up to so many of a kind may be too few to show a pattern."""
SAME_OCCASION_STEPS = 100
KIND_RATIO = 4.0
"""Events are of one kind unless there is a gap of this factor between their sizes."""
SIGMAS = 4.0
BY_CHANCE = 1e-3
SURROUNDING = 256
LN_10 = 2.302585092994046

_Rows = TypeVar("_Rows", Ints, Floats)


def kinds(sizes: Floats) -> list[Ints]:
    """Groups of events with one sign and a like size, the smallest first."""
    if len(sizes) < 2:
        return [np.zeros(1, np.int64)] * len(sizes)
    groups: list[Ints] = []
    for side in (np.flatnonzero(sizes > 0), np.flatnonzero(sizes <= 0)):
        side = side[np.argsort(np.abs(sizes[side]), kind="stable")]
        ordered = np.abs(sizes[side])
        groups += np.split(side, np.flatnonzero(ordered[1:] / KIND_RATIO > ordered[:-1]) + 1) if len(side) else []
    return sorted(groups, key=lambda group: abs(sizes[group[0]]))


def occasions(rows: Ints, chains: Ints) -> Ints:
    """Without the events that closely follow another. Those are alike in state whatever their cause."""
    kept: list[int] = []
    for row in np.sort(rows).tolist():
        if not kept or row - kept[-1] >= SAME_OCCASION_STEPS or chains[row] != chains[kept[-1]]:
            kept.append(row)
    return np.array(kept, np.int64)


def nearness(states: Floats, actions: Ids, events: Ints, ordinary: Ints) -> Floats:
    """For each event, the share of the ordinary samples that are as near to another event as it is.

    For events that strike at random these shares are uniform.
    """
    events, probes = _spread(events, MAX_EVENTS), _spread(ordinary, MAX_PROBES)
    rows = np.concatenate([events, probes])
    below, up_to = _ranks(states[rows], states[probes])
    logarithms = (1024 * floored_log10(np.arange(1.0, len(probes) + 2), 1.0)).astype(np.int64)
    unrelated = logarithms[-1] * states.shape[1] + 1
    # A product over the axes, so that one axis on which the events agree is enough.
    gaps = gaps_to_events(below, up_to, actions[rows], len(events), logarithms, unrelated)
    as_near = np.searchsorted(np.sort(gaps[len(events) :]), gaps[: len(events)], "right")
    return np.asarray((as_near + 1) / (len(probes) + 1))


def beyond_chance(shares: Floats, in_pairs: bool = False) -> bool:
    """Fisher's test that shares are too small to be uniform. Those of `nearness` come in pairs, which count once."""
    each = 0.5 if in_pairs else 1.0
    expected = each * len(shares)
    surprise = -each * LN_10 * math.fsum(floored_log10(shares, 1e-300).tolist())
    return surprise - expected > SIGMAS * math.sqrt(expected) + 1


def favour_a_region(columns: Floats, events: Ints, ordinary: Ints) -> bool:
    """Whether the events keep to a broad part of some column, as a risk at speed does. `nearness` misses that.

    They are compared with the samples of their own time, or a drift would vouch for a wire that was loose for a while.
    """
    meanwhile = columns[_spread(ordinary[(events.min() < ordinary) & (ordinary < events.max())], MAX_PROBES)]
    return _shun_an_end(columns[events], meanwhile) or _lean(columns[_spread(events, 2 * MAX_EVENTS)], meanwhile)


def _shun_an_end(events: Floats, others: Floats) -> bool:
    """By chance, n events all miss the lowest or the highest share s of a column with odds (1 − s)^n."""
    missed = np.count_nonzero(np.hstack([others < events.min(axis=0), others > events.max(axis=0)]), axis=0)
    rest = 1 - missed.max() / (len(others) + len(events))
    log_rest, log_odds = floored_log10(np.array([rest, BY_CHANCE / len(missed)]), 1e-300)
    return bool(len(events) * log_rest < log_odds)


def _lean(events: Floats, others: Floats) -> bool:
    """Wilcoxon's test, on the ranks and on their distance from the middle."""
    pooled = np.vstack([events, others])
    centred = np.add(*_ranks(pooled, pooled)) - len(pooled)
    folded = np.abs(centred).astype(float)
    centred = np.hstack([centred, np.add(*_ranks(folded, folded)) - len(pooled)])
    variances = len(events) * np.square(centred).sum(axis=0) / len(pooled)
    return bool((np.square(centred[: len(events)].sum(axis=0)) > SIGMAS * SIGMAS * variances).any())


def follow_one_action(actions: Ids, events: Ints) -> bool:
    share = np.count_nonzero(actions == actions[events[0]]) / len(actions)
    return bool((actions[events] == actions[events[0]]).all() and math.prod([share] * len(events[1:])) < BY_CHANCE)


def is_on_new_ground(state: Floats, visited: Floats) -> bool:
    """Whether the visited states around it all lie to one side, so that none says what happens there."""
    below, up_to = _ranks(np.vstack([state, visited]), visited)
    offsets = (below + up_to)[1:] - (below + up_to)[0]
    strays = min(2, len(visited) // 500)  # noise blurs an edge
    if min(np.count_nonzero(offsets >= 0, axis=0).min(), np.count_nonzero(offsets <= 0, axis=0).min()) <= strays:
        return True
    around = offsets[np.argsort(np.square(offsets).sum(axis=1), kind="stable")[:SURROUNDING]]
    return bool((around @ around.sum(axis=0) > 0).all())


def is_among(state: Floats, others: Floats, visited: Floats) -> bool:
    """Whether it is about as near to one of the `others` as that is to its own neighbours among them."""
    below, up_to = _ranks(np.vstack([state, _spread(others, MAX_PROBES)]), _spread(visited, MAX_PROBES))
    own, rest = (below + up_to)[0], (below + up_to)[1:]
    squares = np.square(rest - own).sum(axis=1)
    around = np.sort(np.square(rest - rest[squares.argmin()]).sum(axis=1))
    return bool(squares.min() <= around[min(8, len(around) // 2)])


def _spread(rows: _Rows, most: int) -> _Rows:
    return rows if len(rows) <= most else rows[np.arange(most) * len(rows) // most]


def _ranks(states: Floats, among: Floats) -> tuple[Ints, Ints]:
    """On each axis, how many are below each state, and how many are not above it."""
    ordered = np.array(among.T, order="C")
    ordered.sort()
    return ranks_among(states, ordered)
