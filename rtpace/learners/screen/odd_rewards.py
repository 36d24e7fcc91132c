"""Rewards that lie far outside the rest, and that nothing about the plant's state accounts for."""

from collections.abc import Iterator

import numpy as np

from rtpace.core.arrays import Flags, Floats, Ints
from rtpace.cython_ext.kernels import runs
from rtpace.learners.screen import belief
from rtpace.learners.screen.trail import Trail, quantiles

CORE_SHARE = 0.02
"""The core of the rewards leaves out this share at each end."""
WILD_WIDTHS = 3.0
"""How far beyond the rewards that are believed a wild one lies, in units of their range."""
LASTING_STEPS = 20
"""Wild rewards in a row, from which they are a level that the plant has reached."""
ENOUGH_TRIES = 4


def odd_rewards(trail: Trail, sound: Flags, vouched: Flags, discrete: Flags) -> Iterator[range]:
    """Runs of samples. Only the `sound` are looked at, and the `vouched` are believed. `discrete` marks inputs."""
    running = sound & ~trail.terminated
    if (running & ~vouched).any():
        yield from _while_running(trail, running, vouched, discrete)
    if np.count_nonzero(sound & trail.terminated) > 2 * ENOUGH_TRIES:
        yield from _at_the_end(trail, sound, vouched, discrete)


def _beyond(rewards: Floats, low: float, high: float) -> Floats:
    return rewards - np.clip(rewards, low, high)


def _while_running(trail: Trail, running: Flags, vouched: Flags, discrete: Flags) -> Iterator[range]:
    rewards = trail.rewards
    low, high = quantiles(rewards[running], CORE_SHARE, 1 - CORE_SHARE)
    width = high - low
    if not width and trail.terminated.any():
        width = max(abs(low), abs(quantiles(rewards[trail.terminated], 0.5)[0]))
    beyond = np.where(running, _beyond(rewards, low, high), 0.0)
    wild = np.abs(beyond) > WILD_WIDTHS * width
    if not (wild & ~vouched).any():
        return
    firsts, lasts = runs(wild, trail.begins)
    peaks = np.array(
        [first + np.abs(beyond[first : last + 1]).argmax() for first, last in zip(firsts, lasts, strict=True)]
    )
    # A reward that grows step by step is on its way out before it is wild.
    gradual = (firsts > 0) & ~trail.begins[firsts] & (np.abs(beyond[firsts - 1]) > np.abs(beyond[firsts]) / 4)
    plain = gradual | (lasts - firsts + 1 >= LASTING_STEPS) | vouched[peaks]
    low, high = float(rewards[peaks[plain]].min(initial=low)), float(rewards[peaks[plain]].max(initial=high))
    ordinary = running & ~wild
    for kind in belief.kinds(beyond[peaks]):
        width = max(width, high - low)
        doubted = kind[np.abs(_beyond(rewards[peaks[kind]], low, high)) > WILD_WIDTHS * width]
        events = belief.occasions(peaks[kind], trail.chains)
        # Where all other rewards are the same, the first that differ are all that there is to learn.
        if not len(doubted) or not width or _have_a_cause(trail, events, ordinary):
            doubted = doubted[:0]
        elif len(events) <= belief.FEW_EVENTS or discrete.any():
            is_few = len(events) <= belief.FEW_EVENTS
            doubted = doubted[[not _is_untried(trail, row, ordinary, discrete, is_few) for row in peaks[doubted]]]
        believed = rewards[peaks[np.setdiff1d(kind, doubted)]]
        low, high = float(believed.min(initial=low)), float(believed.max(initial=high))
        yield from (range(firsts[event], lasts[event] + 1) for event in doubted)


def _at_the_end(trail: Trail, sound: Flags, vouched: Flags, discrete: Flags) -> Iterator[range]:
    """A prize or a penalty may be of any size. It is doubted only where other episodes ended without it."""
    rewards, ended = trail.rewards, sound & trail.terminated
    ends = quantiles(rewards[ended], 0.1, 0.9)
    core = quantiles(rewards[sound], CORE_SHARE, 1 - CORE_SHARE)
    low, high = min(0.0, *ends, *core), max(0.0, *ends, *core)
    beyond = np.where(ended, _beyond(rewards, low, high), 0.0)
    wild = np.flatnonzero(np.abs(beyond) > WILD_WIDTHS * (high - low))
    ordinary = ended & (np.abs(beyond) <= WILD_WIDTHS * (high - low))
    for kind in belief.kinds(beyond[wild]) if high > low else ():
        events = wild[kind]
        if not vouched[events].all() and not _have_a_cause(trail, events, ordinary):
            for row in events[~vouched[events]].tolist():
                peers = _peers(trail, row, ordinary, discrete)
                if len(peers) >= ENOUGH_TRIES and belief.is_among(trail.after[row], trail.after[peers], trail.after):
                    yield range(row, row + 1)


def _have_a_cause(trail: Trail, events: Ints, ordinary: Flags) -> bool:
    """Whether they keep to certain states or actions."""
    if len(events) < 2:
        return False
    others, alike = np.flatnonzero(ordinary), np.zeros_like(trail.actions)
    if belief.favour_a_region(np.column_stack([trail.before, trail.after, trail.actions]), events, others):
        return True
    return belief.follow_one_action(trail.actions, events) or any(
        belief.beyond_chance(belief.nearness(states, actions, events, others), in_pairs=True)
        for states, actions in ((trail.after, alike), (trail.before, trail.actions))
    )


def _is_untried(trail: Trail, row: int, ordinary: Flags, discrete: Flags, by_place: bool) -> bool:
    """Whether no other sample says what this one should have earned."""
    peers = _peers(trail, row, ordinary, discrete)
    tries = peers[trail.actions[peers] == trail.actions[row]]
    return len(tries) < ENOUGH_TRIES or (
        by_place
        and (
            belief.is_on_new_ground(trail.after[row], trail.after[peers])
            or belief.is_on_new_ground(trail.before[row], trail.before[tries])
        )
    )


def _peers(trail: Trail, row: int, ordinary: Flags, discrete: Flags) -> Ints:
    """The ordinary samples that go between the same discrete states."""
    same = [(states[:, discrete] == states[row, discrete]).all(axis=1) for states in (trail.before, trail.after)]
    return np.flatnonzero(ordinary & same[0] & same[1])
