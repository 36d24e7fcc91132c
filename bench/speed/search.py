"""One greedy decision, and neighbour search in bulk, beside SciPy, scikit-learn and FAISS."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import faiss
import numpy as np
from scipy.spatial import cKDTree
from sklearn.neighbors import KDTree

from bench.speed.streams import ACTIONS, SIZES, UNIFORM, VISITED, stream
from bench.speed.tables import add_row, begin_table, times
from rtpace.core.arrays import Floats
from rtpace.core.metric import HORIZON
from rtpace.cython_ext.kernels import Units

QUERIES = 20_000
PEER_BUDGET_S = 0.5
LEAF_SIZES = (16, 48)
ACTION_GAP = 1e3
"""The peers hold one index, with the action as a last coordinate: that is faster for them than an index for each."""


def seconds_per_call(call: Callable[[Any], object], arguments: Sequence[Any], budget_s: float = math.inf) -> float:
    """The mean over one pass, or over as much of it as fits the budget."""
    started_s, done = time.perf_counter(), 0
    while done < len(arguments) and time.perf_counter() - started_s < budget_s:
        for argument in arguments[done : done + 25]:
            call(argument)
        done = min(done + 25, len(arguments))
    return (time.perf_counter() - started_s) / done


def median_of_three(call: Callable[[Any], object], arguments: Sequence[Any], budget_s: float = math.inf) -> float:
    """Each pass has queries of its own, so that none finds its answers in the cache."""
    third = len(arguments) // 3
    passes = [arguments[start : start + third] for start in (0, third, 2 * third)]
    return float(np.median([seconds_per_call(call, part, budget_s / 3) for part in passes]))


class Comparison:
    """The same units and queries for everyone. Queries come from other episodes, in the order of their visits."""

    def __init__(self, units: Units, points: Floats, actions: Any, inputs: Floats) -> None:
        self.units, self.inputs = units, inputs
        self.data = np.column_stack([points, actions * ACTION_GAP])
        placed = units.space.points(inputs)
        self.queries = np.stack([np.column_stack([placed, np.full(len(placed), a * ACTION_GAP)]) for a in range(4)], 1)
        self.distances = np.column_stack(
            [units.neighbours_of(inputs, np.full(len(inputs), a, np.int32))[1][:, 0] for a in range(ACTIONS)]
        )
        self.scipy_trees = [
            cKDTree(self.data, leaf, balanced_tree=balanced) for leaf in LEAF_SIZES for balanced in (False, True)
        ]

    def our_decision_s(self) -> float:
        """All of it: from the observation, through the metric and four searches, to the action."""
        decide = self.units.decide
        return median_of_three(lambda inputs: decide(inputs, b"", math.inf, 0, 0), list(self.inputs))

    def peer_searches_s(self) -> dict[str, float]:
        """The four searches alone, in one call, on coordinates that are ready."""
        flat = faiss.IndexFlat(self.data.shape[1], faiss.METRIC_Linf)
        flat.add(self.data.astype(np.float32))
        sklearn_tree = KDTree(self.data, metric="chebyshev")
        return {
            "cKDTree": min(self._peer_s(lambda rows, t=tree: t.query(rows, p=np.inf)[0]) for tree in self.scipy_trees),
            "KDTree": self._peer_s(lambda rows: sklearn_tree.query(rows)[0]),
            "FAISS": self._peer_s(lambda rows: flat.search(rows, 1)[0], np.float32, 1e-5),
        }

    def _peer_s(self, search: Callable[[Any], Any], kind: Any = np.float64, error: float = 0.0) -> float:
        queries = self.queries.astype(kind)
        for row in range(0, len(queries), len(queries) // 10):
            np.testing.assert_allclose(search(queries[row]).ravel(), self.distances[row], rtol=0, atol=error)
        return median_of_three(search, list(queries), PEER_BUDGET_S)

    def bulk_s(self) -> tuple[float, float]:
        """Ours and cKDTree's, for one query of a call that asks for every state's neighbour under one action."""

        def ours(action: int) -> None:
            self.units.neighbours_of(self.inputs, np.full(len(self.inputs), action, np.int32))

        def theirs_s(tree: Any) -> float:
            started_s = time.perf_counter()
            distances = [tree.query(rows, p=np.inf)[0] for rows in by_action]
            elapsed_s = time.perf_counter() - started_s
            np.testing.assert_array_equal(np.transpose(distances), self.distances)
            return elapsed_s / ACTIONS

        by_action = np.ascontiguousarray(self.queries.swapaxes(0, 1))
        count = len(self.inputs)
        return seconds_per_call(ours, range(ACTIONS)) / count, min(map(theirs_s, self.scipy_trees)) / count


def main() -> None:
    columns = ("Decision µs", "cKDTree", "KDTree", "FAISS", "Ratio", "Bulk µs", "cKDTree", "Ratio", "Insert µs")
    begin_table("Decisions and searches", "States", "Units", *columns)
    for name in VISITED + UNIFORM:
        source = stream(name, SIZES[-1], seed=0)
        inputs = np.ascontiguousarray(stream(name, QUERIES, seed=1).records["obs"])
        reading = replace(source.recipe.reading, reach=HORIZON)  # the peers' searches have no bound either
        units, no_ids = reading.units(), np.empty(0, np.int32)
        points, actions = units.space.points(source.records["obs"]), source.records["action"].copy()
        for size in SIZES:
            new = slice(units.count, size)
            ids = np.arange(new.start, size, dtype=np.int32)
            values = np.random.default_rng(size).uniform(reading.lowest, reading.highest, len(ids))
            started_s = time.perf_counter()
            units.apply(points[new], actions[new], ids, values, no_ids, no_ids)  # one by one, in the order of visits
            insert_s = (time.perf_counter() - started_s) / len(ids)
            comparison = Comparison(units, points[:size], actions[:size], inputs)
            ours_s, peers_s = comparison.our_decision_s(), comparison.peer_searches_s()
            bulk_s, scipy_bulk_s = comparison.bulk_s()
            add_row(
                *(name, size, ours_s * 1e6, *(peer_s * 1e6 for peer_s in peers_s.values())),
                times(min(peers_s.values()) / ours_s),
                *(bulk_s * 1e6, scipy_bulk_s * 1e6, times(scipy_bulk_s / bulk_s), insert_s * 1e6),
            )
