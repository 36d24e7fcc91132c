"""How a policy compares with a log, on the log's own states. That is all that a log can say about it."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from rtpace.config.header import Header
from rtpace.core.arrays import Flags, Ints, Records
from rtpace.core.messages import Snapshot
from rtpace.core.policy import Policy
from rtpace.cython_ext.kernels import Units, stream_key
from rtpace.learners.pac.learner import SLICE_ROWS, Learner
from rtpace.learners.pac.rule import Rule

MAX_COMPARED = 50_000
_SLICES = 10
_REGIONS_NAMED = 3


class Excerpt:
    """Steps picked at random, each as likely as any other, in bounded memory. All of them, if they are few."""

    def __init__(self, header: Header) -> None:
        self._layout = header.layout
        self._picked = bytearray()
        self._share = 1.0
        self._rng = np.random.default_rng(header.seed)

    @property
    def records(self) -> Records:
        return self._layout.records(bytes(self._picked))

    def add(self, records: Records) -> None:
        self._picked += records[self._rng.random(len(records)) < self._share].tobytes()
        while (count := len(self._picked) // self._layout.dtype.itemsize) > MAX_COMPARED:
            self._share /= 2
            self._picked = bytearray(self.records[self._rng.random(count) < 0.5].tobytes())


def _questions(header: Header, records: Records) -> Iterator[tuple[Any, ...]]:
    """The arguments of each step's decision. Ties fall as they would for the plant's first controller."""
    inputs = np.ascontiguousarray(header.layout.inputs(records))
    fields = (records[name].tolist() for name in ("boot", "sequence", "mask", "bound"))
    for state, plant, sequence, mask, bound in zip(inputs, *fields, strict=True):
        yield state, bytes(mask), bound[0] if len(bound) else math.inf, stream_key(header.seed, plant, 0), sequence


class Shadow:
    """The exploring policy beside the log. It adopts each snapshot `delay` steps late, and its choices do nothing."""

    def __init__(self, header: Header, delay: int) -> None:
        self.steps = 0
        self.agreed = 0
        self._header, self._delay = header, delay
        self._policy = Policy(header.rule)
        self._arriving: deque[tuple[int, Snapshot]] = deque()

    def send(self, snapshot: Snapshot) -> None:
        self._arriving.append((self.steps + self._delay, snapshot))

    def watch(self, records: Records) -> None:
        for question, logged in zip(_questions(self._header, records), records["action"].tolist(), strict=True):
            while self._arriving and self._arriving[0][0] <= self.steps:
                self._policy.adopt(self._arriving.popleft()[1])
            self.agreed += self._policy.units.decide(*question) == logged
            self.steps += 1


def _tried(rule: Rule, learned: Learner, samples: Records) -> Units:
    """Units of what really happened. A local model has its own for every action, tried there or not."""
    if not learned.rule.local_model:
        return learned.units
    plain = Learner(replace(rule, local_model=False, frozen=False), learned.layout)
    for start in range(0, len(samples), SLICE_ROWS):
        plain.ingest(samples[start : start + SLICE_ROWS])
    return plain.units


def compare(header: Header, rule: Rule, learned: Learner, samples: Records, steps: Records) -> dict[str, Any]:
    """On `steps`. An action is unknown in a state if it is allowed there, and `samples` give it no unit nearby.

    Nearby is by `rule`, the one that explored.
    """
    names, tried = header.spec.actions, _tried(rule, learned, samples)
    picked = np.array([learned.units.decide(*question) for question in _questions(header, steps)])
    inputs = np.ascontiguousarray(header.layout.inputs(steps))
    unknown = np.empty((len(steps), len(names)), bool)
    for action in range(len(names)):
        units, distances = tried.nearest(inputs, np.full(len(steps), action, np.int32))
        unknown[:, action] = (units < 0) | (distances > rule.radius)
    if header.layout.mask_bytes:
        unknown &= np.unpackbits(steps["mask"], axis=1, count=len(names), bitorder="little").view(bool)
    ignorant = np.asarray(unknown.any(axis=1))
    return {
        "states_compared": len(steps),
        "agreement": float(np.mean(picked == steps["action"])),
        "states_with_unknown_action": float(ignorant.mean()),
        "actions": [
            {
                "name": name,
                "logged": float(np.mean(steps["action"] == action)),
                "picked": float(np.mean(picked == action)),
                "unknown": float(unknown[:, action].mean()),
            }
            for action, name in enumerate(names)
        ],
        "least_known": _least_known(header, steps, ignorant),
    }


def _least_known(header: Header, steps: Records, ignorant: Flags) -> list[dict[str, Any]]:
    """Of the tenths of each observation's range, those where ignorance is most above its mean."""
    regions: list[dict[str, Any]] = []
    for name, values in zip(header.spec.observations, steps["obs"].T, strict=True):
        edges = np.linspace(values.min(), values.max(), _SLICES + 1)
        slices: Ints = np.searchsorted(edges[1:-1], values, "right")
        counts = np.bincount(slices, minlength=_SLICES)
        excess = np.bincount(slices, ignorant - ignorant.mean(), _SLICES) / np.sqrt(np.maximum(counts, 1))
        worst = int(excess.argmax())
        if excess[worst] > 3 * ignorant.std():  # more than chance would give
            bounds = {"from": float(edges[worst]), "to": float(edges[worst + 1])}
            regions.append({"observation": name, **bounds, "unknown": float(ignorant[slices == worst].mean())})
    return sorted(regions, key=lambda region: -region["unknown"])[:_REGIONS_NAMED]
