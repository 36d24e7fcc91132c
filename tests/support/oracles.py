"""Literal, slow NumPy versions of both papers' learners. They share no code with the product."""

from dataclasses import dataclass, field

import numpy as np


@dataclass
class Transition:
    state: np.ndarray
    action: int
    reward: float
    next_state: np.ndarray
    terminated: bool
    next_allowed: np.ndarray
    next_bound: float = np.inf


@dataclass
class Distance:
    """‖w·(s − s̄)‖, with the action's weighted value as further coordinates, or different actions infinitely far."""

    weights: np.ndarray
    periods: np.ndarray
    euclidean: bool
    action_points: np.ndarray | None = None

    def __call__(self, state, action, others):
        states = np.array([other.state for other in others]).reshape(len(others), len(state))
        actions = np.array([other.action for other in others], int)
        gaps = np.abs(states - state)
        for axis in np.flatnonzero(self.periods):
            gaps[:, axis] %= self.periods[axis]
            gaps[:, axis] = np.minimum(gaps[:, axis], self.periods[axis] - gaps[:, axis])
        gaps *= self.weights
        if self.action_points is None:
            gaps = np.column_stack([gaps, np.where(actions == action, 0, np.inf)])
        else:
            gaps = np.column_stack([gaps, self.action_points[actions] - self.action_points[action]])
        return np.linalg.norm(gaps, 2 if self.euclidean else np.inf, axis=1)


@dataclass
class Unit:
    state: np.ndarray
    action: int
    samples: list[int]


@dataclass
class ConcurrentOracle:
    """Algorithm 2 of Pazis and Parr 2016."""

    distance: Distance
    actions: int
    gamma: float
    k: int
    bonus: float
    lipschitz: float
    radius: float
    q_max: float
    units: list[Unit] = field(default_factory=list)
    samples: list[Transition] = field(default_factory=list)

    def active(self, unit):
        allowed = [2**power for power in range(31) if 2**power < self.k] + [self.k]
        return max((count for count in allowed if count <= len(unit.samples)), default=0)

    def add(self, sample):
        update = False
        if (self.distance(sample.state, sample.action, self.units) > self.radius).all():
            near = np.flatnonzero(self.distance(sample.state, sample.action, self.samples) <= self.radius)
            self.units.append(Unit(sample.state, sample.action, near[: self.k].tolist()))
            update = True
        distances = self.distance(sample.state, sample.action, self.units)
        takers = [u for u, d in zip(self.units, distances, strict=True) if d <= self.radius and len(u.samples) < self.k]
        if takers:
            self.samples.append(sample)
        for unit in takers:
            before = self.active(unit)
            unit.samples.append(len(self.samples) - 1)
            update |= self.active(unit) > before
        return update

    def neighbour(self, state, action, bonuses):
        """N(U, s, a), and its distance term."""
        distances = self.distance(state, action, self.units)
        terms = self.lipschitz * np.maximum(0, distances - self.radius)
        best = np.lexsort((np.arange(len(terms)), distances, terms + bonuses))[0]
        return best, terms[best]

    def bonuses(self):
        return self.bonus / np.sqrt([self.active(unit) for unit in self.units])

    def q(self, values, state):
        found = [self.neighbour(state, action, self.bonuses()) for action in range(self.actions)]
        return np.array([min(self.q_max, values[unit] + term) for unit, term in found])

    def operator(self):
        """F(Q, u) for every unit, as a function of the units' values."""
        bonuses = self.bonuses()
        found = np.array(
            [[self.neighbour(s.next_state, a, bonuses) for a in range(self.actions)] for s in self.samples]
        )
        pointers, terms = found[..., 0].astype(int), found[..., 1]
        averaging = np.zeros((len(self.units), len(self.samples)))
        for row, unit in enumerate(self.units):
            averaging[row, unit.samples[: self.active(unit)]] = 1 / self.active(unit)
        targets = _targets(self.samples, self.gamma)
        caps = np.minimum(self.q_max, [[sample.next_bound] for sample in self.samples])
        return lambda values: bonuses + averaging @ targets(np.minimum(caps, values[pointers] + terms))


@dataclass
class CpaceOracle:
    """Pazis and Parr 2013, Definitions 3.3 to 3.5."""

    distance: Distance
    actions: int
    gamma: float
    k: int
    lipschitz: float
    radius: float
    cap: float
    width: float
    units: list[Transition] = field(default_factory=list)

    def add(self, sample):
        distances = np.sort(self.distance(sample.state, sample.action, self.units))
        known = len(distances) >= self.k and distances[self.k - 1] <= self.radius
        if not known:
            self.units.append(sample)
        return not known

    def neighbours(self, state, action):
        distances = np.append(self.distance(state, action, self.units), [np.inf] * self.k)
        nearest = np.argsort(distances, kind="stable")[: self.k]
        in_reach = distances[nearest] <= self.width / self.lipschitz
        return np.where(in_reach, nearest, 0), np.where(in_reach, self.lipschitz * distances[nearest], np.inf)

    def q(self, values, state):
        found = [self.neighbours(state, action) for action in range(self.actions)]
        return np.array([np.minimum(self.cap, values[units] + terms).mean() for units, terms in found])

    def operator(self):
        found = np.array([[self.neighbours(s.next_state, a) for a in range(self.actions)] for s in self.units])
        pointers, terms = found[:, :, 0].astype(int), found[:, :, 1]
        targets = _targets(self.units, self.gamma)
        caps = np.minimum(self.cap, [[[sample.next_bound]] for sample in self.units])
        return lambda values: targets(np.minimum(caps, values[pointers] + terms).mean(axis=2))


def _targets(samples, gamma):
    """r + γ·max Q(s', a') of every sample, as a function of those Q values."""
    rewards = np.array([sample.reward for sample in samples])
    terminated = np.array([sample.terminated for sample in samples])
    allowed = np.array([sample.next_allowed for sample in samples])
    return lambda q: rewards + gamma * np.where(terminated, 0, np.where(allowed, q, -np.inf).max(axis=1))


def fixed_point(oracle, tolerance):
    operator, values = oracle.operator(), np.zeros(len(oracle.units))
    while np.abs((following := operator(values)) - values).max() > tolerance:
        values = following
    return following
