"""The peer: Algorithm 2 at k = 1 in the max-norm, as a careful SciPy user would write it.

It caches next-state pointers, starts each solve from the last values, and keeps new units in a small second tree so
that the large one is seldom rebuilt.
"""

import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

from rtpace.core.arrays import Floats, Ints, Records
from rtpace.learners.pac.units import UnitRecipe

ACTION_GAP = 1e6
REBUILD_SHARE = 0.05


class ScipyLearner:
    def __init__(self, recipe: UnitRecipe) -> None:
        self.recipe, self.reading = recipe, recipe.reading
        self.values = np.empty(0)
        self._log_floors = np.array([axis.log_floor for axis in recipe.metric.axes])
        self._weights = np.array([axis.weight for axis in recipe.metric.axes])
        self._actions = np.arange(recipe.metric.actions)
        self._points = np.empty((0, len(self._weights) + 1))
        self._next_points = np.empty((0, len(self._weights)))
        self._rewards = np.empty(0)
        self._pointers = np.empty((len(self._actions), 0), np.int64)
        self._distances = np.empty((len(self._actions), 0))
        self._trees: list[tuple[int, cKDTree]] = []

    def decide(self, observation: Floats, rng: np.random.Generator) -> int:
        rows = np.empty((len(self._actions), self._points.shape[1]))
        rows[:, :-1], rows[:, -1] = self._place(observation), self._actions * ACTION_GAP
        if not self._trees:
            return int(rng.integers(len(rows)))
        distances, units = self._nearest(rows)
        q_values = np.minimum(self.values[units] + self._distance_terms(distances), self.reading.highest)
        best = np.flatnonzero(q_values == q_values.max())
        return int(best[0] if len(best) == 1 else rng.choice(best))

    def learn(self, records: Records) -> None:
        points = np.column_stack([self._place(records["obs"]), records["action"] * ACTION_GAP])
        new = self._unknown(points)
        if len(new):
            self._repoint(points[new])
            self._add(points[new], self._place(records["next_obs"][new]), records["reward"][new])
            self._solve()

    def _place(self, observations: Floats) -> Floats:
        if self._log_floors.any():
            observations = np.log10(np.maximum(observations, self._log_floors))
        return observations * self._weights

    def _distance_terms(self, distances: Floats) -> Floats:
        return self.reading.slope * np.maximum(distances - self.reading.free_radius, 0)

    def _nearest(self, rows: Floats) -> tuple[Floats, Ints]:
        best, units = self._trees[0][1].query(rows, p=np.inf)
        for first, tree in self._trees[1:]:
            distances, found = tree.query(rows, p=np.inf)
            best, units = np.minimum(best, distances), np.where(distances < best, found + first, units)
        return best, units

    def _unknown(self, points: Floats) -> Ints:
        """The rows that are beyond the radius of every unit, and of every such row before them."""
        rows = np.arange(len(points))
        if self._trees:
            rows = rows[self._nearest(points)[0] > self.recipe.radius]
        kept = np.ones(len(rows), bool)
        pairs = cKDTree(points[rows]).query_pairs(self.recipe.radius, p=np.inf, output_type="ndarray")
        for earlier, later in pairs[np.argsort(pairs[:, 1])].tolist():
            kept[later] &= not kept[earlier]
        return rows[kept]

    def _repoint(self, points: Floats) -> None:
        """Give new units the pointers that they win."""
        for action in self._actions if len(self.values) else ():
            own = np.flatnonzero(points[:, -1] == action * ACTION_GAP)
            if len(own):
                gaps = cdist(points[own, :-1], self._next_points, "chebyshev")
                won = np.flatnonzero(gaps.min(axis=0) < self._distances[action])
                self._distances[action, won] = gaps[:, won].min(axis=0)
                self._pointers[action, won] = len(self.values) + own[gaps[:, won].argmin(axis=0)]

    def _add(self, points: Floats, next_points: Floats, rewards: Floats) -> None:
        recipe = self.recipe
        self._points = np.concatenate([self._points, points])
        self._next_points = np.concatenate([self._next_points, next_points])
        seen = np.log10(np.maximum(rewards, recipe.reward_log_floor)) if recipe.reward_log_floor else rewards
        self._rewards = np.concatenate([self._rewards, seen])
        self.values = np.concatenate([self.values, np.full(len(points), self.reading.highest)])
        indexed = self._trees[0][1].n if self._trees else 0
        first = indexed if len(self.values) < (1 + REBUILD_SHARE) * indexed else 0
        self._trees[int(first > 0) :] = [(first, cKDTree(self._points[first:], balanced_tree=False))]
        rows = [np.column_stack([next_points, np.full(len(points), a * ACTION_GAP)]) for a in self._actions]
        distances, units = self._nearest(np.stack(rows))
        self._distances = np.concatenate([self._distances, distances], axis=1)
        self._pointers = np.concatenate([self._pointers, units], axis=1)

    def _solve(self) -> None:
        recipe, terms = self.recipe, self._distance_terms(self._distances)
        while True:
            q_values = self.values.take(self._pointers)
            q_values += terms
            values = self._rewards + recipe.gamma * np.minimum(q_values.max(axis=0), self.reading.highest)
            change, self.values = np.abs(values - self.values).max(), values
            if change <= recipe.tolerance:
                return
